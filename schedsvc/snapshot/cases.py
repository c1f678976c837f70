"""The case format: one decision's hosts, request and options in a JSON object. A snapshot is a case too."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from oslo_utils.strutils import bool_from_string

from schedsvc.engine import fields
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.record import Miss
from schedsvc.engine.text import plain, quoted
from schedsvc.snapshot import client_output

KINDS = ("volume", "compute")
FORMAT = 2
"""The format that snapshots are written in. A file without the key `format` has format 1."""

_MAX_LISTED = 6


class CaseError(Exception):
    """A case cannot be used. A single field of the wrong type raises `fields.BadField` instead."""


@dataclass(frozen=True, slots=True)
class Case:
    """The validated part of a case that describes the fleet."""

    kind: str
    is_standalone: bool
    hosts: dict[str, Mapping[str, object]]
    """Each backend's or compute host's entry, by its path in the file, such as `hosts[0]`."""
    excluded: dict[str, Rejection]
    """Why each host under `absent` is excluded from scheduling."""
    volumes: Mapping[str, object]
    """The entry of each existing volume, by volume id."""
    volume_counts: dict[str, int]
    server_hosts: dict[str, str | None]
    """The compute host of each server that a `local_to_instance` hint may name."""
    groups: object = None
    failed_reads: tuple[str, ...] = ()
    """What could not be read when the snapshot was taken, in sentences."""


def kind_of(document: Mapping[str, object]) -> str:
    kind = fields.text(document.get("service"), "service").strip().lower()
    if kind not in KINDS:
        raise CaseError(f"service is {quoted(kind)}; it must be {' or '.join(KINDS)}")
    return kind


def parse(document: Mapping[str, object]) -> Case:
    kind = kind_of(document)
    if (version := fields.whole(document.get("format"), "format", 1, least=1)) > FORMAT:
        raise CaseError(f"has format {version}, and this schedsvc reads up to {FORMAT}; upgrade schedsvc")

    def volume_section(key: str) -> Iterator[tuple[str, object, str]]:
        section = document.get(key) if kind == "volume" else None
        for name, value in fields.optional_mapping(section, key, fields.LARGEST).items():
            yield name, value, f"{key}.{plain(name)}"

    if problem := client_output.why_not_a_case(document.get("hosts")):
        raise CaseError(f"hosts: {problem}")
    return Case(
        kind,
        is_standalone=document.get("origin") == "standalone",
        hosts=dict(_entries(fields.sequence(document.get("hosts"), "hosts", fields.LARGEST), "hosts")),
        excluded=_excluded(fields.optional_sequence(document.get("absent"), "absent", fields.LARGEST)),
        volumes={key: entry for key, entry, _ in volume_section("volumes")},
        volume_counts={key: int(fields.number(n, path)) for key, n, path in volume_section("volume_counts")},
        server_hosts={key: fields.optional_text(host, path) for key, host, path in volume_section("servers")},
        groups=document.get("groups"),
        failed_reads=fields.texts(document.get("failed_reads"), "failed_reads"),
    )


def _entries(items: list[object], key: str) -> Iterator[tuple[str, Mapping[str, object]]]:
    for index, entry in enumerate(items):
        yield (path := f"{key}[{index}]"), fields.mapping(entry, path)


def _excluded(items: list[object]) -> dict[str, Rejection]:
    excluded = {}
    for path, entry in _entries(items, "absent"):
        for key in ("host", "code", *entry.keys() & {"subject", "wanted", "found"}):
            fields.text(entry.get(key), f"{path}.{key}")
        miss = Miss.from_json(entry)
        excluded[miss.host] = miss.rejection
    return excluded


def whole(value: object, path: str, default: int | None = None) -> int:
    """Accept an integer of either sign, also as the text "4.0" that spreadsheets produce."""
    with suppress(ValueError):
        if isinstance(value, str) and float(value).is_integer():
            value = int(float(value))
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    return fields.whole(value, path, default, least=-fields.LARGEST)


def flag(value: object, path: str) -> bool:
    """Accept a boolean, also as text or as 0 and 1, as tables and spreadsheets give it."""
    try:
        return value is not None and bool_from_string(value, strict=True)
    except ValueError:
        raise fields.BadField(path, "true or false", value) from None


def format_time(at: datetime | None) -> str | None:
    return f"{at.isoformat()}Z" if at else None


def no_such(what: str, name: str, known: Collection[str]) -> CaseError:
    """Build the error for an unknown name. It suggests the closest known name, or lists a few."""
    by_lower = {other.lower(): other for other in known}
    close = difflib.get_close_matches(name.strip().lower(), by_lower, n=1)
    some = ", ".join(map(quoted, sorted(known)[:_MAX_LISTED])) + " and more" * (len(known) > _MAX_LISTED)
    advice = f"did you mean {plain(by_lower[close[0]])}?" if close else f"there are {some or 'none'}"
    return CaseError(f"no {what} is named {quoted(name)}; {advice}")

"""The case format: one decision's hosts, request and options in a JSON file."""

import difflib
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar

from oslo_config import cfg
from oslo_utils.strutils import bool_from_string

from schedsvc.config import loading
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.record import Miss
from schedsvc.engine.text import plain, quoted
from schedsvc.snapshot import client_output

T = TypeVar("T")

MAX_BYTES = 256 << 20

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text", int: "a whole number"}
_REPEATED_OPTIONS = ("available_filters", "alias", "pci_alias")
_MOST_LISTED = 6


class CaseError(Exception):
    pass


def load(path: str, what: str = "the case") -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise CaseError(f"larger than {MAX_BYTES >> 20} MiB")
        # From bytes, json copes with a byte-order mark and with UTF-16.
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise CaseError(f"cannot be read: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise CaseError(f"line {error.lineno}, column {error.colno}: not JSON: {_fault(error)}") from None
    except UnicodeDecodeError as error:
        raise CaseError(f"byte {error.start}: not UTF-8 text") from None
    except (RecursionError, ValueError):
        raise CaseError("nested too deeply, or holds a number with thousands of digits") from None
    if fault := client_output.why_not_a_case(document):
        raise CaseError(fault)
    return expect(document, dict, what)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if found[key] is not value and found[key] != value:
            raise CaseError(f"the key {quoted(key)} comes twice in one object, with different values")
    return found


def _fault(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not (before or after):
        return "the file is empty"
    if before.endswith(",") and after.startswith(("]", "}")):
        return "the comma before this bracket has nothing after it"
    return "comments are not allowed" if after.startswith(("#", "//", "/*")) else error.msg


def expect(value: object, kind: type[T], where: str) -> T:
    if kind is int and isinstance(value, float | str):
        with suppress(ValueError):
            value = int(float(value)) if float(value).is_integer() else value
    if isinstance(value, kind) and not isinstance(value, bool):
        return value
    raise CaseError(
        f"{where} must be {_KINDS[kind]}, not {'missing or null' if value is None else quoted(value)}"
    )


def optional(value: object, kind: type[T], where: str) -> T:
    return kind() if value is None else expect(value, kind, where)


def flag(value: object, where: str) -> bool:
    """Tables and spreadsheets give it as text or as 0 and 1."""
    try:
        return value is not None and bool_from_string(value, strict=True)
    except ValueError:
        raise CaseError(f"{where} must be true or false, not {quoted(value)}") from None


def no_such(what: str, name: str, known: Collection[str]) -> CaseError:
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.strip().lower(), by_lower, n=1)
    some = ", ".join(map(quoted, sorted(known)[:_MOST_LISTED])) + " and more" * (len(known) > _MOST_LISTED)
    advice = f"did you mean {plain(by_lower[close[0]])}?" if close else f"there are {some or 'none'}"
    return CaseError(f"no {what} is named {quoted(name)}; {advice}")


def hosts(case: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each entry, after its place in the file."""
    if fault := client_output.why_not_a_case(case.get("hosts")):
        raise CaseError(f"hosts: {fault}")
    for index, entry in enumerate(expect(case.get("hosts"), list, "hosts")):
        yield (where := f"hosts[{index}]"), expect(entry, dict, where)


def amount(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e18:
        raise CaseError(f"{where} must be a number of at least 0, not {quoted(value)}")
    return value


def moment(value: object, where: str) -> datetime | None:
    """In UTC and without a zone, as the tables hold times."""
    if value is None:
        return None
    try:
        at = datetime.fromisoformat(expect(value, str, where).strip())
        return at.astimezone(UTC).replace(tzinfo=None) if at.tzinfo else at
    except (ValueError, OverflowError):
        raise CaseError(f"{where} must be a time such as 2026-01-31T12:00:00Z, not {quoted(value)}") from None


def stamp(at: datetime | None) -> str | None:
    return f"{at.isoformat()}Z" if at else None


def seed(case: dict[str, Any]) -> int:
    return abs(optional(case.get("seed"), int, "seed"))


def absences(case: dict[str, Any]) -> dict[str, Rejection]:
    """The hosts that a snapshot lists as taking no work."""
    found = {}
    for index, entry in enumerate(optional(case.get("absent"), list, "absent")):
        given = expect(entry, dict, f"absent[{index}]")
        for key in ("host", "code", *given.keys() & {"subject", "wanted", "found"}):
            expect(given.get(key), str, f"absent[{index}].{key}")
        found[given["host"]] = Miss.from_json(given).rejection
    return found


def _as_ini(sections: dict[str, Any]) -> Iterator[str]:
    for name, options in sections.items():
        yield f"[{plain(name)}]"
        for option, value in expect(options, dict, f"conf.{plain(name)}").items():
            if not option.strip().isidentifier():
                raise CaseError(f"conf.{plain(name)}: {quoted(option)} is not the name of an option")
            if value is not None:
                items = [
                    json.dumps(each) if isinstance(each, dict) else str(each)
                    for each in (value if isinstance(value, list) else [value])
                ]
                for text in items if option.strip() in _REPEATED_OPTIONS else [",".join(items)]:
                    yield f"{option.strip()} = {' '.join(text.split())}"


@contextmanager
def configuration(case: dict[str, Any], files: Sequence[str] = ()) -> Iterator[cfg.ConfigOpts]:
    """The case's `conf`, then `files`, read as a daemon would. This machine's own files play no part."""
    with NamedTemporaryFile("w", encoding="utf-8", errors="replace", suffix=".conf") as file:
        print(*_as_ini(optional(case.get("conf"), dict, "conf")), sep="\n", file=file, flush=True)
        conf = cfg.ConfigOpts()
        argv = [f"--config-{'dir' if Path(name).is_dir() else 'file'}={name}" for name in (file.name, *files)]
        loading.parse(conf, argv, default_config_dirs=[], use_env=False)
        yield conf

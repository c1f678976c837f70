"""Where `explain` finds decisions: the daemon's table, or the file of a shadow that watched stock."""

import os
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain
from schedsvc.insight.inspector import Inspector, Unavailable, has_our_tables, whereabouts
from schedsvc.shadow import comparison_file
from schedsvc.shadow.verdicts import Verdict
from schedsvc.store import decisions

STOCK = "the stock scheduler, as a shadow saw it"
CAUSE_NOT_KEPT = "cause_not_kept"


class Records(Protocol):
    """The methods are those of `store.decisions`."""

    def ids_starting(self, prefix: str, most: int) -> list[str]: ...

    def about(self, identifier: str, most: int) -> list[Entry]: ...

    def refusals(self, since: datetime, most: int) -> list[Entry]: ...

    def tally(self, since: datetime) -> tuple[int, int]: ...


class _Table:
    def __init__(self, cloud: Inspector) -> None:
        self._cloud = cloud

    def ids_starting(self, prefix: str, most: int) -> list[str]:
        with self._cloud.connection() as db:
            return decisions.ids_starting(db, prefix, most)

    def about(self, identifier: str, most: int) -> list[Entry]:
        with self._cloud.connection() as db:
            return decisions.about(db, identifier, most) if identifier.isascii() else []

    def refusals(self, since: datetime, most: int) -> list[Entry]:
        with self._cloud.connection() as db:
            return decisions.refusals(db, since, most)

    def tally(self, since: datetime) -> tuple[int, int]:
        with self._cloud.connection() as db:
            return decisions.tally(db, since)


def _stocks_decision(line: Mapping[str, Any]) -> Entry:
    """Stock's answer, with our cause wherever we refused too."""
    stock, ours = line["stock"], line["ours"]
    record = (
        Record.from_json(line["record"]) if "stages" in line.get("record", ()) and stock == ours else None
    )
    why = "; ".join(filter(None, (line["reason"], line["detail"])))
    cause, code, hints = None, None, []
    if stock is None and ours is None:
        cause = line.get("cause") or "we would have refused it too, but that shadow kept no cause"
        code = line.get("code") or CAUSE_NOT_KEPT
    elif stock is None:
        cause, code = f"only stock refused it; we would have chosen {ours} ({why})", "refused_only_by_stock"
    elif line["verdict"] != Verdict.AGREED:
        hints = [f"We would have {f'chosen {ours}' if ours else 'refused it'}: {why}."]
    return Entry(
        at=datetime.fromisoformat(line["at"]).replace(tzinfo=None),
        operation=line["operation"],
        request_id=line["request_id"],
        resource_id=line["resource_id"],
        request=dict(line["request"]),
        chosen=stock,
        cause=cause,
        record=record,
        code=code,
        hints=tuple(hints),
        scheduler=STOCK,
    )


class _ShadowFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _entries(self) -> list[Entry]:
        entries = []
        try:
            for line in comparison_file.read_with_older([self._path]):
                try:
                    if line and line["verdict"] != Verdict.NOT_COMPARED:
                        entries.append(_stocks_decision(line))
                except (ValueError, LookupError, TypeError):
                    continue  # `schedsvc shadow` counts the damaged lines.
        except OSError as error:
            raise Unavailable(f"cannot read {plain(error.filename)}: {error.strerror}") from None
        return entries

    def ids_starting(self, prefix: str, most: int) -> list[str]:
        ids = {str(each) for entry in self._entries for each in (entry.resource_id, entry.request_id) if each}
        return sorted(each for each in ids if each.startswith(prefix))[:most]

    def about(self, identifier: str, most: int) -> list[Entry]:
        return [each for each in self._entries if identifier in (each.resource_id, each.request_id)][-most:]

    def refusals(self, since: datetime, most: int) -> list[Entry]:
        return [each for each in self._entries if each.at >= since and not each.chosen][-most:]

    def tally(self, since: datetime) -> tuple[int, int]:
        placed = [bool(each.chosen) for each in self._entries if each.at >= since]
        return placed.count(True), placed.count(False)


def sources(cloud: Inspector, shadow_file: Path | None = None) -> list[Records]:
    """The daemon's own records come first. A `shadow_file` that is named is the only source."""
    if shadow_file is not None:
        return [_ShadowFile(shadow_file)]
    with cloud.connection() as db:
        found: list[Records] = [_Table(cloud)] if has_our_tables(db) else []
        if "shadow_file" not in cloud.conf.schedsvc:
            cloud.require_ours(db)
        elif os.path.isfile(path := Path(cloud.conf.schedsvc.shadow_file)):
            found.append(_ShadowFile(path))
        elif not found:
            raise Unavailable(
                f"the database {whereabouts(cloud.engine)} has no schedsvc tables, which the daemon creates "
                f"when it first starts, and no shadow has written {plain(path)} (see --shadow-file)"
            )
    return found

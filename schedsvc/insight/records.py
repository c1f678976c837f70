"""The sources of decisions for `explain`: the daemon's table, and a shadow's comparison file."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import sqlalchemy as sa

from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain
from schedsvc.insight.inspector import Inspector, Unavailable, database_label, has_schedsvc_tables
from schedsvc.shadow import comparison_file
from schedsvc.shadow.verdicts import Verdict
from schedsvc.store import decisions

_STOCK_SCHEDULER = "the stock scheduler, as recorded by a shadow"
CAUSE_NOT_KEPT = "cause_not_kept"


class DecisionSource(Protocol):
    """A source of decisions. Each method does what the same function of `store.decisions` does."""

    def ids_starting(self, prefix: str, limit: int) -> list[str]: ...

    def about(self, identifier: str, limit: int) -> list[Entry]: ...

    def of_project(self, project_id: str, limit: int) -> list[Entry]: ...

    def refusals(self, since: datetime, limit: int) -> list[Entry]: ...

    def tally(self, since: datetime) -> tuple[int, int]: ...


class DecisionTable:
    def __init__(self, connection: Callable[[], AbstractContextManager[sa.Connection]]) -> None:
        self._connection = connection

    def of_project(self, project_id: str, limit: int) -> list[Entry]:
        with self._connection() as db:
            return decisions.of_project(db, project_id, limit)

    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        with self._connection() as db:
            return decisions.ids_starting(db, prefix, limit)

    def about(self, identifier: str, limit: int) -> list[Entry]:
        with self._connection() as db:
            return decisions.about(db, identifier, limit) if identifier.isascii() else []

    def refusals(self, since: datetime, limit: int) -> list[Entry]:
        with self._connection() as db:
            return decisions.refusals(db, since, limit)

    def tally(self, since: datetime) -> tuple[int, int]:
        with self._connection() as db:
            return decisions.tally(db, since)


def _stock_decision(line: Mapping[str, Any]) -> Entry:
    """Convert a comparison to stock's decision, with schedsvc's cause if both refused the request."""
    stock, ours = line["stock"], line["ours"]
    has_record = "stages" in line.get("record", ()) and stock == ours
    record = Record.from_json(line["record"]) if has_record else None
    why = "; ".join(filter(None, (line["reason"], line["detail"])))
    cause, code, hints = None, None, []
    if stock is None and ours is None:
        cause = line.get("cause") or "schedsvc would also have refused it, but the shadow recorded no cause"
        code = line.get("code") or CAUSE_NOT_KEPT
    elif stock is None:
        cause = f"only stock refused it; schedsvc would have chosen {ours} ({why})"
        code = "refused_only_by_stock"
    elif line["verdict"] != Verdict.AGREED:
        hints = [f"schedsvc would have {f'chosen {ours}' if ours else 'refused it'}: {why}."]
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
        scheduler=_STOCK_SCHEDULER,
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
                        entries.append(_stock_decision(line))
                except (ValueError, LookupError, TypeError):
                    continue  # `schedsvc shadow` counts the damaged lines.
        except OSError as error:
            raise Unavailable(f"cannot read {plain(error.filename)}: {error.strerror}") from None
        return entries

    def ids_starting(self, prefix: str, limit: int) -> list[str]:
        ids = {str(id_) for entry in self._entries for id_ in (entry.resource_id, entry.request_id) if id_}
        return sorted(id_ for id_ in ids if id_.startswith(prefix))[:limit]

    def about(self, identifier: str, limit: int) -> list[Entry]:
        return [e for e in self._entries if identifier in (e.resource_id, e.request_id)][-limit:]

    def of_project(self, project_id: str, limit: int) -> list[Entry]:
        return [entry for entry in self._entries if entry.request.get("project_id") == project_id][-limit:]

    def refusals(self, since: datetime, limit: int) -> list[Entry]:
        return [entry for entry in self._entries if entry.at >= since and not entry.chosen][-limit:]

    def tally(self, since: datetime) -> tuple[int, int]:
        placed = [bool(entry.chosen) for entry in self._entries if entry.at >= since]
        return placed.count(True), placed.count(False)


def sources(inspector: Inspector, shadow_file: Path | None = None) -> list[DecisionSource]:
    """Return the sources to search, the daemon's table first, or only `shadow_file` if it is given."""
    if shadow_file is not None:
        return [_ShadowFile(shadow_file)]
    with inspector.connection() as db:
        available: list[DecisionSource] = (
            [DecisionTable(inspector.connection)] if has_schedsvc_tables(db) else []
        )
        if "shadow_file" not in inspector.conf.schedsvc:
            inspector.require_schedsvc_tables(db)
        elif os.path.isfile(path := Path(inspector.conf.schedsvc.shadow_file)):
            available.append(_ShadowFile(path))
        elif not available:
            raise Unavailable(
                f"the database {database_label(inspector.engine)} has no schedsvc tables, which the "
                f"daemon creates when it first starts, and no shadow has written {plain(path)} "
                "(see --shadow-file)"
            )
    return available

"""Capacity that has been handed out but may not show in a report yet."""

from __future__ import annotations

import json
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from schedsvc.store import schema
from schedsvc.store.batches import chunks
from schedsvc.store.database import utcnow

_TABLE = schema.claims
_INSERT = _TABLE.insert()
_DELETE = _TABLE.delete().where(_TABLE.c.id.in_(sa.bindparam("ids", expanding=True)))
_NEWER = sa.select(_TABLE).where(_TABLE.c.version > sa.bindparam("since"))
_RELEASED = sa.select(schema.releases.c.claim_ids).where(schema.releases.c.version > sa.bindparam("since"))

TotalsListener = Callable[[str, str, Mapping[str, int]], None]
"""Told the service, the target and all that is now claimed on it."""
Watcher = Callable[["Claim | None", "Claim | None"], None]
"""Told a claim as it was and as it is, whoever changed it, and again if the change is undone."""


@dataclass(frozen=True, slots=True)
class Claim:
    service: str
    backend: str
    """Whose reports settle it."""
    target: str
    """The pool or host that it counts against."""
    amounts: Mapping[str, int]
    work: str
    resource_id: str
    message_id: str
    created_at: datetime
    goal: int | None = None
    finished_at: datetime | None = None
    """When we saw that the work was done, or at least had taken its capacity."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    detail: Mapping[str, Any] | None = None
    """Whatever else the front end must know to finish or undo the work."""


def _from_row(row: sa.RowMapping) -> Claim:
    values: dict[str, Any] = {name: row[name] for name in Claim.__slots__}
    detail = row["detail"] and json.loads(row["detail"])
    return Claim(**{**values, "amounts": json.loads(row["amounts"]), "detail": detail})


def _to_row(claim: Claim, version: int) -> dict[str, Any]:
    values = {name: getattr(claim, name) for name in Claim.__slots__}
    detail = None if claim.detail is None else json.dumps(claim.detail)
    return {**values, "amounts": json.dumps(claim.amounts), "detail": detail, "version": version}


class Claims:
    """Every replica's claims, in memory. Changes belong to the ledger's open transaction."""

    def __init__(self, listener: TotalsListener) -> None:
        self._listener = listener
        self.watchers: list[Watcher] = []
        self._by_id: dict[str, Claim] = {}
        self._by_backend: dict[tuple[str, str], dict[str, Claim]] = {}
        self._by_resource: dict[str, dict[str, Claim]] = {}
        self._unfinished: dict[str, Claim] = {}
        self._totals: dict[tuple[str, str], Counter[str]] = {}
        self._committed: dict[str, Claim | None] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    @property
    def any_unfinished(self) -> bool:
        return bool(self._unfinished)

    def all(self) -> list[Claim]:
        """Unlike the rest, safe from any thread."""
        return list(self._by_id.values())

    def oldest_age(self) -> float:
        """In seconds; 0 with no claim. Safe from any thread."""
        now = utcnow()
        return max([0.0, *((now - claim.created_at).total_seconds() for claim in self.all())])

    def on_backend(self, service: str, backend: str) -> Collection[Claim]:
        return list(self._by_backend.get((service, backend), {}).values())

    def of_resource(self, resource_id: str) -> Collection[Claim]:
        return list(self._by_resource.get(resource_id, {}).values())

    def next_unfinished(self, most: int) -> list[Claim]:
        """Some unfinished claims; successive calls go round them all."""
        some = [claim for claim, _ in zip(self._unfinished.values(), range(most), strict=False)]
        for claim in some:
            self._unfinished[claim.id] = self._unfinished.pop(claim.id)
        return some

    def add(self, claim: Claim) -> None:
        """Replaces a claim with the same id."""
        self._change(claim.id, claim)

    def finish(self, claim: Claim, now: datetime) -> None:
        self._change(claim.id, replace(claim, finished_at=now))

    def release(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self._change(claim.id, None)

    def _change(self, claim_id: str, claim: Claim | None) -> None:
        self._committed.setdefault(claim_id, self._by_id.get(claim_id))
        self._set(claim_id, claim)

    def _set(self, claim_id: str, new: Claim | None) -> None:
        if (old := self._by_id.pop(claim_id, None)) is not None:
            self._unfinished.pop(claim_id, None)
            _unindex(self._by_backend, (old.service, old.backend), claim_id)
            _unindex(self._by_resource, old.resource_id, claim_id)
            self._count(old, -1)
        if new is not None:
            self._by_id[claim_id] = new
            if new.finished_at is None:
                self._unfinished[claim_id] = new
            self._by_backend.setdefault((new.service, new.backend), {})[claim_id] = new
            self._by_resource.setdefault(new.resource_id, {})[claim_id] = new
            self._count(new, 1)
        for watcher in self.watchers if old is not new else ():
            watcher(old, new)

    def _count(self, claim: Claim, sign: int) -> None:
        key = (claim.service, claim.target)
        totals = self._totals.setdefault(key, Counter())
        for resource, amount in claim.amounts.items():
            totals[resource] += sign * amount
        if not any(totals.values()):
            del self._totals[key]
        self._listener(*key, totals)

    def load(self, db: sa.Connection, since: int | None) -> None:
        """Take in what changed after that version, or with None everything."""
        fresh = {row["id"]: _from_row(row) for row in db.execute(_NEWER, {"since": since or -1}).mappings()}
        if since is None:
            gone = [claim_id for claim_id in self._by_id if claim_id not in fresh]
        else:
            gone = [each for ids in db.scalars(_RELEASED, {"since": since}) for each in json.loads(ids)]
        for claim_id in gone:
            self._set(claim_id, None)
        for claim_id, claim in fresh.items():
            self._set(claim_id, claim)

    def write(self, db: sa.Connection, version: int) -> None:
        stored = [claim_id for claim_id, before in self._committed.items() if before is not None]
        for ids in chunks(stored):
            db.execute(_DELETE, {"ids": ids})
        if rows := [_to_row(claim, version) for i in self._committed if (claim := self._by_id.get(i))]:
            db.execute(_INSERT, rows)
        if released := [claim_id for claim_id in stored if claim_id not in self._by_id]:
            db.execute(schema.releases.insert(), {"version": version, "claim_ids": json.dumps(released)})

    def keep_changes(self) -> None:
        self._committed.clear()

    def undo_changes(self) -> None:
        while self._committed:
            self._set(*self._committed.popitem())


def _unindex(index: dict[Any, dict[str, Claim]], key: object, claim_id: str) -> None:
    del index[key][claim_id]
    if not index[key]:
        del index[key]

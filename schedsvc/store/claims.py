"""Claims on capacity that the scheduler has assigned, but that backend reports may not include yet."""

from __future__ import annotations

import json
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeVar

import sqlalchemy as sa

from schedsvc.store import schema
from schedsvc.store.batches import chunks
from schedsvc.store.database import utcnow

K = TypeVar("K")

_TABLE = schema.claims
_INSERT = _TABLE.insert()
_DELETE = _TABLE.delete().where(_TABLE.c.id.in_(sa.bindparam("ids", expanding=True)))
_NEWER = sa.select(_TABLE).where(_TABLE.c.version > sa.bindparam("since"))
_RELEASED = sa.select(schema.releases.c.claim_ids).where(schema.releases.c.version > sa.bindparam("since"))

TotalsListener = Callable[[str, str, Mapping[str, int]], None]
"""Called with the service, the target and the target's new claimed totals."""
ClaimListener = Callable[["Claim | None", "Claim | None"], None]
"""Called with the old and the new claim when any replica changes one, and again on rollback."""


@dataclass(frozen=True, slots=True)
class Claim:
    service: str
    backend: str
    """The backend whose reports release the claim."""
    target: str
    """The pool or host that the claim counts against."""
    amounts: Mapping[str, int]
    work: str
    resource_id: str
    message_id: str
    created_at: datetime
    goal: int | None = None
    finished_at: datetime | None = None
    """When the scheduler saw that the work had completed, or at least had allocated its capacity."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    detail: Mapping[str, Any] | None = None
    """Any other data that the front end needs to finish or undo the work."""


def _from_row(row: sa.RowMapping) -> Claim:
    values = {name: row[name] for name in Claim.__slots__}
    detail = row["detail"] and json.loads(row["detail"])
    return Claim(**{**values, "amounts": json.loads(row["amounts"]), "detail": detail})


def _to_row(claim: Claim, version: int) -> dict[str, object]:
    values = {name: getattr(claim, name) for name in Claim.__slots__}
    detail = None if claim.detail is None else json.dumps(claim.detail)
    return {**values, "amounts": json.dumps(claim.amounts), "detail": detail, "version": version}


class Claims:
    """An in-memory copy of every replica's claims. Changes are part of the ledger's open transaction."""

    def __init__(self, listener: TotalsListener) -> None:
        self._listener = listener
        self.watchers: list[ClaimListener] = []
        self._by_id: dict[str, Claim] = {}
        self._by_backend: dict[tuple[str, str], dict[str, Claim]] = {}
        self._by_resource: dict[str, dict[str, Claim]] = {}
        self._unfinished: dict[str, Claim] = {}
        self._totals: dict[tuple[str, str], Counter[str]] = {}
        self._before_changes: dict[str, Claim | None] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    @property
    def any_unfinished(self) -> bool:
        return bool(self._unfinished)

    def all(self) -> list[Claim]:
        """Return every claim. Only this method and `oldest_age` are safe to call from other threads."""
        return list(self._by_id.values())

    def oldest_age(self) -> float:
        """Return the age of the oldest claim in seconds, or 0 if there is none."""
        now = utcnow()
        return max([0.0, *((now - claim.created_at).total_seconds() for claim in self.all())])

    def on_backend(self, service: str, backend: str) -> Collection[Claim]:
        return list(self._by_backend.get((service, backend), {}).values())

    def of_resource(self, resource_id: str) -> Collection[Claim]:
        return list(self._by_resource.get(resource_id, {}).values())

    def next_unfinished(self, limit: int) -> list[Claim]:
        """Return up to `limit` unfinished claims. Successive calls rotate through all of them."""
        batch = [claim for claim, _ in zip(self._unfinished.values(), range(limit), strict=False)]
        for claim in batch:
            self._unfinished[claim.id] = self._unfinished.pop(claim.id)
        return batch

    def add(self, claim: Claim) -> None:
        """Add the claim, replacing any claim with the same id."""
        self._change(claim.id, claim)

    def finish(self, claim: Claim, now: datetime) -> None:
        self._change(claim.id, replace(claim, finished_at=now))

    def release(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self._change(claim.id, None)

    def _change(self, claim_id: str, claim: Claim | None) -> None:
        self._before_changes.setdefault(claim_id, self._by_id.get(claim_id))
        self._set(claim_id, claim)

    def _set(self, claim_id: str, new: Claim | None) -> None:
        if (old := self._by_id.pop(claim_id, None)) is not None:
            self._unfinished.pop(claim_id, None)
            _unindex(self._by_backend, (old.service, old.backend), claim_id)
            _unindex(self._by_resource, old.resource_id, claim_id)
            self._update_totals(old, -1)
        if new is not None:
            self._by_id[claim_id] = new
            if new.finished_at is None:
                self._unfinished[claim_id] = new
            self._by_backend.setdefault((new.service, new.backend), {})[claim_id] = new
            self._by_resource.setdefault(new.resource_id, {})[claim_id] = new
            self._update_totals(new, 1)
        for watcher in self.watchers if old is not new else ():
            watcher(old, new)

    def _update_totals(self, claim: Claim, sign: int) -> None:
        key = (claim.service, claim.target)
        totals = self._totals.setdefault(key, Counter())
        for resource, amount in claim.amounts.items():
            totals[resource] += sign * amount
        if not any(totals.values()):
            del self._totals[key]
        self._listener(*key, totals)

    def load(self, db: sa.Connection, since: int | None) -> None:
        """Load the changes made after ledger version `since`, or every claim if it is None."""
        loaded = {row["id"]: _from_row(row) for row in db.execute(_NEWER, {"since": since or -1}).mappings()}
        if since is None:
            released = [claim_id for claim_id in self._by_id if claim_id not in loaded]
        else:
            released = [id_ for ids in db.scalars(_RELEASED, {"since": since}) for id_ in json.loads(ids)]
        for claim_id in released:
            self._set(claim_id, None)
        for claim_id, claim in loaded.items():
            self._set(claim_id, claim)

    def write(self, db: sa.Connection, version: int) -> None:
        stored = [claim_id for claim_id, before in self._before_changes.items() if before is not None]
        for ids in chunks(stored):
            db.execute(_DELETE, {"ids": ids})
        if rows := [_to_row(claim, version) for claim in map(self._by_id.get, self._before_changes) if claim]:
            db.execute(_INSERT, rows)
        if released := [claim_id for claim_id in stored if claim_id not in self._by_id]:
            db.execute(schema.releases.insert(), {"version": version, "claim_ids": json.dumps(released)})

    def keep_changes(self) -> None:
        self._before_changes.clear()

    def undo_changes(self) -> None:
        while self._before_changes:
            self._set(*self._before_changes.popitem())


def _unindex(index: dict[K, dict[str, Claim]], key: K, claim_id: str) -> None:
    del index[key][claim_id]
    if not index[key]:
        del index[key]

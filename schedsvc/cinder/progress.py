"""Follow claimed work through Cinder's rows, to learn when it has finished or will never finish."""

import enum
from collections import defaultdict
from collections.abc import Iterable

import sqlalchemy as sa

from schedsvc.cinder.tables import groups, live, snapshots, volumes
from schedsvc.store.batches import chunks
from schedsvc.store.claims import Claim, Claims
from schedsvc.store.database import utcnow


class Work(enum.StrEnum):
    """Stored in claims: add values, never rename them."""

    CREATE = "create"
    EXTEND = "extend"
    RETYPE = "retype"
    MIGRATE = "migrate"
    SNAPSHOT = "snapshot"
    GROUP = "group"


class _State(enum.Enum):
    GOING_ON = enum.auto()
    FINISHED = enum.auto()
    GONE = enum.auto()


_TABLES = {Work.SNAPSHOT.value: snapshots, Work.GROUP.value: groups}
_COLUMNS = ("id", "status", "host", "cluster_name", "migration_status", "size")
_BUILDING = ("creating", "downloading")
_MIGRATING = ("starting", "migrating", "completing")


def _state(claim: Claim, row: sa.RowMapping | None) -> _State:
    if row is None:
        return _State.GONE
    status = row["status"]
    on_target = claim.work in _TABLES or (
        bool(row["host"]) and claim.target == (row["cluster_name"] or row["host"])
    )
    if claim.work == Work.EXTEND:
        going_on, done = status == "extending" and row["size"] < claim.goal, row["size"] >= claim.goal
    elif claim.work in (Work.RETYPE, Work.MIGRATE):
        going_on, done = status == "retyping" or row["migration_status"] in _MIGRATING, on_target
    else:
        going_on, done = on_target and status in _BUILDING, on_target and status != "error"
    if going_on and claim.finished_at is None:
        return _State.GOING_ON
    return _State.FINISHED if done or going_on else _State.GONE


def review(db: sa.Connection, claims: Claims, some: Iterable[Claim]) -> bool:
    """Mark the finished claims among `some` and release the dead ones. True if any was released."""
    by_table: defaultdict[sa.Table, list[Claim]] = defaultdict(list)
    for claim in some:
        by_table[_TABLES.get(claim.work, volumes)].append(claim)
    gone = []
    for table, listed in by_table.items():
        columns = [table.c[name] for name in _COLUMNS if name in table.c]
        for chunk in chunks(listed):
            query = sa.select(*columns).where(table.c.id.in_([c.resource_id for c in chunk]), live(table))
            rows = {row["id"]: row for row in db.execute(query).mappings()}
            for claim in chunk:
                state = _state(claim, rows.get(claim.resource_id))
                if state is _State.GONE:
                    gone.append(claim)
                elif state is _State.FINISHED and claim.finished_at is None:
                    claims.finish(claim, utcnow())
    claims.release(gone)
    return bool(gone)

"""Track claimed work in Cinder's tables, to learn when it has allocated its space or never will.

A claim is *finished* once the backend has allocated the space, which can be hours before the work ends.
Two later reports then release it.
"""

import enum
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta

import sqlalchemy as sa

from schedsvc.cinder import wire
from schedsvc.cinder.db import tables
from schedsvc.cinder.db.tables import backups, groups, live, services, snapshots, volumes, workers
from schedsvc.store.batches import chunks
from schedsvc.store.claims import Claim, Claims
from schedsvc.store.database import utcnow


class Work(enum.StrEnum):
    """The kind of work that a claim is for. The values are stored, so never rename one."""

    CREATE = "create"
    EXTEND = "extend"
    RETYPE = "retype"
    MIGRATE = "migrate"
    SNAPSHOT = "snapshot"
    GROUP = "group"


BACKUP_ID = "backup_id"
"""The key in a claim's detail for the backup from which the new volume is restored."""
EARLIER_TARGETS = "earlier_targets"
"""The key in a claim's detail for the target volumes left by earlier migrations of the same volume."""


class _State(enum.Enum):
    IN_PROGRESS = enum.auto()
    FINISHED = enum.auto()
    GONE = enum.auto()


_TABLES = {Work.SNAPSHOT.value: snapshots, Work.GROUP.value: groups}
_COLUMNS = ("id", "deleted", "project_id", "status", "host", "cluster_name", "migration_status", "size")
_BUILDING = ("creating", "downloading")
_MIGRATING = ("starting", "migrating", "completing")
_MOVES = (Work.RETYPE, Work.MIGRATE)


def _is_on_target(claim: Claim, row: sa.RowMapping) -> bool:
    return bool(row["host"]) and claim.target == (row["cluster_name"] or row["host"])


def _state(claim: Claim, row: sa.RowMapping | None) -> _State:
    if row is None:
        may_be_lagging = utcnow() < claim.created_at + timedelta(seconds=tables.REPLICATION_LAG_SECONDS)
        return _State.IN_PROGRESS if may_be_lagging else _State.GONE
    if row["deleted"]:
        return _State.GONE
    status, on_target = row["status"], claim.work in _TABLES or _is_on_target(claim, row)
    if claim.work == Work.EXTEND:
        in_progress, done = status == "extending" and row["size"] < claim.goal, row["size"] >= claim.goal
    elif claim.work in _MOVES:
        in_progress, done = status == "retyping" or row["migration_status"] in _MIGRATING, on_target
    else:
        in_progress, done = on_target and status in _BUILDING, on_target and status != "error"
    if in_progress and claim.finished_at is None:
        return _State.IN_PROGRESS
    return _State.FINISHED if done or in_progress else _State.GONE


def migration_targets(db: sa.Connection, volume: sa.RowMapping) -> Sequence[sa.RowMapping]:
    """Return the temporary volumes that host-assisted migrations created to copy this volume into."""
    # A target has its source's project, and unlike migration_status that column has an index.
    query = sa.select(volumes).where(
        live(volumes),
        volumes.c.project_id == volume["project_id"],
        volumes.c.migration_status == f"target:{volume['id']}",
    )
    return db.execute(query).mappings().all()


def _is_only_copying(db: sa.Connection, claim: Claim, row: sa.RowMapping) -> bool:
    """Return whether the backend has created the volume, and is now only copying data into it."""
    detail = claim.detail or {}
    if claim.work in _MOVES:
        return row["migration_status"] == "migrating" and any(
            _is_on_target(claim, target)
            and target["status"] not in ("creating", "error")
            and target["id"] not in detail.get(EARLIER_TARGETS, ())
            for target in migration_targets(db, row)
        )
    if claim.work != Work.CREATE:
        return False
    if row["status"] == "downloading":
        # To fill the image cache, Cinder makes the volume as small as the image and extends it afterwards.
        return bool(row["size"] >= (claim.goal or sum(claim.amounts.values())))
    # The volume stays `creating` while cinder-backup restores into it.
    return BACKUP_ID in detail and claim.resource_id == db.scalar(
        sa.select(backups.c.restore_volume_id).where(backups.c.id == detail[BACKUP_ID])
    )


def _with_rows(db: sa.Connection, claims: Iterable[Claim]) -> Iterator[tuple[Claim, sa.RowMapping | None]]:
    by_table: defaultdict[sa.Table, list[Claim]] = defaultdict(list)
    for claim in claims:
        by_table[_TABLES.get(claim.work, volumes)].append(claim)
    for table, table_claims in by_table.items():
        columns = [table.c[name] for name in _COLUMNS if name in table.c]
        for chunk in chunks(table_claims):
            query = sa.select(*columns).where(table.c.id.in_([claim.resource_id for claim in chunk]))
            rows = {row["id"]: row for row in db.execute(query).mappings()}
            yield from ((claim, rows.get(claim.resource_id)) for claim in chunk)


def review(db: sa.Connection, claims: Claims, to_check: Iterable[Claim]) -> bool:
    """Mark finished claims, and release those whose work failed. Return whether any was released."""
    gone = []
    for claim, row in _with_rows(db, to_check):
        state = _state(claim, row)
        if state is _State.GONE:
            gone.append(claim)
        elif claim.finished_at is None and (
            state is _State.FINISHED or (row is not None and _is_only_copying(db, claim, row))
        ):
            claims.finish(claim, utcnow())
    claims.release(gone)
    return bool(gone)


def not_started(db: sa.Connection, claims: Collection[Claim]) -> set[str]:
    """Return the ids of the claims whose work, according to Cinder's rows, no backend has started."""
    unowned = sa.select(workers.c.resource_id).where(
        sa.or_(
            workers.c.service_id.is_(None),
            workers.c.service_id.in_(sa.select(services.c.id).where(services.c.binary == wire.SCHEDULER)),
        )
    )
    waiting = set(db.scalars(unowned))
    migrations = _with_rows(db, (claim for claim in claims if claim.work == Work.MIGRATE))
    waiting.update(row["id"] for _, row in migrations if row and row["migration_status"] == "starting")
    return {claim.id for claim in claims if claim.resource_id in waiting}

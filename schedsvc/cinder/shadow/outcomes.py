"""Infers from Cinder's database rows how the stock scheduler answered a request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from schedsvc.cinder.db import tables
from schedsvc.cinder.db.progress import Work
from schedsvc.cinder.operations import create, groups, snapshots, volumes
from schedsvc.cinder.operations.base import SchedulingOperation

WORK: Mapping[type[SchedulingOperation], Work | None] = {
    create.CreateVolume: Work.CREATE,
    volumes.ExtendVolume: Work.EXTEND,
    volumes.Retype: Work.RETYPE,
    volumes.MigrateVolume: Work.MIGRATE,
    volumes.ManageExisting: None,
    snapshots.CreateSnapshot: Work.SNAPSHOT,
    snapshots.ManageExistingSnapshot: Work.SNAPSHOT,
    groups.CreateGroup: None,
}
"""The operations whose result shows in a row, each with the kind of claim that it would make."""

_LOCATION = ("host", "cluster_name")
_COLUMNS = {
    "volume": (tables.volumes.name, *_LOCATION, "size", "migration_status", "volume_type_id"),
    "snapshot": (tables.snapshots.name,),
    "group": (tables.groups.name, *_LOCATION),
}


@dataclass(frozen=True, slots=True)
class Outcome:
    pool: str | None  # None for a refusal. It is a backend's name if the request named no pool.
    certain: bool = True  # False for a failure that the backend, and not the scheduler, may have caused.


REFUSED, FAILED = Outcome(None), Outcome(None, certain=False)


def read(
    db: sa.Connection, operations: Sequence[SchedulingOperation]
) -> dict[SchedulingOperation, Outcome | None]:
    """Return the outcomes of the operations that have ended, or None where the resource was deleted first."""
    by_subject: defaultdict[str, list[SchedulingOperation]] = defaultdict(list)
    for operation in operations:
        by_subject[operation.subject].append(operation)
    ended: dict[SchedulingOperation, Outcome | None] = {}
    for subject, pending in by_subject.items():
        name, *columns = _COLUMNS[subject]
        table = sa.table(name, *map(sa.column, ("id", "status", "deleted", *columns)))
        query = sa.select(table).where(table.c.id.in_([operation.resource_id for operation in pending]))
        rows = {row["id"]: row for row in db.execute(query).mappings()}
        for operation in pending:
            if (row := rows.get(operation.resource_id)) is None:
                continue
            deleted = row["deleted"] or row["status"] == "deleting"
            outcome = _outcome(operation, row)
            if deleted or outcome:
                lost = deleted and not isinstance(operation, create.CreateVolume)
                ended[operation] = None if lost else outcome
    return ended


def _outcome(operation: SchedulingOperation, row: sa.RowMapping) -> Outcome | None:
    status, placed = row["status"], Outcome(row.get("host") and (row["cluster_name"] or row["host"]))
    if isinstance(operation, create.CreateVolume | groups.CreateGroup):
        return placed if placed.pool or status == "error" else None
    if isinstance(operation, volumes.ExtendVolume):
        if row["size"] >= operation.new_size or status == "error_extending":
            return Outcome(operation.target)
        return None if status == "extending" else REFUSED
    if isinstance(operation, volumes.Retype):
        if status == "retyping":
            return None
        return placed if row["volume_type_id"] == operation.new_type_id else FAILED
    if isinstance(operation, volumes.MigrateVolume):
        if row["migration_status"] == "starting":
            return None
        return FAILED if row["migration_status"] == "error" else Outcome(operation.target)
    if status in ("creating", "managing"):
        return None
    return FAILED if status.startswith("error") else placed if placed.pool else Outcome(operation.target)

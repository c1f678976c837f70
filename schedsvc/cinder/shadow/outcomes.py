"""Tell from Cinder's rows what stock made of a request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
"""The operations that leave their answer in a row, and the claim that each would make."""

_PLACE = ("host", "cluster_name")
_COLUMNS = {
    "volume": (tables.volumes.name, *_PLACE, "size", "migration_status", "volume_type_id"),
    "snapshot": (tables.snapshots.name,),
    "group": (tables.groups.name, *_PLACE),
}


@dataclass(frozen=True, slots=True)
class Outcome:
    pool: str | None
    """None for a refusal. It is only a backend where the request named no pool."""
    certain: bool = True
    """False for a failure that could be the backend's."""


REFUSED, FAILED = Outcome(None), Outcome(None, certain=False)


def read(
    db: sa.Connection, operations: Sequence[SchedulingOperation]
) -> dict[SchedulingOperation, Outcome | None]:
    """For those that have ended. None where the resource went before the answer was seen."""
    by_subject: defaultdict[str, list[SchedulingOperation]] = defaultdict(list)
    for operation in operations:
        by_subject[operation.subject].append(operation)
    ended: dict[SchedulingOperation, Outcome | None] = {}
    for subject, listed in by_subject.items():
        name, *columns = _COLUMNS[subject]
        table = sa.table(name, *map(sa.column, ("id", "status", "deleted", *columns)))
        query = sa.select(table).where(table.c.id.in_([each.resource_id for each in listed]))
        rows = {row["id"]: row for row in db.execute(query).mappings()}
        for operation in listed:
            if (row := rows.get(operation.resource_id)) is None:
                continue
            gone = row["deleted"] or row["status"] == "deleting"
            outcome = _outcome(operation, row)
            if gone or outcome:
                ended[operation] = (
                    None if gone and not isinstance(operation, create.CreateVolume) else outcome
                )
    return ended


def _outcome(operation: SchedulingOperation, row: Mapping[Any, Any]) -> Outcome | None:
    status, there = row["status"], Outcome(row.get("host") and (row["cluster_name"] or row["host"]))
    if isinstance(operation, create.CreateVolume | groups.CreateGroup):
        return there if there.pool or status == "error" else None
    if isinstance(operation, volumes.ExtendVolume):
        if row["size"] >= operation.new_size or status == "error_extending":
            return Outcome(operation.target)
        return None if status == "extending" else REFUSED
    if isinstance(operation, volumes.Retype):
        if status == "retyping":
            return None
        return there if row["volume_type_id"] == operation.new_type_id else FAILED
    if isinstance(operation, volumes.MigrateVolume):
        progress = row["migration_status"]
        return (
            None if progress == "starting" else FAILED if progress == "error" else Outcome(operation.target)
        )
    if status in ("creating", "managing"):
        return None
    return FAILED if status.startswith("error") else there if there.pool else Outcome(operation.target)

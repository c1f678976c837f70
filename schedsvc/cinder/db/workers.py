"""The workers table, in which a service marks the resource that it is busy with."""

from datetime import datetime

import sqlalchemy as sa

from schedsvc.cinder.db import tables
from schedsvc.cinder.db.tables import live, volumes, workers


def of(resource_type: str, resource_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(workers.c.resource_type == resource_type, workers.c.resource_id == resource_id)


def assign(db: sa.Connection, resource_type: str, resource_id: str, owner: int | None, now: datetime) -> None:
    """Mark a resource as `creating`, whether or not it has a row."""
    values = {"status": "creating", "service_id": owner, "updated_at": now, "deleted": False}
    existing = workers.update().where(of(resource_type, resource_id))
    if not db.execute(existing.values(race_preventer=workers.c.race_preventer + 1, **values)).rowcount:
        db.execute(
            workers.insert().values(
                resource_type=resource_type,
                resource_id=resource_id,
                created_at=now,
                race_preventer=0,
                **values,
            )
        )


def drop(db: sa.Connection, worker_id: int, race_preventer: int | None) -> bool:
    """False if somebody has taken the row since it was read."""
    untouched = workers.delete().where(workers.c.id == worker_id, workers.c.race_preventer == race_preventer)
    return bool(db.execute(untouched).rowcount)


def any_match(db: sa.Connection, which: sa.ColumnElement[bool]) -> bool:
    return db.execute(sa.select(workers.c.id).where(which, live(workers)).limit(1)).first() is not None


def clean_up(db: sa.Connection, which: sa.ColumnElement[bool], now: datetime) -> list[str]:
    """Delete these rows, and return the volumes that were still `creating` and are now `error`."""
    failed = []
    for row in db.execute(
        sa.select(workers).where(which, live(workers), workers.c.resource_type != "SENTINEL")
    ).all():
        if (
            drop(db, row.id, row.race_preventer)
            and (row.resource_type, row.status) == ("Volume", "creating")
            and tables.update(db, volumes, row.resource_id, now, {"status": "error"}, status="creating")
        ):
            failed.append(row.resource_id)
    return failed


def lost_by_stock(service_id: int) -> sa.ColumnElement[bool]:
    """Taken but never placed. We do both in one transaction, so only cinder-scheduler leaves these."""
    unplaced = sa.exists().where(volumes.c.id == workers.c.resource_id, volumes.c.host.is_(None))
    return sa.and_(workers.c.service_id == service_id, workers.c.resource_type == "Volume", unplaced)

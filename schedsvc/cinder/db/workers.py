"""Cinder's workers table, in which a service records the resources that it is working on."""

from datetime import datetime

import sqlalchemy as sa

from schedsvc.cinder.db import tables
from schedsvc.cinder.db.tables import live, volumes, workers


def _for_resource(resource_type: str, resource_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(workers.c.resource_type == resource_type, workers.c.resource_id == resource_id)


def assign(db: sa.Connection, resource_type: str, resource_id: str, owner: int | None, now: datetime) -> None:
    """Mark a resource as being created by the service `owner`, inserting its row if it has none."""
    values = {"status": "creating", "service_id": owner, "updated_at": now, "deleted": False}
    existing = workers.update().where(_for_resource(resource_type, resource_id))
    if not db.execute(existing.values(race_preventer=workers.c.race_preventer + 1, **values)).rowcount:
        resource = {"resource_type": resource_type, "resource_id": resource_id}
        db.execute(workers.insert().values(created_at=now, race_preventer=0, **resource, **values))


def drop(db: sa.Connection, worker_id: int, race_preventer: int | None) -> bool:
    """Delete a row. Return False if another service has taken it since it was read."""
    unchanged = workers.delete().where(workers.c.id == worker_id, workers.c.race_preventer == race_preventer)
    return bool(db.execute(unchanged).rowcount)


def any_match(db: sa.Connection, condition: sa.ColumnElement[bool]) -> bool:
    return db.execute(sa.select(workers.c.id).where(condition, live(workers)).limit(1)).first() is not None


def clean_up(db: sa.Connection, condition: sa.ColumnElement[bool], now: datetime) -> list[str]:
    """Delete the matching rows. Set their volumes from `creating` to `error`, and return those ids."""
    failed = []
    query = sa.select(workers).where(condition, live(workers), workers.c.resource_type != "SENTINEL")
    for row in db.execute(query).all():
        if (
            drop(db, row.id, row.race_preventer)
            and (row.resource_type, row.status) == ("Volume", "creating")
            and tables.update(db, volumes, row.resource_id, now, {"status": "error"}, status="creating")
        ):
            failed.append(row.resource_id)
    return failed


def lost_by_stock(service_id: int) -> sa.ColumnElement[bool]:
    """Match volumes that cinder-scheduler took but never placed. schedsvc does both in one transaction."""
    unplaced = sa.exists().where(volumes.c.id == workers.c.resource_id, volumes.c.host.is_(None))
    return sa.and_(workers.c.service_id == service_id, workers.c.resource_type == "Volume", unplaced)

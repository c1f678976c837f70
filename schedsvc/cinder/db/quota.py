"""Roll back and expire quota reservations."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from schedsvc.cinder.db.tables import live, quota_usages, reservations

_EXPIRED_PER_TRANSACTION = 200


def all_known(db: sa.Connection, uuids: Sequence[str]) -> bool:
    """Return whether every reservation has a row, even a deleted one."""
    # Listing both values lets MySQL use Cinder's index on (deleted, uuid).
    matching = sa.and_(reservations.c.deleted.in_((False, True)), reservations.c.uuid.in_(uuids))
    return not uuids or len(set(db.scalars(sa.select(reservations.c.uuid).where(matching)))) == len(
        set(uuids)
    )


def roll_back(db: sa.Connection, uuids: Sequence[str], now: datetime) -> int:
    """Roll reservations back, idempotently. Lock usages first, in Cinder's order, to avoid deadlock."""
    pending = sa.and_(reservations.c.uuid.in_(uuids), live(reservations))
    usage_ids = db.scalars(sa.select(reservations.c.usage_id).where(pending)).all() if uuids else []
    if not usage_ids:
        return 0
    usages = sa.select(quota_usages.c.id).where(quota_usages.c.id.in_(usage_ids))
    db.execute(usages.order_by(quota_usages.c.id).with_for_update()).all()
    rows = db.execute(sa.select(reservations).where(pending).with_for_update()).all()
    for row in rows:
        reservation = reservations.update().where(reservations.c.id == row.id, live(reservations))
        deleted = db.execute(reservation.values(deleted=True, deleted_at=now, updated_at=now)).rowcount
        if deleted and row.delta > 0:
            reserved = quota_usages.c.reserved
            remaining = sa.case((reserved > row.delta, reserved - row.delta), else_=0)
            usage = quota_usages.update().where(quota_usages.c.id == row.usage_id)
            db.execute(usage.values(reserved=remaining, updated_at=now))
    return len(rows)


def expire(engine: sa.Engine, now: datetime) -> int:
    expired = sa.select(reservations.c.uuid).where(reservations.c.expire < now, live(reservations))
    total = 0
    while True:
        with engine.begin() as db:
            count = roll_back(db, db.scalars(expired.limit(_EXPIRED_PER_TRANSACTION)).all(), now)
        if not count:
            return total
        total += count

"""Give back reserved quota."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from schedsvc.cinder.db.tables import live, quota_usages, reservations

_EXPIRED_PER_TRANSACTION = 200


def all_known(db: sa.Connection, uuids: Sequence[str]) -> bool:
    """Whether each has a row, deleted or not."""
    # Naming both values lets MySQL use Cinder's index on (deleted, uuid).
    named = sa.and_(reservations.c.deleted.in_((False, True)), reservations.c.uuid.in_(uuids))
    return not uuids or len(set(db.scalars(sa.select(reservations.c.uuid).where(named)))) == len(set(uuids))


def roll_back(db: sa.Connection, uuids: Sequence[str], now: datetime) -> int:
    """Safe to repeat. Usages are locked first and in id order, as Cinder does, or the two would deadlock."""
    chosen = sa.and_(reservations.c.uuid.in_(uuids), live(reservations))
    usage_ids = db.scalars(sa.select(reservations.c.usage_id).where(chosen)).all() if uuids else []
    if not usage_ids:
        return 0
    usages = sa.select(quota_usages.c.id).where(quota_usages.c.id.in_(usage_ids))
    db.execute(usages.order_by(quota_usages.c.id).with_for_update()).all()
    rows = db.execute(sa.select(reservations).where(chosen).with_for_update()).all()
    for row in rows:
        this_one = reservations.update().where(reservations.c.id == row.id, live(reservations))
        if (
            db.execute(this_one.values(deleted=True, deleted_at=now, updated_at=now)).rowcount
            and row.delta > 0
        ):
            left = sa.case(
                (quota_usages.c.reserved > row.delta, quota_usages.c.reserved - row.delta), else_=0
            )
            db.execute(
                quota_usages.update()
                .where(quota_usages.c.id == row.usage_id)
                .values(reserved=left, updated_at=now)
            )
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

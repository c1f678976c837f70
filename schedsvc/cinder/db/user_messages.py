"""Cinder's user messages, which tell a tenant about a failure. cinder-api turns the codes into text."""

import uuid
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from schedsvc.cinder.db.tables import messages
from schedsvc.store.batches import delete_in_steps


class Action(NamedTuple):
    resource_type: str
    code: str


SCHEDULE_VOLUME = Action("VOLUME", "001")
EXTEND_VOLUME = Action("VOLUME", "007")
CREATE_BACKUP = Action("VOLUME_BACKUP", "013")

UNKNOWN_ERROR = "001"
NO_BACKEND = "003"
BACKUP_NOT_SCHEDULED = "024"


def add(
    db: sa.Connection,
    action: Action,
    detail: str,
    resource_id: str,
    *,
    project_id: str,
    request_id: str | None,
    now: datetime,
    ttl: timedelta,
) -> None:
    db.execute(
        messages.insert().values(
            id=str(uuid.uuid4()),
            created_at=now,
            deleted=False,
            project_id=project_id,
            request_id=request_id,
            resource_type=action.resource_type,
            resource_uuid=resource_id,
            action_id=action.code,
            detail_id=detail,
            event_id=f"VOLUME_{action.resource_type}_{action.code}_{detail}",
            message_level="ERROR",
            expires_at=now + ttl,
        )
    )


def expire(engine: sa.Engine, now: datetime) -> int:
    return delete_in_steps(engine, messages, messages.c.id, messages.c.expires_at < now)

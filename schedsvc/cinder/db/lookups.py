"""Look up the data that filters and weighers need from Cinder's tables."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import sqlalchemy as sa
from oslo_utils.uuidutils import is_uuid_like

from schedsvc.cinder.db.tables import live, volume_type_extra_specs, volume_types, volumes
from schedsvc.cinder.wire import cinder_error
from schedsvc.engine.text import plain
from schedsvc.store.batches import chunks
from schedsvc.volume.request import Home


class VolumeType(TypedDict):
    id: str
    name: str | None
    extra_specs: dict[str, str | None]


def locations(
    db: sa.Connection, ids: Sequence[str], project_id: str | None, is_admin: bool
) -> dict[str, Home]:
    """Return the locations of the caller's own volumes, so that a hint reveals nothing of other projects."""
    query = sa.select(volumes.c.id, volumes.c.host, volumes.c.cluster_name, volumes.c.migration_status).where(
        volumes.c.project_id == project_id, live(volumes)
    )
    return {
        row.id.lower(): Home(row.host, row.cluster_name)
        for chunk in chunks([volume_id for volume_id in ids if volume_id.isascii()])
        for row in db.execute(query.where(volumes.c.id.in_(chunk)))
        if is_admin or not (row.migration_status or "").startswith("target:")
    }


def volume_counts(db: sa.Connection) -> Counter[str]:
    query = sa.select(volumes.c.host, sa.func.count()).where(live(volumes)).group_by(volumes.c.host)
    return Counter({row[0]: row[1] for row in db.execute(query) if row[0]})


def extra_specs(db: sa.Connection, type_id: str) -> dict[str, str | None]:
    specs = volume_type_extra_specs
    query = sa.select(specs.c.key, specs.c.value).where(specs.c.volume_type_id == type_id, live(specs))
    return {row[0]: row[1] for row in db.execute(query)}


def volume_type(db: sa.Connection, name_or_id: str) -> VolumeType:
    # Compare in Python, because MySQL rejects a value that the column's character set cannot hold.
    rows = db.execute(sa.select(volume_types.c.id, volume_types.c.name).where(live(volume_types))).all()
    for column, fold in (("id", str.lower), ("name", str), ("name", str.lower)):
        for row in rows:
            if fold(getattr(row, column) or "") == fold(name_or_id):
                return {"id": row.id, "name": row.name, "extra_specs": extra_specs(db, row.id)}
    shown = plain(name_or_id)
    if is_uuid_like(name_or_id):
        raise cinder_error(
            "VolumeTypeNotFound", f"No volume type has the id {shown}.", 404, volume_type_id=shown
        )
    raise cinder_error(
        "VolumeTypeNotFoundByName", f"No volume type is named {shown}.", 404, volume_type_name=shown
    )

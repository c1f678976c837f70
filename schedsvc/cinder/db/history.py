"""Read every volume that Cinder's tables still have, including deleted and refused ones."""

from collections import defaultdict
from collections.abc import Iterator

import sqlalchemy as sa

from schedsvc.cinder.db.tables import volume_type_extra_specs, volume_types, volumes
from schedsvc.engine import fields
from schedsvc.snapshot.history import Ask, Row, as_cell, seconds
from schedsvc.snapshot.redaction import shareable
from schedsvc.store import paging


def _types(engine: sa.Engine) -> dict[str, tuple[str, str]]:
    """Return each type's name and extra specs. A deleted type has those that were deleted with it."""
    types = {row["id"]: row for row in paging.rows(engine, sa.select(volume_types))}
    specs: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for row in paging.rows(engine, sa.select(volume_type_extra_specs)):
        if (owner := types.get(row["volume_type_id"])) and row["deleted_at"] in (None, owner["deleted_at"]):
            specs[owner["id"]][row["key"]] = row["value"] or ""
    shared = {key: shareable("volume", {"extra_specs": specs[key]})["extra_specs"] for key in types}
    return {
        key: (row["name"] or "", as_cell(fields.mapping(shared[key], "extra_specs")) or "{}")
        for key, row in types.items()
    }


def read(engine: sa.Engine) -> Iterator[Row]:
    types = _types(engine)
    for row in paging.rows(engine, sa.select(volumes, sa.column("display_name"))):
        # The target of a migration is a second row of the same volume.
        if (row["migration_status"] or "").startswith("target:") or not row["created_at"]:
            continue
        name, specs = types.get(row["volume_type_id"], ("", ""))
        ask = Ask(
            size=row["size"] or 0,
            volume_type=name,
            availability_zone=row["availability_zone"] or "",
            project_id=row["project_id"] or "",
            extra_specs=specs,
        )
        start, host = seconds(row["created_at"]), row["cluster_name"] or row["host"] or ""
        end = seconds(
            (row["deleted_at"] or row["updated_at"] or row["created_at"]) if row["deleted"] else None
        )
        outcome = "placed" if host or row["status"] == "creating" else "refused"
        yield Row(start, max(start, end), ask, None, row["id"], row["display_name"] or "", host, outcome)

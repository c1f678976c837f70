"""Read every volume that is on a pool, for a snapshot."""

import sqlalchemy as sa

from schedsvc.cinder.db.tables import live, snapshots, volume_attachment, volume_types, volumes
from schedsvc.snapshot.residents import Volume


def _counts(db: sa.Connection, table: sa.Table) -> dict[str, int]:
    query = sa.select(table.c.volume_id, sa.func.count()).where(live(table)).group_by(table.c.volume_id)
    return {row[0]: row[1] for row in db.execute(query)}


def read(db: sa.Connection) -> dict[str, Volume]:
    snapshot_counts, attachment_counts = _counts(db, snapshots), _counts(db, volume_attachment)
    query = (
        sa.select(volumes, volume_types.c.name)
        .outerjoin(volume_types, volume_types.c.id == volumes.c.volume_type_id)
        .where(live(volumes), volumes.c.host.is_not(None))
        .order_by(volumes.c.id)
    )
    return {
        row.id: Volume(
            host=row.cluster_name or row.host,
            size=row.size,
            volume_type=row.name,
            project_id=row.project_id,
            availability_zone=row.availability_zone,
            status=row.status,
            migration_status=row.migration_status,
            replication_status=row.replication_status,
            group_id=row.group_id or row.consistencygroup_id or None,
            snapshots=snapshot_counts.get(row.id, 0),
            attachments=attachment_counts.get(row.id, 0),
        )
        for row in db.execute(query)
    }

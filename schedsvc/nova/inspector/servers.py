"""Read every server of a live Nova from the cell databases, for a snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

import sqlalchemy as sa

from schedsvc.compute.host import host_name
from schedsvc.compute.query import image_properties
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.db.tables import instance_system_metadata, instances, live
from schedsvc.snapshot.host_entries import Server

_PREFIX = "image_"
_SERVER, _STORED = instances.c, instance_system_metadata.c
_ON_A_HOST = sa.and_(live(instances), _SERVER.host.is_not(None))
# These identify a tenant's keys and commands, and are left out of a file that may be passed on.
_PRIVATE = ("img_signature", "os_command_line", "os_admin_user", "hw_ephemeral_encryption_secret_uuid")
_SERVERS = sa.select(_SERVER.uuid, _SERVER.host, _SERVER.node, _SERVER.instance_type_id).where(_ON_A_HOST)
_PROPERTIES = (
    sa.select(_SERVER.uuid, _STORED["key"], _STORED["value"])
    .join(instances, _SERVER.uuid == _STORED.instance_uuid)
    .where(_ON_A_HOST, live(instance_system_metadata))
    .where(
        _STORED["key"].in_(sorted(_PREFIX + n for n in image_properties.NAMES if not n.startswith(_PRIVATE)))
    )
)


def _valid_properties(stored: Mapping[str, str]) -> dict[str, object]:
    with suppress(InvalidRequest):
        return image_properties.read(stored)
    return {}


def _of_cell(db: sa.Connection) -> list[tuple[str, str, Server]]:
    stored: dict[str, dict[str, str]] = defaultdict(dict)
    for server, key, value in db.execute(_PROPERTIES):
        stored[server][key.removeprefix(_PREFIX)] = value
    return [
        (host_name(host, node or host), server, Server(flavor_id, _valid_properties(stored[server])))
        for server, host, node, flavor_id in db.execute(_SERVERS)
    ]


def by_node(cells: Iterable[Cell]) -> dict[str, dict[str, Server]]:
    """Return servers by `Host.name` and id. A failed cell raises CellUnavailable, so no host looks empty."""
    servers: dict[str, dict[str, Server]] = defaultdict(dict)
    reads = CellReads()
    by_cell = reads.ask(cells, lambda cell: cell.ask(_of_cell))
    reads.require_all()
    for rows in by_cell.values():
        for name, server_id, server in rows:
            servers[name][server_id] = server
    return dict(servers)

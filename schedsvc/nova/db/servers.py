"""Look up servers in Nova's API and cell databases."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import sqlalchemy as sa
from oslo_utils.strutils import bool_from_string
from oslo_utils.uuidutils import is_uuid_like

from schedsvc.compute import names
from schedsvc.compute.query.image_properties import OLDER_NAMES
from schedsvc.nova.db import reads
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.cells import Cell, Cells
from schedsvc.nova.db.tables import (
    instance_group_member,
    instance_groups,
    instance_mappings,
    instance_system_metadata,
    instances,
    live,
    migrations,
)
from schedsvc.store.batches import chunks

_SERVER, _MAPPING, _MOVE = instances.c, instance_mappings.c, migrations.c
_UUIDS: sa.BindParameter[list[str]] = sa.bindparam("uuids", expanding=True)
_MOVING = ("accepted", "queued", "preparing", "running", "pre-migrating", "migrating", "post-migrating")
_MAPPINGS = sa.select(_MAPPING.instance_uuid, _MAPPING.cell_id, _MAPPING.queued_for_delete).where(
    _MAPPING.instance_uuid.in_(_UUIDS)
)
_SERVER_COLUMNS = ("uuid", "host", "node", "vm_state", "task_state", "deleted", "hidden")
_ROWS = (
    sa.select(*(_SERVER[name] for name in _SERVER_COLUMNS), _MOVE.dest_node, _MOVE.migration_type)
    .select_from(
        instances.outerjoin(
            migrations,
            sa.and_(_MOVE.instance_uuid == _SERVER.uuid, _MOVE.status.in_(_MOVING), live(migrations)),
        )
    )
    .where(_SERVER.uuid.in_(_UUIDS))
    .order_by(_MOVE.id)
)
_MEMBERS = (
    sa.select(instance_group_member.c.instance_uuid)
    .join(instance_groups, instance_groups.c.id == instance_group_member.c.group_id)
    .where(instance_groups.c.uuid == sa.bindparam("group"))
)
_ON_A_HOST = sa.and_(live(instances), _SERVER.host.is_not(None))


@dataclass(slots=True)
class Server:
    mapped: bool = False
    """The API database has an instance mapping for the server."""
    exists: bool = False
    """A cell other than cell0 has a row for the server."""
    gone: bool = False
    """The server is deleted, or its build failed and Nova buried it in cell0."""
    buried: bool = False
    unsure: bool = False
    """A cell that may have the server did not respond, so the fields that come from a cell are unknown."""
    host: str | None = None
    node: str | None = None
    vm_state: str | None = None
    task_state: str | None = None
    moving_to: str | None = None
    """The destination node of the migration in progress, once Nova has recorded it."""
    move_type: str | None = None
    hosts: set[str] = field(default_factory=set)
    """The server's host in each cell that has it. There are two during a cross-cell move."""


def _rows(statement: sa.Executable, uuids: list[str], db: sa.Connection) -> list[sa.RowMapping]:
    return [row for chunk in chunks(uuids) for row in db.execute(statement, {"uuids": chunk}).mappings()]


def _from_cells(query: sa.Executable, cells: list[Cell], cell_reads: CellReads) -> Iterator[Sequence[Any]]:
    for rows in cell_reads.ask(cells, lambda cell: cell.ask(lambda db: db.execute(query).all())).values():
        yield from rows


def _has_value(key: str, stored: str | None, wanted: object) -> bool:
    if isinstance(wanted, bool):
        return bool_from_string(stored) == wanted
    return (names.canonical(key, stored or "") if key in names.PLATFORM_PROPERTIES else stored) == str(wanted)


class Servers:
    def __init__(self, api: sa.Engine, cells: Cells) -> None:
        self._api = api
        self._cells = cells

    def look_up(self, uuids: Collection[str], cell_reads: CellReads | None = None) -> dict[str, Server]:
        servers = {uuid: Server() for uuid in uuids if is_uuid_like(uuid)}
        if not servers:
            return servers
        cell_ids = {}
        for row in reads.read(self._api, partial(_rows, _MAPPINGS, list(servers))):
            cell_ids[row["instance_uuid"]] = row["cell_id"]
            server = servers.setdefault(row["instance_uuid"], Server())
            server.buried = row["cell_id"] is not None and row["cell_id"] == self._cells.cell0_id
            server.mapped, server.gone = True, server.buried or bool(row["queued_for_delete"])
        cells, wanted = self._cells.all(), list(servers)
        replies = (cell_reads or CellReads()).ask(cells, lambda cell: cell.ask(partial(_rows, _ROWS, wanted)))
        # Apply deleted rows first and hidden ones next, so that the row which the tenant sees wins.
        rows = [row for cell_rows in replies.values() for row in cell_rows]
        for row in sorted(rows, key=lambda row: (not row["deleted"], not row["hidden"])):
            server = servers.setdefault(row["uuid"], Server())
            server.exists, server.gone = not row["deleted"], bool(row["deleted"])
            if server.exists:
                server.host, server.node = row["host"], row["node"]
                server.vm_state, server.task_state = row["vm_state"], row["task_state"]
                server.moving_to, server.move_type = row["dest_node"], row["migration_type"]
                server.hosts |= {row["host"]} - {None}
        checked_cells = {None, self._cells.cell0_id, *(cell.id for cell in replies)}
        for uuid, server in servers.items():
            may_be_in_failed_cell = not (server.mapped or server.exists) and len(replies) < len(cells)
            server.unsure = may_be_in_failed_cell or cell_ids.get(uuid) not in checked_cells
        return servers

    def members(self, group: str) -> set[str]:
        """Return a server group's current members. A request spec may lack those added since it was built."""
        return reads.read(self._api, lambda db: set(db.scalars(_MEMBERS, {"group": group})))

    def residents(self) -> dict[str, dict[str, object]]:
        """Return the servers on each host of every cell. Raise CellUnavailable if any cell fails."""
        by_host = self.residents_of(self._cells.all(), cell_reads := CellReads())
        cell_reads.require_all()
        return by_host

    def residents_of(self, cells: list[Cell], cell_reads: CellReads) -> dict[str, dict[str, object]]:
        """Return each host's servers with their flavor ids. The caller must exclude failed cells' hosts."""
        query = sa.select(_SERVER.host, _SERVER.uuid, _SERVER.instance_type_id).where(_ON_A_HOST)
        by_host: dict[str, dict[str, object]] = defaultdict(dict)
        for host, server, flavor_id in _from_cells(query, cells, cell_reads):
            by_host[host][server] = flavor_id
        return dict(by_host)

    def shared_image_properties(
        self, properties: Mapping[str, object], cells: list[Cell], cell_reads: CellReads
    ) -> dict[str, Counter[str]]:
        """Count each host's servers with each property. The caller must exclude failed cells' hosts."""
        if not properties:
            return {}
        keys = {f"image_{name}": key for key in properties for name in (key, OLDER_NAMES.get(key, key))}
        stored = instance_system_metadata.c
        query = (
            sa.select(_SERVER.host, _SERVER.uuid, stored["key"], stored["value"])
            .join(instances, _SERVER.uuid == stored.instance_uuid)
            .where(_ON_A_HOST, live(instance_system_metadata), stored["key"].in_(keys))
        )
        rows = _from_cells(query, cells, cell_reads)
        matches = {
            (host, server, key)
            for host, server, name, value in rows
            if (key := keys.get(name)) and _has_value(key, value, properties[key])
        }
        by_host: dict[str, Counter[str]] = defaultdict(Counter)
        for host, _, key in matches:
            by_host[host][key] += 1
        return dict(by_host)

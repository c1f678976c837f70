"""What the databases say about particular servers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa
from oslo_utils.strutils import bool_from_string
from oslo_utils.uuidutils import is_uuid_like

from schedsvc.compute import names
from schedsvc.nova import reads
from schedsvc.nova.cells import Cells, ask_all
from schedsvc.nova.tables import (
    instance_group_member,
    instance_groups,
    instance_mappings,
    instance_system_metadata,
    instances,
    live,
    migrations,
)
from schedsvc.store.batches import chunks

T = TypeVar("T")

_SERVER, _MAPPING, _MOVE = instances.c, instance_mappings.c, migrations.c
_UUIDS: sa.BindParameter[Any] = sa.bindparam("uuids", expanding=True)
_MOVING = ("accepted", "queued", "preparing", "running", "pre-migrating", "migrating", "post-migrating")
_MAPPINGS = sa.select(_MAPPING.instance_uuid, _MAPPING.cell_id, _MAPPING.queued_for_delete).where(
    _MAPPING.instance_uuid.in_(_UUIDS)
)
_ROWS = (
    sa.select(
        *(_SERVER[name] for name in ("uuid", "host", "node", "vm_state", "task_state", "deleted", "hidden")),
        *(_MOVE.dest_node, _MOVE.migration_type),
    )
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

OLDER_PROPERTY_NAMES = {
    **{f"hw_{name}": name for name in ("architecture", "auto_disk_config", "ipxe_boot", "vm_mode")},
    **{
        f"img_{name}": name
        for name in ("owner_id", "cache_in_nova", "bittorrent", "bdm_v2", "root_device_name")
    },
    "hw_disk_type": "vmware_disktype",
    "img_version": "vmware_image_version",
    "os_distro": "vmware_ostype",
    "img_linked_clone": "vmware_linked_clone",
    "img_hv_type": "hypervisor_type",
    "img_hv_requested_version": "hypervisor_version_requires",
}


@dataclass(slots=True)
class Server:
    mapped: bool = False
    """The API knows it."""
    exists: bool = False
    """A cell other than cell0 has its row."""
    gone: bool = False
    """Deleted, or given up and buried in cell0."""
    buried: bool = False
    unsure: bool = False
    """It was not found, but a cell that may have it did not answer."""
    host: str | None = None
    node: str | None = None
    vm_state: str | None = None
    task_state: str | None = None
    moving_to: str | None = None
    """The node of the migration in progress, once that is settled."""
    move_type: str | None = None
    hosts: set[str] = field(default_factory=set)
    """Two during a move between cells."""


def _rows(statement: sa.Select[Any], uuids: list[str], db: sa.Connection) -> list[sa.RowMapping]:
    return [row for some in chunks(uuids) for row in db.execute(statement, {"uuids": some}).mappings()]


def _has_value(key: str, stored: str | None, wanted: object) -> bool:
    if isinstance(wanted, bool):
        return bool_from_string(stored) == wanted
    return (names.canonical(key, stored or "") if key in names.PLATFORM_PROPERTIES else stored) == str(wanted)


class Servers:
    def __init__(self, api: sa.Engine, cells: Cells) -> None:
        self._api = api
        self._cells = cells

    def look_up(self, uuids: Collection[str]) -> dict[str, Server]:
        found = {each: Server() for each in uuids if is_uuid_like(each)}
        if not found:
            return found
        homes = {}
        for row in reads.read(self._api, partial(_rows, _MAPPINGS, list(found))):
            homes[row["instance_uuid"]] = row["cell_id"]
            server = found.setdefault(row["instance_uuid"], Server())
            server.buried = row["cell_id"] is not None and row["cell_id"] == self._cells.cell0_id
            server.mapped, server.gone = True, server.buried or bool(row["queued_for_delete"])
        replies = ask_all(self._cells.all(), lambda cell: cell.ask(partial(_rows, _ROWS, list(found))))
        # Deleted rows first, and hidden ones next: the row that the tenant sees has the last word.
        rows = [row for each in replies.results.values() for row in each]
        for row in sorted(rows, key=lambda row: (not row["deleted"], not row["hidden"])):
            server = found.setdefault(row["uuid"], Server())
            server.exists, server.gone = not row["deleted"], bool(row["deleted"])
            if server.exists:
                server.host, server.node = row["host"], row["node"]
                server.vm_state, server.task_state = row["vm_state"], row["task_state"]
                server.moving_to, server.move_type = row["dest_node"], row["migration_type"]
                server.hosts |= {row["host"]} - {None}
        for cell in replies.failures:
            for each, server in found.items():
                server.unsure |= not server.exists and homes.get(each, cell.id) == cell.id
        return found

    def members(self, group: str) -> set[str]:
        """A request spec lists only the members that its conductor had heard of."""
        return reads.read(self._api, lambda db: set(db.scalars(_MEMBERS, {"group": group})))

    def _from_every_cell(self, work: Callable[[sa.Connection], list[T]]) -> Iterator[T]:
        for rows in ask_all(self._cells.all(), lambda cell: cell.ask(work)).results.values():
            yield from rows

    def residents(self) -> dict[str, dict[str, object]]:
        query = sa.select(_SERVER.host, _SERVER.uuid, _SERVER.instance_type_id).where(_ON_A_HOST)
        by_host: dict[str, dict[str, object]] = defaultdict(dict)
        for host, server, flavor_id in self._from_every_cell(lambda db: list(db.execute(query))):
            by_host[host][server] = flavor_id
        return dict(by_host)

    def shared_image_properties(self, properties: Mapping[str, Any]) -> dict[str, Counter[str]]:
        keys = {
            f"image_{name}": key for key in properties for name in (key, OLDER_PROPERTY_NAMES.get(key, key))
        }
        stored = instance_system_metadata.c
        query = (
            sa.select(_SERVER.host, _SERVER.uuid, stored["key"], stored["value"])
            .join(instances, _SERVER.uuid == stored.instance_uuid)
            .where(_ON_A_HOST, live(instance_system_metadata), stored["key"].in_(keys))
        )
        rows = self._from_every_cell(lambda db: list(db.execute(query))) if keys else ()
        matches = {
            (host, server, key)
            for host, server, name, value in rows
            if (key := keys.get(name)) and _has_value(key, value, properties[key])
        }
        by_host: dict[str, Counter[str]] = defaultdict(Counter)
        for host, _, key in matches:
            by_host[host][key] += 1
        return dict(by_host)

"""Read every server and server group of a live Nova, for a snapshot."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import sqlalchemy as sa

from schedsvc.compute.hardware_fields import PARSE_ERRORS
from schedsvc.compute.host import host_name
from schedsvc.compute.query import image_properties
from schedsvc.engine.text import describe
from schedsvc.nova.db import reads, tables
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.db.tables import instances, live
from schedsvc.nova.inspector.server_entries import ServerRows, to_server
from schedsvc.snapshot import residents
from schedsvc.snapshot.residents import Server, ServerGroup

_PAGE_SIZE = 500
IMAGE_PREFIX = "image_"
# These identify a tenant's keys and commands, and are left out of a file that may be passed on.
_PRIVATE = ("img_signature", "os_command_line", "os_admin_user", "hw_ephemeral_encryption_secret_uuid")
IMAGE_KEYS = sorted(IMAGE_PREFIX + name for name in image_properties.NAMES if not name.startswith(_PRIVATE))
_COLUMNS = "id uuid host node instance_type_id project_id vm_state task_state power_state locked hidden"


@dataclass
class Servers:
    by_host: defaultdict[str, dict[str, Server]] = field(default_factory=lambda: defaultdict(dict))
    """The servers, by `Host.name` and id."""
    unreadable: list[str] = field(default_factory=list)
    """The id of each server whose records could not be read, with the cause."""


def _of_servers(
    db: sa.Connection, table: sa.TableClause, ids: Iterable[str], *conditions: sa.ColumnElement[bool]
) -> Iterator[sa.RowMapping]:
    query = sa.select(table).where(table.c.instance_uuid.in_(list(ids)), *conditions)
    return iter(db.execute(query).mappings())


def _page(after: int, db: sa.Connection) -> list[ServerRows]:
    """Read the next servers by row id. Short queries keep the load on the cell's database low."""
    query = (
        sa.select(*(instances.c[name] for name in _COLUMNS.split()))
        .where(live(instances), instances.c.host.is_not(None), instances.c.id > after)
        .order_by(instances.c.id)
        .limit(_PAGE_SIZE)
    )
    page = {row["uuid"]: ServerRows(row) for row in db.execute(query).mappings()}
    stored, devices, shares = tables.instance_system_metadata, tables.pci_devices, tables.share_mapping
    for row in _of_servers(db, stored, page, live(stored), stored.c["key"].in_(IMAGE_KEYS)):
        page[row["instance_uuid"]].image_properties[row["key"].removeprefix(IMAGE_PREFIX)] = row["value"]
    for row in _of_servers(db, tables.instance_extra, page, live(tables.instance_extra)):
        page[row["instance_uuid"]].extra = row
    for row in _of_servers(db, tables.instance_info_caches, page, live(tables.instance_info_caches)):
        page[row["instance_uuid"]].network_info = row["network_info"]
    for row in _of_servers(db, devices, page, live(devices), devices.c.status == "allocated"):
        page[row["instance_uuid"]].devices.append(row)
    for row in _of_servers(db, shares, page) if sa.inspect(db).has_table(shares.name) else ():
        page[row["instance_uuid"]].has_shares = True
    return list(page.values())


def _pages(cell: Cell) -> Iterator[list[ServerRows]]:
    cell_reads, after = CellReads(), 0
    cell_reads.needed.add(cell.uuid)
    while True:
        read = partial(Cell.ask, work=partial(_page, after))
        replies = cell_reads.ask([cell], read)
        cell_reads.require_all()
        if not (page := replies[cell]):
            return
        yield page
        after = page[-1].instance["id"]


def _request_specs(ids: Sequence[str], db: sa.Connection) -> dict[str, str]:
    return {row["instance_uuid"]: row["spec"] for row in _of_servers(db, tables.request_specs, ids)}


def read(api: sa.Engine, cells: Iterable[Cell], flavors: Mapping[str, Mapping[str, object]]) -> Servers:
    """Read the servers of these cells. A cell that fails raises CellUnavailable, so no host looks empty."""
    servers = Servers()
    for page in (page for cell in cells for page in _pages(cell)):
        specs = reads.read(api, partial(_request_specs, [rows.instance["uuid"] for rows in page]))
        for rows in page:
            server_id, host = rows.instance["uuid"], rows.instance["host"]
            try:
                server = to_server(rows, specs.get(server_id), flavors)
            except PARSE_ERRORS as error:
                server = Server(rows.instance["instance_type_id"])
                servers.unreadable.append(f"{server_id} ({describe(error)})")
            servers.by_host[host_name(host, rows.instance["node"] or host)][server_id] = server
    return servers


def groups(on_hosts: set[str], db: sa.Connection) -> list[ServerGroup]:
    """Return the groups that have members among the servers `on_hosts`, with only those members."""
    group, policy, member = tables.instance_groups, tables.instance_group_policy, tables.instance_group_member
    members: defaultdict[int, list[str]] = defaultdict(list)
    for group_id, server_id in db.execute(sa.select(member.c.group_id, member.c.instance_uuid)):
        if server_id in on_hosts:
            members[group_id].append(server_id)
    query = sa.select(group.c.id, group.c.uuid, policy.c.policy, policy.c.rules).order_by(group.c.id)
    entries = (
        {"uuid": uuid, "policy": name, "rules": json.loads(rules or "{}"), "members": members[row_id]}
        for row_id, uuid, name, rules in db.execute(query.join(policy, policy.c.group_id == group.c.id))
        if row_id in members
    )
    return [residents.read(entry, ServerGroup, f"server group {entry['uuid']}") for entry in entries]

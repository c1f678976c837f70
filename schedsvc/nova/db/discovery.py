"""Map new compute hosts to their cells, as `nova-manage cell_v2 discover_hosts` does."""

import logging
from contextlib import suppress

import sqlalchemy as sa

from schedsvc.engine.text import plain
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.db.tables import compute_nodes, host_mappings, live
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

_NODE = compute_nodes.c
_IS_UNMAPPED = sa.and_(sa.func.coalesce(_NODE.mapped, 0) < 1, live(compute_nodes))
_UNMAPPED = sa.select(_NODE.host).distinct().where(_IS_UNMAPPED, _NODE.host.is_not(None))


def discover(clients: NovaClients, since: float) -> None:
    clients.cells.mappings.since(since).result()
    cells = clients.cells.all()
    unmapped = CellReads().ask(cells, lambda cell: cell.ask(lambda db: db.scalars(_UNMAPPED).all()))
    for cell, hosts in unmapped.items():
        for host in hosts:
            _map_host(clients.api, cell, host)


def _map_host(api: sa.Engine, cell: Cell, host: str) -> None:
    # A concurrent `nova-manage` may insert the same mapping first.
    with suppress(sa.exc.IntegrityError), api.begin() as db:
        if db.scalar(sa.select(host_mappings.c.id).where(host_mappings.c.host == host)) is None:
            db.execute(host_mappings.insert().values(host=host, cell_id=cell.id, created_at=utcnow()))
            LOG.info("Discovered host %s in cell %s", plain(host), cell.name)
    with cell.engine.begin() as db:
        db.execute(compute_nodes.update().where(_NODE.host == host, _IS_UNMAPPED).values(mapped=1))

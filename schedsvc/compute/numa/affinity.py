"""What the chosen cells must have between them: the server's networks and PCI devices."""

from collections.abc import Hashable, Iterator, Sequence

from schedsvc.compute.numa.cells import Cell, Networks
from schedsvc.compute.numa.search import Quota
from schedsvc.compute.pci.assignment import Locality
from schedsvc.compute.pci.pools import DevicePool
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.engine.contracts import Rejection


def network_quotas(cells: Sequence[Cell], wanted: Networks) -> Iterator[tuple[Quota, Rejection]]:
    """A network that the host ties to no cell can be reached from all of them."""
    supplies = {
        f"physnet {name}": [int(name in cell.networks.physnets) for cell in cells]
        for name in sorted(wanted.physnets)
    }
    if wanted.tunneled:
        supplies["tunnel"] = [int(cell.networks.tunneled) for cell in cells]
    for name, supply in supplies.items():
        if any(supply):
            yield Quota(1, supply), Rejection("network_on_another_cell", name)


def locality(cells: Sequence[Cell], chosen: Sequence[Cell]) -> Locality:
    sockets = {cell.socket for cell in chosen}
    known = all(cell.socket is not None for cell in cells)
    return Locality(
        frozenset(cell.id for cell in chosen),
        frozenset(cell.id for cell in cells if known and cell.socket in sockets),
    )


def device_quotas(
    cells: Sequence[Cell], pools: Sequence[DevicePool], requests: Sequence[DeviceRequest]
) -> Iterator[tuple[Quota, Rejection]]:
    """Meeting these is necessary but not enough, since requests compete for devices."""
    for request in requests:
        usable = [pool for pool in pools if request.describes(pool) and request.may_use(pool)]
        wanted = request.count
        if request.numa_policy == "legacy":
            wanted -= sum(pool.free for pool in usable if pool.cell is None)
        if wanted <= 0 or request.numa_policy == "preferred":
            continue
        by_socket = request.numa_policy == "socket"
        reach = [{cell.id, *(locality(cells, [cell]).same_socket if by_socket else ())} for cell in cells]
        supply = [sum(pool.free for pool in usable if pool.cell in near) for near in reach]
        yield Quota(wanted, supply), Rejection("pci_devices_on_another_cell", request.label)


def trait(
    cell: Cell, networks: Networks, pools: Sequence[DevicePool], requests: Sequence[DeviceRequest]
) -> Hashable:
    """Equal for cells that make no difference to the server's networks and devices."""
    if any(pool.cell == cell.id and request.describes(pool) for pool in pools for request in requests):
        return cell.id
    return (
        cell.networks.physnets & networks.physnets,
        cell.networks.tunneled and networks.tunneled,
        cell.socket if any(request.numa_policy == "socket" for request in requests) else None,
    )

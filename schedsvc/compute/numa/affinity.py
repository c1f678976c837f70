"""The constraints that keep a guest's cells close to its networks and PCI devices."""

from collections.abc import Hashable, Iterator, Sequence

from schedsvc.compute.numa.cells import HostCell, Networks
from schedsvc.compute.numa.search import Constraint
from schedsvc.compute.pci.assignment import Locality
from schedsvc.compute.pci.pools import DevicePool
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.engine.contracts import Rejection


def network_constraints(
    cells: Sequence[HostCell], networks: Networks
) -> Iterator[tuple[Constraint, Rejection]]:
    """Yield a constraint for each network that the host ties to cells. Other networks reach all cells."""
    by_network = {
        f"physnet {name}": [int(name in cell.networks.physnets) for cell in cells]
        for name in sorted(networks.physnets)
    }
    if networks.tunneled:
        by_network["tunnel"] = [int(cell.networks.tunneled) for cell in cells]
    for name, per_cell in by_network.items():
        if any(per_cell):
            yield Constraint(1, per_cell), Rejection("network_on_another_cell", name)


def locality_of(cells: Sequence[HostCell], chosen: Sequence[HostCell]) -> Locality:
    sockets = {cell.socket for cell in chosen}
    sockets_known = all(cell.socket is not None for cell in cells)
    return Locality(
        frozenset(cell.id for cell in chosen),
        frozenset(cell.id for cell in cells if sockets_known and cell.socket in sockets),
    )


def device_constraints(
    cells: Sequence[HostCell], pools: Sequence[DevicePool], requests: Sequence[DeviceRequest]
) -> Iterator[tuple[Constraint, Rejection]]:
    """Yield a constraint per request. Meeting them is not sufficient, as requests compete for devices."""
    for request in requests:
        usable = [pool for pool in pools if request.matches(pool) and request.may_use(pool)]
        wanted = request.count
        if request.numa_policy == "legacy":
            wanted -= sum(pool.free for pool in usable if pool.cell is None)
        if wanted <= 0 or request.numa_policy == "preferred":
            continue
        by_socket = request.numa_policy == "socket"
        nearby = [{cell.id, *(locality_of(cells, [cell]).same_socket if by_socket else ())} for cell in cells]
        per_cell = [sum(pool.free for pool in usable if pool.cell in ids) for ids in nearby]
        yield Constraint(wanted, per_cell), Rejection("pci_devices_on_another_cell", request.label)


def affinity_key(
    cell: HostCell, networks: Networks, pools: Sequence[DevicePool], requests: Sequence[DeviceRequest]
) -> Hashable:
    """Return a key that is equal for cells with the same access to the server's networks and devices."""
    if any(pool.cell == cell.id and request.matches(pool) for pool in pools for request in requests):
        return cell.id
    return (
        cell.networks.physnets & networks.physnets,
        cell.networks.tunneled and networks.tunneled,
        cell.socket if any(request.numa_policy == "socket" for request in requests) else None,
    )

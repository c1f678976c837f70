"""Assign devices from pools to PCI requests, in order and without backtracking, as the compute node does."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from schedsvc.compute.pci.pools import DevicePool
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.engine.contracts import Rejection


class Locality(NamedTuple):
    """The ids of the host cells that a guest occupies, and of all cells on the same sockets."""

    cells: frozenset[int]
    same_socket: frozenset[int]


def _free(pools: Sequence[DevicePool], indexes: Iterable[int]) -> int:
    return sum(pools[index].free for index in indexes)


def _apply_numa_policy(
    pools: Sequence[DevicePool], indexes: list[int], request: DeviceRequest, locality: Locality
) -> list[int]:
    """Return the pools on the guest's cells if they suffice, or else as far away as the policy allows."""
    local = [index for index in indexes if pools[index].cell in locality.cells]
    if request.numa_policy == "required" or _free(pools, local) >= request.count:
        return local
    if request.numa_policy == "socket":
        return [index for index in indexes if pools[index].cell in locality.same_socket]
    nearby = [index for index in indexes if pools[index].cell is None or pools[index].cell in locality.cells]
    if request.numa_policy == "legacy" or _free(pools, nearby) >= request.count:
        return nearby
    return list(dict.fromkeys([*nearby, *indexes]))


def _too_few(request: DeviceRequest, free: int) -> Rejection:
    return Rejection("not_enough_pci_devices", request.label, request.count, free)


def check_counts(pools: Sequence[DevicePool], requests: Iterable[DeviceRequest]) -> Rejection | None:
    """Reject the first request that the host could not satisfy even alone and without NUMA affinity."""
    for request in requests:
        free = sum(pool.free for pool in pools if request.matches(pool) and request.may_use(pool))
        if free < request.count:
            return _too_few(request, free)
    return None


def _assign_one(
    pools: Sequence[DevicePool], request: DeviceRequest, locality: Locality | None
) -> Sequence[DevicePool] | Rejection:
    indexes = [index for index, pool in enumerate(pools) if request.matches(pool)]
    if locality is not None:
        indexes = _apply_numa_policy(pools, indexes, request, locality)
    indexes = [index for index in indexes if request.may_use(pools[index])]
    if not indexes or _free(pools, indexes) < request.count:
        return _too_few(request, _free(pools, indexes))
    taken: dict[int, int] = {}
    if request.providers:
        providers = [pool.provider for pool in pools if pool.provider is not None]
        if len(set(providers)) < len(providers):
            return Rejection("pci_provider_split_across_pools")
        taken = {index: request.providers.count(pools[index].provider) for index in indexes}
    else:
        wanted = request.count
        for index in indexes:
            taken[index] = min(wanted, pools[index].free)
            if not (wanted := wanted - taken[index]):
                break
    return [
        pool._replace(free=pool.free - taken[index]) if index in taken else pool
        for index, pool in enumerate(pools)
        if taken.get(index) != pool.free
    ]


def assign(
    pools: Sequence[DevicePool], requests: Iterable[DeviceRequest], locality: Locality | None = None
) -> Sequence[DevicePool] | Rejection:
    """Return the pools that remain after the requests. Without `locality`, NUMA affinity is ignored."""
    for request in requests:
        remaining = _assign_one(pools, request, locality)
        if isinstance(remaining, Rejection):
            return remaining
        pools = remaining
    return pools

"""Serve PCI requests from pools: in order and without going back, as the compute node will."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from schedsvc.compute.pci.pools import DevicePool
from schedsvc.compute.pci.requests import DeviceRequest
from schedsvc.engine.contracts import Rejection


class Locality(NamedTuple):
    """The host cells that a guest occupies, and those that share a socket with them."""

    cells: frozenset[int]
    same_socket: frozenset[int]


def _free(pools: Sequence[DevicePool], places: Iterable[int]) -> int:
    return sum(pools[place].free for place in places)


def _within_reach(
    pools: Sequence[DevicePool], places: list[int], request: DeviceRequest, near: Locality
) -> list[int]:
    """The guest's own cells if they have enough; otherwise as far out as the policy allows."""
    local = [place for place in places if pools[place].cell in near.cells]
    if request.numa_policy == "required" or _free(pools, local) >= request.count:
        return local
    if request.numa_policy == "socket":
        return [place for place in places if pools[place].cell in near.same_socket]
    close = [place for place in places if pools[place].cell is None or pools[place].cell in near.cells]
    if request.numa_policy == "legacy" or _free(pools, close) >= request.count:
        return close
    return list(dict.fromkeys([*close, *places]))


def _too_few(request: DeviceRequest, found: int) -> Rejection:
    return Rejection("not_enough_pci_devices", request.label, request.count, found)


def shortage(pools: Sequence[DevicePool], requests: Iterable[DeviceRequest]) -> Rejection | None:
    """The first request that the host could not serve even alone and from any cell."""
    for request in requests:
        found = sum(pool.free for pool in pools if request.describes(pool) and request.may_use(pool))
        if found < request.count:
            return _too_few(request, found)
    return None


def _serve(
    pools: Sequence[DevicePool], request: DeviceRequest, near: Locality | None
) -> Sequence[DevicePool] | Rejection:
    places = [place for place, pool in enumerate(pools) if request.describes(pool)]
    if near is not None:
        places = _within_reach(pools, places, request, near)
    places = [place for place in places if request.may_use(pools[place])]
    if not places or _free(pools, places) < request.count:
        return _too_few(request, _free(pools, places))
    taken: dict[int, int] = {}
    if request.providers:
        providers = [pool.provider for pool in pools if pool.provider is not None]
        if len(set(providers)) < len(providers):
            return Rejection("pci_provider_split_across_pools")
        taken = {place: request.providers.count(pools[place].provider) for place in places}
    else:
        wanted = request.count
        for place in places:
            taken[place] = min(wanted, pools[place].free)
            if not (wanted := wanted - taken[place]):
                break
    return [
        pool._replace(free=pool.free - taken[place]) if place in taken else pool
        for place, pool in enumerate(pools)
        if taken.get(place) != pool.free
    ]


def assign(
    pools: Sequence[DevicePool], requests: Iterable[DeviceRequest], near: Locality | None = None
) -> Sequence[DevicePool] | Rejection:
    """The pools that are left afterwards. Without `near`, cells do not matter."""
    for request in requests:
        left = _serve(pools, request, near)
        if isinstance(left, Rejection):
            return left
        pools = left
    return pools

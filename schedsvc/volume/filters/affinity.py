"""Filters that place a volume near to, or away from, something that already exists."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import ClassVar

from oslo_utils.uuidutils import is_uuid_like

from schedsvc.engine.contracts import SKIP, Filter, InvalidRequest, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.text import quoted
from schedsvc.volume import names
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import MAX_HINTED_VOLUMES, Fact, VolumeRequest

_BACKEND: Callable[[Pool], str] = attrgetter("backend")


def _is_clustered(pool: Pool) -> float:
    return pool.service.cluster_name is not None


@dataclass(frozen=True, slots=True)
class _Neighbours:
    ids: list[str]
    hosts: set[str]
    clusters: set[str]

    def on(self, pool: Pool) -> bool:
        return pool.name in (self.clusters if _is_clustered(pool) else self.hosts)

    def on_each(self, pools: Hosts[Pool]) -> Mask:
        clustered: Mask = pools.column(_is_clustered) != 0
        return (pools.named(self.clusters) & clustered) | (pools.named(self.hosts) & ~clustered)


class _AffinityFilter(Filter[Pool, VolumeRequest]):
    needs = (Fact.HINTED_VOLUMES,)
    hint: ClassVar[str]

    def prepare(self, request: VolumeRequest) -> object:
        ids = request.hinted_ids(self.hint)
        if ids is None:
            wanted = f"up to {MAX_HINTED_VOLUMES} volume ids"
            return Rejection("bad_hint", self.hint, wanted, request.hints[self.hint])
        if not ids:
            return SKIP
        homes = [home for each in ids if (home := request.facts.hinted_volumes.get(each))]
        return _Neighbours(
            ids, {home.host for home in homes if home.host}, {c for home in homes if (c := home.cluster_name)}
        )


class SameBackendFilter(_AffinityFilter):
    """The pool holds at least one of the volumes in the hint `same_host`."""

    hint = "same_host"

    def check(self, pool: Pool, neighbours: _Neighbours) -> Rejection | None:
        return None if neighbours.on(pool) else Rejection("lacks_hinted_volume", self.hint, neighbours.ids)

    def screen(self, pools: Hosts[Pool], neighbours: _Neighbours) -> Mask:
        return ~neighbours.on_each(pools)


class DifferentBackendFilter(_AffinityFilter):
    """The pool holds none of the volumes in the hint `different_host`."""

    hint = "different_host"

    def check(self, pool: Pool, neighbours: _Neighbours) -> Rejection | None:
        return (
            Rejection("holds_hinted_volume", self.hint, found=neighbours.ids) if neighbours.on(pool) else None
        )

    def screen(self, pools: Hosts[Pool], neighbours: _Neighbours) -> Mask:
        return neighbours.on_each(pools)


class InstanceLocalityFilter(Filter[Pool, VolumeRequest]):
    """The pool is on the compute host of the server in the hint `local_to_instance`."""

    needs = (Fact.SERVER_HOST,)

    def prepare(self, request: VolumeRequest) -> object:
        server = request.hints.get("local_to_instance")
        if not server:
            return SKIP
        if not is_uuid_like(server):
            raise InvalidRequest(f"the hint local_to_instance is {quoted(server)}, not a server id")
        return request.facts.server_host or Rejection("server_has_no_host", server)

    def check(self, pool: Pool, server_host: str) -> Rejection | None:
        node = names.node_of(pool.backend)
        return None if node == server_host else Rejection("not_local", "local_to_instance", server_host, node)

    def screen(self, pools: Hosts[Pool], server_host: str) -> Mask:
        return pools.having(_BACKEND, lambda pool: names.node_of(pool.backend) != server_host)

"""Filters that place a volume with, or away from, an existing volume or server."""

from dataclasses import dataclass
from typing import ClassVar

from oslo_utils.uuidutils import is_uuid_like

from schedsvc.engine.contracts import SKIP, Filter, InvalidRequest, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.text import quoted
from schedsvc.volume import names
from schedsvc.volume.pool import BACKEND, Pool
from schedsvc.volume.request import MAX_HINTED_VOLUMES, Fact, VolumeRequest


def _is_clustered(pool: Pool) -> float:
    return pool.service.cluster_name is not None


@dataclass(frozen=True, slots=True)
class _HintedVolumes:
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
        volumes = [volume for volume_id in ids if (volume := request.facts.hinted_volumes.get(volume_id))]
        hosts = {volume.host for volume in volumes if volume.host}
        return _HintedVolumes(ids, hosts, {volume.cluster_name for volume in volumes if volume.cluster_name})


class SameBackendFilter(_AffinityFilter):
    """Passes pools that hold at least one of the volumes in the hint `same_host`."""

    hint = "same_host"

    def check(self, pool: Pool, hinted: _HintedVolumes) -> Rejection | None:
        return None if hinted.on(pool) else Rejection("lacks_hinted_volume", self.hint, hinted.ids)

    def screen(self, pools: Hosts[Pool], hinted: _HintedVolumes) -> Mask:
        return ~hinted.on_each(pools)


class DifferentBackendFilter(_AffinityFilter):
    """Passes pools that hold none of the volumes in the hint `different_host`."""

    hint = "different_host"

    def check(self, pool: Pool, hinted: _HintedVolumes) -> Rejection | None:
        return Rejection("holds_hinted_volume", self.hint, found=hinted.ids) if hinted.on(pool) else None

    def screen(self, pools: Hosts[Pool], hinted: _HintedVolumes) -> Mask:
        return hinted.on_each(pools)


class InstanceLocalityFilter(Filter[Pool, VolumeRequest]):
    """Passes pools on the compute host of the server in the hint `local_to_instance`."""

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
        return pools.having(BACKEND, lambda pool: names.node_of(pool.backend) != server_host)

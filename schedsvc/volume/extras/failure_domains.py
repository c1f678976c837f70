"""Spread related volumes over failure domains, such as racks, which a pool capability names."""

from collections import Counter
from collections.abc import Mapping
from typing import ClassVar

from schedsvc.engine.contracts import SKIP, Filter, Plugin, Rejection
from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.engine.options import FAILURE_DOMAIN_KEY, FAILURE_DOMAIN_MULTIPLIER, OWN_GROUP
from schedsvc.engine.text import counted
from schedsvc.volume import names
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import DOMAIN_HINT, MAX_HINTED_VOLUMES, Fact, VolumeRequest
from schedsvc.volume.weighers import ConfiguredWeigher

_Domain = tuple[str, str]
"""The name of a failure domain and "", or else "" and the name of a backend that is in none."""
_Peers = Mapping[_Domain, int]


class _DomainPlugin(Plugin[VolumeRequest]):
    option_group = OWN_GROUP
    needs = (Fact.HINTED_VOLUMES,)

    def _domain(self, pool: Pool) -> _Domain:
        value = pool.capabilities.get(self.settings[FAILURE_DOMAIN_KEY.dest])
        name = "" if value is None else str(value).strip()
        return (name, "") if name else ("", pool.backend)

    def _peers(self, request: VolumeRequest) -> _Peers:
        """Count the hinted volumes by domain. A volume in flight already has its pool."""
        peers: Counter[_Domain] = Counter()
        for volume_id in set(request.hinted_ids(DOMAIN_HINT) or ()):
            home = request.facts.hinted_volumes.get(volume_id)
            if name := home and (home.cluster_name or home.host):
                pool = request.facts.pool_named(name)
                peers[self._domain(pool) if pool else ("", names.backend_of(name))] += 1
        return peers

    def _count(self, pool: Pool, peers: _Peers) -> int:
        return sum(peers.get(domain, 0) for domain in {self._domain(pool), ("", pool.backend)})

    def _key(self, pool: Pool) -> tuple[_Domain, str]:
        return self._domain(pool), pool.backend


class FailureDomainFilter(_DomainPlugin, Filter[Pool, VolumeRequest]):
    """Passes pools whose domain holds none of the volumes in the hint `different_failure_domain`."""

    options: ClassVar = [FAILURE_DOMAIN_KEY]

    def prepare(self, request: VolumeRequest) -> object:
        if (ids := request.hinted_ids(DOMAIN_HINT)) is None:
            wanted = f"up to {MAX_HINTED_VOLUMES} volume ids"
            return Rejection("bad_hint", DOMAIN_HINT, wanted, request.hints[DOMAIN_HINT])
        return self._peers(request) if ids else SKIP

    def check(self, pool: Pool, peers: _Peers) -> Rejection | None:
        if not (domain := self._domain(pool)[0]):
            return Rejection("no_failure_domain", self.settings[FAILURE_DOMAIN_KEY.dest])
        if count := self._count(pool, peers):
            return Rejection("failure_domain_taken", domain, found=counted(count, "related volume"))
        return None

    def screen(self, pools: Hosts[Pool], peers: _Peers) -> Floats:
        return pools.per_value(
            self._key, lambda pool: self._count(pool, peers) > 0 if self._domain(pool)[0] else 2
        )


class FailureDomainWeigher(_DomainPlugin, ConfiguredWeigher):
    """Prefers the domains with the fewest hinted volumes. A backend in none is a domain of its own."""

    options: ClassVar = [FAILURE_DOMAIN_MULTIPLIER, FAILURE_DOMAIN_KEY]

    def prepare(self, request: VolumeRequest) -> object:
        return self._peers(request) or SKIP

    def weigh(self, pool: Pool, peers: _Peers) -> float:
        return -self._count(pool, peers)

    def weigh_all(self, pools: Hosts[Pool], peers: _Peers) -> Floats:
        return pools.per_value(self._key, lambda pool: self.weigh(pool, peers))

"""Select a pool for a new volume, a given backend, a retype or a group."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.filtering import Observer
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.policy import Decision, Policy, Ranking
from schedsvc.volume.pool import BACKEND, Pool
from schedsvc.volume.request import VolumeRequest

VolumePolicy = Policy[Pool, VolumeRequest]


def _on_backends(pools: Hosts[Pool], backends: Collection[str]) -> Mask:
    return pools.among(BACKEND, backends)


def within(pools: Hosts[Pool], target: str) -> Mask:
    return pools.named([target]) if "#" in target else _on_backends(pools, {target})


@dataclass(frozen=True, slots=True)
class PoolSelector:
    policy: VolumePolicy
    pools: Hosts[Pool]
    observer: Observer | None = None

    def rank(self, request: VolumeRequest, may_sample: bool = False) -> Ranking[Pool]:
        return self.policy.rank(self.pools, request, request.seed, self.observer, may_sample)

    def place(self, request: VolumeRequest, target: str | None = None) -> Decision[Pool]:
        """Select the best pool, restricted to the pool or backend `target` if that is given."""
        return self.choose(self.rank(request, may_sample=not target), request, target)

    def choose(self, ranking: Ranking[Pool], request: VolumeRequest, target: str | None) -> Decision[Pool]:
        if target:
            # Restrict after weighing, because scores are normalized over all the pools that passed.
            ranking.keep("Target", within(ranking.hosts, target), Rejection("not_the_target", wanted=target))
            if not ranking.hosts:
                return self._explain_rejected_target(target, request)
        if request.tried:
            untried = ~ranking.hosts.named(request.tried)
            if untried.any():
                ranking.keep("PreferUntried", untried, Rejection("already_tried"))
        return ranking.pick()

    def _explain_rejected_target(self, target: str, request: VolumeRequest) -> Decision[Pool]:
        """Filter only the target's pools, so that the record explains why those were rejected."""
        target_pools = self.pools.where(within(self.pools, target))
        return self.policy.rank(target_pools, request, request.seed).pick()

    def retype(self, request: VolumeRequest, may_move: bool) -> Decision[Pool]:
        """Keep the current pool if it suits the new type. Otherwise select another, if `may_move` is true."""
        ranking = self.rank(request)
        current = request.current_pool
        stay = not may_move or (current is not None and within(ranking.hosts, current).any())
        return self.choose(ranking, request, current if stay else None)

    def group(self, members: Sequence[VolumeRequest], whole: VolumeRequest) -> Decision[Pool]:
        """Select the best pool for the first type, on a backend that suits every type and the group."""
        ranking = self.rank(members[0])
        for request in (*members[1:], whole):
            other = self.rank(request)
            if ranking.hosts and not other.hosts:
                return other.pick()
            suitable = _on_backends(ranking.hosts, {pool.backend for pool in other.hosts})
            label = str(request.volume_type.get("name") or "the group type")
            ranking.keep("Group", suitable, Rejection("backend_unfit_for_type", label))
        return ranking.pick()

"""The ways of choosing a pool: anywhere, on a given backend, for a retype, for a group."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.filtering import Observer
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.policy import Decision, Policy, Ranking
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

VolumePolicy = Policy[Pool, VolumeRequest]

_BACKEND: Callable[[Pool], str] = attrgetter("backend")


def _on_backends(pools: Hosts[Pool], backends: Collection[str]) -> Mask:
    return pools.among(_BACKEND, backends)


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
        """The best pool; with `target`, the best of that pool or backend."""
        return self.choose(self.rank(request, may_sample=not target), request, target)

    def choose(self, ranking: Ranking[Pool], request: VolumeRequest, target: str | None) -> Decision[Pool]:
        if target:
            # After weighing, because the scale of every score depends on all the pools that passed.
            ranking.keep("Target", within(ranking.hosts, target), Rejection("not_the_target", wanted=target))
            if not ranking.hosts:
                return self._refusal_at(target, request)
        if request.tried:
            untried = ~ranking.hosts.named(request.tried)
            if untried.any():
                ranking.keep("PreferUntried", untried, Rejection("already_tried"))
        return ranking.pick()

    def _refusal_at(self, target: str, request: VolumeRequest) -> Decision[Pool]:
        """Only the target's own pools explain why it will not do."""
        own = self.pools.where(within(self.pools, target))
        return self.policy.rank(own, request, request.seed).pick()

    def retype(self, request: VolumeRequest, may_move: bool) -> Decision[Pool]:
        """Stay if the current pool suits the new type."""
        ranking = self.rank(request)
        home = request.current_pool
        stay = not may_move or (home is not None and within(ranking.hosts, home).any())
        return self.choose(ranking, request, home if stay else None)

    def group(self, members: Sequence[VolumeRequest], whole: VolumeRequest) -> Decision[Pool]:
        """The best pool for the first volume type, on a backend that suits every type and the group."""
        ranking = self.rank(members[0])
        for request in (*members[1:], whole):
            other = self.rank(request)
            if ranking.hosts and not other.hosts:
                return other.pick()
            suitable = _on_backends(ranking.hosts, {pool.backend for pool in other.hosts})
            label = str(request.volume_type.get("name") or "the group type")
            ranking.keep("Group", suitable, Rejection("backend_unfit_for_type", label))
        return ranking.pick()

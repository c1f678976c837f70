"""What Placement's answers still offer one request."""

from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np

from schedsvc.compute.host import Host
from schedsvc.compute.query.model import Query
from schedsvc.compute.request import Candidate, Offer
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.nova.placement.candidates import AllocationCandidates
from schedsvc.nova.placement.client import amounts

Source = tuple[Query, AllocationCandidates]
"""What the request wants, and the answer that serves it."""

# Computes set each inventory's `max_unit` to its total. Placement applied that only to the amounts asked.
_TOTALS: dict[str, Callable[[Host], float]] = {
    "VCPU": attrgetter("vcpus"),
    "MEMORY_MB": attrgetter("memory_mb"),
    "DISK_GB": attrgetter("local_gb"),
}


class PlacementOffer(Offer):
    def __init__(self, sources: Sequence[Source], barred: set[str], count_others: bool = True) -> None:
        """Without `count_others`, claims and refusals that came after the answers are overlooked.

        A second source is the fallback for dedicated CPUs, which asks for them as VCPU.
        """
        self._count_others = count_others
        self._sources = [
            (wanted, answer, barred | answer.shunned(wanted) if count_others else barred)
            for wanted, answer in sources
        ]
        self._taken: Counter[tuple[str, str]] = Counter()

    def is_fallback(self, wanted: Query) -> bool:
        return wanted is not self._sources[0][0]

    def _not_offered(self, wanted: Query, answer: AllocationCandidates) -> set[str]:
        """A host that has PCPU gives its dedicated CPUs only as that, even when they are all taken."""
        return answer.with_pcpu if self.is_fallback(wanted) else set()

    def _of(self, host: Host) -> list[tuple[Candidate, AllocationCandidates, set[str]]]:
        return [
            (candidate, answer, barred)
            for wanted, answer, barred in self._sources
            if host.uuid not in self._not_offered(wanted, answer)
            for candidate in answer.candidates(host, wanted)
        ]

    def candidates(self, host: Host) -> Sequence[Candidate]:
        return [candidate for candidate, _, _ in self._of(host)]

    def fitting(self, host: Host) -> Sequence[int]:
        return [
            index
            for index, (candidate, answer, barred) in enumerate(self._of(host))
            if barred.isdisjoint(candidate["allocations"])
            and all(
                answer.room(provider, name, self._count_others) >= self._taken[provider, name] + amount
                for provider, resources in amounts(candidate["allocations"]).items()
                for name, amount in resources.items()
            )
        ]

    def take(self, candidate: Candidate) -> None:
        for provider, resources in amounts(candidate["allocations"]).items():
            self._taken.update({(provider, name): amount for name, amount in resources.items()})

    def source_of(self, host: Host, candidate: Candidate) -> Source:
        return next((w, answer) for w, answer, _ in self._sources if candidate in answer.candidates(host, w))

    def _with_room(self, hosts: Hosts[Host], as_answered: bool) -> Mask:
        found = np.zeros(len(hosts), dtype=np.bool_)
        for wanted, answer, barred in self._sources:
            counting = self._count_others and not as_answered
            excluded = self._not_offered(wanted, answer)
            fits = answer.has_room(hosts, wanted, counting, excluded if as_answered else excluded | barred)
            for name, amount in wanted.amounts.items():
                if amount > answer.query.amounts[name]:
                    fits &= hosts.column(_TOTALS[name]) >= amount
            found |= fits
        return found

    def admit(self, funnel: Funnel[Host]) -> None:
        unoffered = Rejection("not_offered_by_placement")
        funnel.keep("Placement", self._with_room(funnel.hosts, as_answered=True), unoffered)
        if not (room := self._with_room(funnel.hosts, as_answered=False)).all():
            funnel.keep("Placement", room, Rejection("full_with_claims_in_flight"))

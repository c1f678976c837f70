"""Work out which of Placement's allocation candidates one request can still use."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from schedsvc.compute.host import Host
from schedsvc.compute.query.model import Query
from schedsvc.compute.request import Candidate, Offer
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.fleet import Floats, Hosts, Mask
from schedsvc.nova.placement.candidates import AllocationCandidates
from schedsvc.nova.placement.client import amounts

Source = tuple[Query, AllocationCandidates]
"""A query of the request, and the cached response that serves it."""


class PlacementOffer(Offer):
    def __init__(self, sources: Sequence[Source], avoid: set[str], count_others: bool = True) -> None:
        """Without `count_others`, ignore the claims and refusals that are newer than the responses.

        A second source is the fallback query for dedicated CPUs, which asks for them as VCPU.
        """
        self._count_others = count_others
        self._sources = [
            (
                wanted,
                response,
                avoid | response.summaries.refused_providers(wanted) if count_others else avoid,
            )
            for wanted, response in sources
        ]
        self._taken: Counter[tuple[str, str]] = Counter()

    def is_fallback(self, wanted: Query) -> bool:
        return wanted is not self._sources[0][0]

    def _not_offered(self, wanted: Query, response: AllocationCandidates) -> set[str]:
        """Return the hosts with PCPU for the fallback query: they never give dedicated CPUs as VCPU."""
        return response.summaries.with_pcpu if self.is_fallback(wanted) else set()

    def _of(self, host: Host) -> list[tuple[Candidate, AllocationCandidates, set[str]]]:
        return [
            (candidate, response, avoid)
            for wanted, response, avoid in self._sources
            if host.uuid not in self._not_offered(wanted, response)
            for candidate in response.candidates(host)
        ]

    def candidates(self, host: Host) -> Sequence[Candidate]:
        return [candidate for candidate, _, _ in self._of(host)]

    def fitting(self, host: Host) -> Sequence[int]:
        return [
            index
            for index, (candidate, response, avoid) in enumerate(self._of(host))
            if avoid.isdisjoint(candidate["allocations"])
            and all(
                response.summaries.room(provider, name, self._count_others)
                >= self._taken[provider, name] + amount
                for provider, resources in amounts(candidate["allocations"]).items()
                for name, amount in resources.items()
            )
        ]

    def take(self, candidate: Candidate) -> None:
        for provider, resources in amounts(candidate["allocations"]).items():
            self._taken.update({(provider, name): amount for name, amount in resources.items()})

    def supply(self, hosts: Hosts[Host], name: str) -> Floats:
        return np.asarray(
            np.maximum.reduce([response.summaries.supply(hosts, name) for _, response, _ in self._sources])
        )

    def source_of(self, host: Host, candidate: Candidate) -> Source:
        return next(
            (w, response) for w, response, _ in self._sources if candidate in response.candidates(host)
        )

    def _with_room(self, hosts: Hosts[Host], as_returned: bool) -> Mask:
        found = np.zeros(len(hosts), dtype=np.bool_)
        for wanted, response, avoid in self._sources:
            counting = self._count_others and not as_returned
            excluded = self._not_offered(wanted, response)
            found |= response.has_room(hosts, counting, excluded if as_returned else excluded | avoid)
        return found

    def admit(self, funnel: Funnel[Host]) -> None:
        unoffered = Rejection("not_offered_by_placement")
        funnel.keep("Placement", self._with_room(funnel.hosts, as_returned=True), unoffered)
        if not (room := self._with_room(funnel.hosts, as_returned=False)).all():
            funnel.keep("Placement", room, Rejection("full_with_claims_in_flight"))

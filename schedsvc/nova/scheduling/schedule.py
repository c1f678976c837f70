"""Choose hosts from the gathered facts and the work in flight. It reserves nothing, so dry runs use it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from schedsvc.compute.refusal import Refusal
from schedsvc.compute.request import ComputeRequest
from schedsvc.compute.selector import HostChoices, HostSelector
from schedsvc.engine.filtering import Observer
from schedsvc.engine.record import Miss
from schedsvc.nova.placement.offers import PlacementOffer
from schedsvc.nova.request import Call
from schedsvc.nova.reservations import progress
from schedsvc.nova.reservations.model import Reservation
from schedsvc.nova.scheduling.gather import GatheredFacts
from schedsvc.nova.scheduling.state import State
from schedsvc.nova.settings import Settings


@dataclass(frozen=True, slots=True)
class CallScheduler:
    state: State
    settings: Settings
    call: Call
    facts: GatheredFacts

    def related_in_flight(self) -> list[Reservation]:
        """Return the reservations of the group members and hinted servers that are still in flight."""
        request, reservations = self.facts.request, self.state.reservations
        related = reservations.of_servers(request.hinted_servers)
        if request.group is not None:
            related += reservations.of_group(request.group.uuid)
        own = set(self.call.servers)
        return [
            each
            for each in related
            if each.server not in own and progress.is_on_its_way(each, self.facts.servers.get(each.server))
        ]

    def _request(self) -> ComputeRequest:
        oldest_first = sorted(self.related_in_flight(), key=lambda each: each.claim.created_at)
        places = {each.server: (each.intent.host, each.intent.group) for each in oldest_first}
        return self.facts.request.expecting(places)

    def offer(self, avoid: set[str], count_others: bool = True) -> PlacementOffer | None:
        for _, response in self.facts.sources:
            self.state.reservations.track(response)
        return PlacementOffer(self.facts.sources, avoid, count_others) if self.facts.sources else None

    def select(
        self, offer: PlacementOffer | None, observer: Observer | None = None, servers: Sequence[str] = ()
    ) -> HostChoices:
        """Run the filters and weighers. `offer` cannot be used again afterwards."""
        self.state.apply_changes(self.facts.cells, self.facts.aggregates)
        self.state.host_cache.hardware_settings = self.settings.hardware
        request = self._request() if offer is None else replace(self._request(), offer=offer)
        alternates = self.settings.alternates if self.call.wants_alternates else 0
        selector = HostSelector(self.settings.policy, self.state.host_cache, observer)
        return selector.select(
            request, servers or self.call.servers, alternates, partial(self.facts.admit, offer)
        )

    def refusal(self, choices: HostChoices) -> Refusal:
        assert choices.refusal is not None
        # A cell that has never answered has no hosts to show in the funnel.
        unreachable = [
            Miss(f"cell {cell.name}", why)
            for cell in self.facts.cells
            if not cell.nodes
            and (why := self.facts.left_out.get(cell.uuid))
            and why.code == "cell_unreachable"
        ]
        record = replace(choices.refusal, absent=(*unreachable[:2], *choices.refusal.absent))
        progress_made = f"there is room for {len(choices.picks)} of {len(self.call.servers)}; then "
        return Refusal((progress_made if choices.picks else "") + record.cause(), record, choices=choices)

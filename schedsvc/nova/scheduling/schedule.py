"""Choose hosts from the gathered facts and the work in flight. It reserves nothing, so dry runs use it."""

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
class Placed:
    choices: HostChoices
    offer: PlacementOffer | None


@dataclass(frozen=True, slots=True)
class NoHost:
    refusal: Refusal
    doubtful: bool
    """Whether the only obstacle may be claims that are still pending or are counted twice."""
    awaits_rollback: bool = False
    """Whether some of those claims are abandoned. They end by themselves, but only after their lease."""


class CallScheduler:
    """Make and use it on the scheduling thread. It sees the hosts and the work in flight as they are then."""

    def __init__(
        self, state: State, settings: Settings, call: Call, facts: GatheredFacts, on_a_copy: bool = False
    ) -> None:
        """A long job must work `on_a_copy` of the hosts, because other calls change them while it pauses."""
        self.settings, self.call, self.facts = settings, call, facts
        state.apply_changes(facts.cells, facts.aggregates)
        state.host_cache.hardware_settings = settings.hardware
        self.host_cache = state.host_cache.copy() if on_a_copy else state.host_cache
        self._reservations = state.reservations
        self._related = self._related_in_flight()

    def _related_in_flight(self) -> list[Reservation]:
        """Return the reservations of the group members and hinted servers that are still in flight."""
        request, reservations = self.facts.request, self._reservations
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
        oldest_first = sorted(self._related, key=lambda each: each.claim.created_at)
        places = {each.server: (each.intent.host, each.intent.group) for each in oldest_first}
        return self.facts.request.expecting(places)

    def offer(self, avoid: set[str], count_others: bool = True) -> PlacementOffer | None:
        for _, response in self.facts.sources:
            self._reservations.track(response.summaries)
        return PlacementOffer(self.facts.sources, avoid, count_others) if self.facts.sources else None

    def decide(
        self, avoid: set[str], busy: set[str], observer: Observer | None, planned: HostChoices | None
    ) -> Placed | NoHost:
        """Never use the providers in `avoid`, and use those in `busy` only if no other has room."""
        if planned is not None:
            choices = self.select(offer := self.offer(avoid), observer, planned=planned)
            if choices.refusal is None:
                return Placed(choices, offer)
        choices = self.select(offer := self.offer(avoid | busy), observer)
        if choices.refusal is not None and busy:
            choices = self.select(offer := self.offer(avoid))
        if choices.refusal is None:
            return Placed(choices, offer)
        undecided = any(not each.granted for each in self._related)
        overlooking = self.offer(avoid, count_others=False)
        crowded_out = overlooking is not None and self.select(overlooking).refusal is None
        awaits_rollback = crowded_out and self._reservations.any_awaits_rollback()
        return NoHost(self.refusal(choices), undecided or crowded_out, awaits_rollback)

    def select(
        self,
        offer: PlacementOffer | None,
        observer: Observer | None = None,
        planned: HostChoices | None = None,
    ) -> HostChoices:
        """Run the filters and weighers. `offer` cannot be used again afterwards."""
        request = self._request() if offer is None else replace(self._request(), offer=offer)
        alternates = self.settings.alternates if self.call.wants_alternates else 0
        selector = HostSelector(self.settings.policy, self.host_cache, observer)
        admit = partial(self.facts.admit, offer)
        return selector.select(request, self.call.servers, alternates, admit, planned)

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

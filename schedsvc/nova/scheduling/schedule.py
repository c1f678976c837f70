"""Decide on a survey and on work in flight. It changes nothing, so a dry run is the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from schedsvc.compute.host import Host
from schedsvc.compute.refusal import Refusal
from schedsvc.compute.request import ComputeRequest
from schedsvc.compute.selector import HostChoices, HostSelector
from schedsvc.engine.filtering import Funnel, Observer
from schedsvc.engine.record import Miss
from schedsvc.nova.placement.offers import PlacementOffer
from schedsvc.nova.request import Call
from schedsvc.nova.reservations import progress
from schedsvc.nova.reservations.model import Reservation
from schedsvc.nova.scheduling.gather import GatheredFacts
from schedsvc.nova.scheduling.state import State
from schedsvc.nova.settings import Settings


@dataclass(frozen=True, slots=True)
class Chooser:
    state: State
    settings: Settings
    call: Call
    survey: GatheredFacts

    def relatives(self) -> list[Reservation]:
        """The group's members and the hinted servers that are in flight, as far as the survey shows."""
        request, reservations = self.survey.request, self.state.reservations
        related = reservations.of_servers(request.hinted_servers)
        if request.group is not None:
            related += reservations.of_group(request.group.uuid)
        own = set(self.call.servers)
        return [
            each
            for each in related
            if each.server not in own and progress.is_on_its_way(each, self.survey.servers.get(each.server))
        ]

    def _request(self) -> ComputeRequest:
        oldest_first = sorted(self.relatives(), key=lambda each: each.claim.created_at)
        places = {each.server: (each.intent.host, each.intent.group) for each in oldest_first}
        return self.survey.request.expecting(places)

    def offer(self, barred: set[str], count_others: bool = True) -> PlacementOffer | None:
        for _, answer in self.survey.sources:
            self.state.reservations.track(answer)
        return PlacementOffer(self.survey.sources, barred, count_others) if self.survey.sources else None

    def plan(
        self, offer: PlacementOffer | None, observer: Observer | None = None, servers: Sequence[str] = ()
    ) -> HostChoices:
        """`offer` is used up."""
        self.state.take_in(self.survey.cells, self.survey.aggregates)
        self.state.host_cache.hardware_settings = self.settings.hardware
        request = self._request() if offer is None else replace(self._request(), offer=offer)

        def admit(funnel: Funnel[Host]) -> None:
            self.survey.leave_out_cells(funnel)
            if offer is not None:
                offer.admit(funnel)

        alternates = self.settings.alternates if self.call.wants_alternates else 0
        planner = HostSelector(self.settings.policy, self.state.host_cache, observer)
        return planner.plan(request, servers or self.call.servers, alternates, admit)

    def refusal(self, plan: HostChoices) -> Refusal:
        assert plan.refusal is not None
        # A cell that has never answered has no hosts to show in the funnel.
        unheard = [
            Miss(f"cell {cell.name}", why)
            for cell in self.survey.cells
            if not cell.nodes
            and (why := self.survey.left_out.get(cell.uuid))
            and why.code == "cell_unreachable"
        ]
        record = replace(plan.refusal, absent=(*unheard[:2], *plan.refusal.absent))
        progress_made = f"there is room for {len(plan.picks)} of {len(self.call.servers)}; then "
        return Refusal((progress_made if plan.picks else "") + record.cause(), record, plan=plan)

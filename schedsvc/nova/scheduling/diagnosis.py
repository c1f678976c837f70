"""Find the cause of a refusal: first what Placement has against each host, then what the filters have."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from schedsvc.compute import causes
from schedsvc.compute.host import Host
from schedsvc.compute.host_cache import HostCache
from schedsvc.compute.query import demands
from schedsvc.compute.query.demands import STAGE, Demands, Tree
from schedsvc.compute.query.model import Query
from schedsvc.compute.refusal import NOT_OFFERED, Refusal
from schedsvc.compute.selector import HostChoices, Pick
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.diagnosis import Filters
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.reasons import obstacle_of
from schedsvc.engine.record import Record, summarise
from schedsvc.engine.requirements import Rejected
from schedsvc.engine.text import plain
from schedsvc.nova.placement.client import Placement, amounts
from schedsvc.nova.placement.inventories import ProviderTrees
from schedsvc.nova.placement.offers import PlacementOffer
from schedsvc.nova.scheduling.gather import GatheredFacts
from schedsvc.nova.scheduling.schedule import Chooser
from schedsvc.nova.settings import Settings
from schedsvc.service.shared_read import SharedRead

_UNEXPLAINED = Rejection(
    NOT_OFFERED, "it meets each demand alone, but not all at once, or it has changed since"
)
_NOT_READ = Rejection(NOT_OFFERED, "its inventory was not read")
_IN_FLIGHT = Rejection("full_with_claims_in_flight")
# Where a reading takes Placement longer than this, refusals share it for ten times as long.
_SLOW_READING_SECONDS = 1
_SHARED_FOR = 10


@dataclass(frozen=True, slots=True)
class Findings:
    """What stands against each host before any filter runs. All is by host name."""

    filters: Filters
    offered: set[str]
    not_offered: Mapping[str, Rejection]
    """The worst obstacle of each host that Placement left out."""

    def diagnosed(self, plan: HostChoices, settings: Settings, host_cache: HostCache) -> Record:
        """This runs the filters, so it belongs on their thread."""
        assert plan.refused is not None
        before = list(self.filters)
        if isinstance(offer := plan.refused.offer, PlacementOffer):
            offer.admit(funnel := Funnel(host_cache.fleet.hosts(), None))
            crowded_out = self.offered - {host.name for host in funnel.hosts}
            before.append((STAGE, Rejected(dict.fromkeys(crowded_out, _IN_FLIGHT))))
        return self.with_real_reasons(causes.diagnosed(plan, settings.policy, host_cache, before))

    def with_real_reasons(self, record: Record) -> Record:
        """The funnel knows only that Placement left a host out."""
        stages = tuple(
            replace(stage, reasons=summarise(self.not_offered))
            if self.not_offered and any(miss.rejection.code == NOT_OFFERED for miss in stage.reasons)
            else stage
            for stage in record.stages
        )
        nearest = tuple(miss for miss in record.nearest if miss.rejection.code != NOT_OFFERED)
        return replace(record, stages=stages, nearest=nearest)


def _less(tree: Tree | None, taken: Counter[tuple[str, str]]) -> Tree | None:
    if not (tree and taken):
        return tree
    return [
        replace(
            provider,
            resources={
                name: replace(supply, used=supply.used + taken[provider.uuid, name])
                for name, supply in provider.resources.items()
            },
        )
        for provider in tree
    ]


class Diagnostician:
    """For one thread at a time."""

    def __init__(self, client: Placement) -> None:
        self._trees = SharedRead("inventories", partial(ProviderTrees, client))

    def findings(
        self, survey: GatheredFacts, settings: Settings, since: float, picks: Sequence[Pick] = ()
    ) -> Findings:
        """This asks Placement. `picks` are the request's servers that found a host before the refused one."""
        hosts, left_out = [], {}
        for cell in survey.cells:
            for host in cell.nodes.hosts():
                hosts.append(replace(host, aggregates=survey.aggregates.by_host.get(host.host, ())))
                if cell.uuid in survey.left_out:
                    left_out[host.name] = survey.left_out[cell.uuid]
        offer = PlacementOffer(survey.sources, set())
        offered = {host.name for host in hosts if offer.candidates(host)}
        unmet = {}
        if survey.sources and (picks or len(offered) < len(hosts)):
            unmet = self._unmet(survey, settings, since, picks, hosts, offered)
        worst = {
            name: min(failed.values(), key=lambda why: obstacle_of(why.code))
            for name, failed in unmet.items()
            if name not in offered and name not in left_out
        }
        return Findings([("", Rejected(left_out)), *demands.as_filters(unmet)], offered, worst)

    def _unmet(
        self,
        survey: GatheredFacts,
        settings: Settings,
        since: float,
        picks: Sequence[Pick],
        hosts: Sequence[Host],
        offered: set[str],
    ) -> dict[str, demands.Unmet]:
        took = self._trees.took
        trees = self._trees.since(
            since - (_SHARED_FOR * took if took > _SLOW_READING_SECONDS else 0)
        ).result()
        asked = Demands(survey.sources[0][0], survey.aggregates.all, settings.default_zone, trees.members)
        taken: Counter[tuple[str, str]] = Counter()
        for pick in picks:
            for provider, resources in amounts(pick.chosen.candidate["allocations"]).items():
                taken.update({(provider, name): amount for name, amount in resources.items()})
        found = {}
        for host in hosts:
            if host.name in offered and not picks:
                continue
            failed = asked.unmet(host, _less(trees.of(host), taken))
            if not failed and host.name not in offered:
                read = trees.read_exactly(host)
                failed = asked.unmet(host, trees.of(host)) or {"offer": _UNEXPLAINED if read else _NOT_READ}
            found[host.name] = failed
        return found


def diagnosed(chooser: Chooser, refusal: Refusal, findings: Findings) -> Refusal:
    """On the deciding thread. Where Placement offered nothing, there has been no plan so far."""
    plan = refusal.plan or chooser.plan(chooser.offer(set()))
    record = findings.diagnosed(plan, chooser.settings, chooser.state.host_cache)
    return chooser.refusal(replace(plan, refusal=record))


def why_refused(client: Placement, query: Query) -> tuple[str, ...]:
    """Placement refuses a query that names a trait or a class that it has never heard of."""
    classes = {name for group in query.groups.values() for name in group.resources}
    hints = []
    for kind, asked, known in (
        ("trait", query.traits, client.traits()),
        ("class", classes, client.classes()),
    ):
        for name in sorted(asked - known):
            near = difflib.get_close_matches(name.upper(), known, n=1)
            hints.append(f"Placement has no {kind} {plain(name)}" + (f"; it has {near[0]}." if near else "."))
    return tuple(hints)

"""Find the cause of a refusal: first what Placement has against each host, then what the filters have."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from schedsvc.compute import causes
from schedsvc.compute.host import Host
from schedsvc.compute.host_cache import HostCache
from schedsvc.compute.query import demands
from schedsvc.compute.query.demands import STAGE, Demands, Provider, Supply, Tree
from schedsvc.compute.query.model import Query
from schedsvc.compute.refusal import NOT_OFFERED, Refusal
from schedsvc.compute.selector import HostChoices, ServerChoice
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.diagnosis import Filters
from schedsvc.engine.filtering import Funnel
from schedsvc.engine.reasons import obstacle_of
from schedsvc.engine.record import Record, summarise
from schedsvc.engine.requirements import Rejected
from schedsvc.engine.text import plain
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.placement.client import Placement, amounts
from schedsvc.nova.placement.inventories import ProviderTrees
from schedsvc.nova.placement.offers import PlacementOffer
from schedsvc.nova.placement.provider_cache import AllProviders
from schedsvc.nova.scheduling.gather import GatheredFacts
from schedsvc.nova.scheduling.schedule import CallScheduler
from schedsvc.nova.settings import Settings

_UNEXPLAINED = Rejection(
    NOT_OFFERED, "it meets each demand alone, but not all at once, or it has changed since"
)
_NOT_READ = Rejection(NOT_OFFERED, "its inventory was not read")
_IN_FLIGHT = Rejection("full_with_claims_in_flight")
# Where a reading takes Placement longer than this, refusals share it for ten times as long.
_SLOW_READING_SECONDS = 1
_SHARED_FOR = 10
_MOST_FINDINGS_KEPT = 4


@dataclass(frozen=True, slots=True)
class Findings:
    """The reasons against each host, by name, that apply before any filter runs."""

    filters: Filters
    offered: set[str]
    not_offered: Mapping[str, Rejection]
    """The worst obstacle of each host that Placement left out."""

    def diagnosed(self, choices: HostChoices, settings: Settings, host_cache: HostCache) -> Record:
        """Add the diagnosis to a refusal's record. This runs the filters, so use the scheduling thread."""
        assert choices.refused is not None
        before = list(self.filters)
        if isinstance(offer := choices.refused.offer, PlacementOffer):
            offer.admit(funnel := Funnel(host_cache.fleet.hosts(), None))
            crowded_out = self.offered - {host.name for host in funnel.hosts}
            before.append((STAGE, Rejected(dict.fromkeys(crowded_out, _IN_FLIGHT))))
        return self.with_real_reasons(causes.diagnosed(choices, settings.policy, host_cache, before))

    def with_real_reasons(self, record: Record) -> Record:
        """Replace each "not offered by Placement" with the reason why."""
        stages = tuple(
            replace(stage, reasons=summarise(self.not_offered))
            if self.not_offered and any(miss.rejection.code == NOT_OFFERED for miss in stage.reasons)
            else stage
            for stage in record.stages
        )
        nearest = tuple(miss for miss in record.nearest if miss.rejection.code != NOT_OFFERED)
        return replace(record, stages=stages, nearest=nearest)


def _with_usage(tree: Tree | None, taken: Counter[tuple[str, str]]) -> Tree | None:
    if not (tree and taken):
        return tree

    def resources(provider: Provider) -> dict[str, Supply]:
        supplies = provider.resources.items()
        return {name: each._replace(used=each.used + taken[provider.uuid, name]) for name, each in supplies}

    return [replace(provider, resources=resources(provider)) for provider in tree]


class Diagnoser:
    """Finds out why Placement left hosts out. Only one thread at a time may use it."""

    def __init__(self, clients: NovaClients) -> None:
        self._clients = clients
        self._trees: tuple[AllProviders, ProviderTrees] | None = None
        self._recent: dict[object, Findings] = {}
        """The findings on those trees, for queries that had no candidates."""

    def _trees_since(self, since: float) -> ProviderTrees:
        reading = self._clients.providers.latest
        max_age = _SHARED_FOR * reading.took if reading.took > _SLOW_READING_SECONDS else 0
        found = reading.since(since - max_age).result()
        if self._trees is None or self._trees[0] is not found:
            self._trees = found, ProviderTrees(self._clients.placement, found.roots, found.by_uuid)
            self._recent.clear()
        return self._trees[1]

    def findings(
        self, facts: GatheredFacts, settings: Settings, since: float, picks: Sequence[ServerChoice] = ()
    ) -> Findings:
        """Query Placement. `picks` are the request's servers that found a host before the refused one."""
        if not facts.sources or any(response.size for _, response in facts.sources):
            return self._find(facts, settings, since, picks)
        # Tenants and their tools try again at once, and Placement then has the same against each host.
        self._trees_since(since)
        key = str(facts.sources[0][0]), facts.aggregates.serial, tuple(facts.left_out), settings.default_zone
        if key not in self._recent:
            self._recent[key] = self._find(facts, settings, since, picks)
            if len(self._recent) > _MOST_FINDINGS_KEPT:
                del self._recent[next(iter(self._recent))]
        return self._recent[key]

    def _find(
        self, facts: GatheredFacts, settings: Settings, since: float, picks: Sequence[ServerChoice]
    ) -> Findings:
        hosts, left_out = [], {}
        names_aggregates = any(query.names_aggregates for query, _ in facts.sources)
        for cell in facts.cells:
            for host in cell.nodes.hosts():
                memberships = facts.aggregates.by_host.get(host.host) if names_aggregates else None
                hosts.append(replace(host, aggregates=memberships) if memberships else host)
                if cell.uuid in facts.left_out:
                    left_out[host.name] = facts.left_out[cell.uuid]
        offer = PlacementOffer(facts.sources, set())
        any_offered = any(response.size for _, response in facts.sources)
        offered = {host.name for host in hosts if any_offered and offer.candidates(host)}
        unmet = {}
        if facts.sources and (picks or len(offered) < len(hosts)):
            unmet = self._unmet(facts, settings, since, picks, hosts, offered)
        worst = {
            name: min(failed.values(), key=lambda why: obstacle_of(why.code))
            for name, failed in unmet.items()
            if name not in offered and name not in left_out
        }
        return Findings([("", Rejected(left_out)), *demands.as_filters(unmet)], offered, worst)

    def _unmet(
        self,
        facts: GatheredFacts,
        settings: Settings,
        since: float,
        picks: Sequence[ServerChoice],
        hosts: Sequence[Host],
        offered: set[str],
    ) -> dict[str, demands.Unmet]:
        trees = self._trees_since(since)
        wanted = Demands(facts.sources[0][0], facts.aggregates.all, settings.default_zone, trees.members)
        taken: Counter[tuple[str, str]] = Counter()
        for pick in picks:
            for provider, resources in amounts(pick.chosen.candidate["allocations"]).items():
                taken.update({(provider, name): amount for name, amount in resources.items()})
        found = {}
        for host in hosts:
            if host.name in offered and not picks:
                continue
            failed = wanted.unmet(host, _with_usage(trees.of(host), taken))
            if not failed and host.name not in offered:
                read = trees.read_exactly(host)
                failed = wanted.unmet(host, trees.of(host)) or {"offer": _UNEXPLAINED if read else _NOT_READ}
            found[host.name] = failed
        return found


def diagnosed(scheduler: CallScheduler, refusal: Refusal, findings: Findings) -> Refusal:
    """Add the diagnosis to a refusal, on the scheduling thread. Run the filters if they have not run."""
    choices = refusal.choices or scheduler.select(scheduler.offer(set()))
    record = findings.diagnosed(choices, scheduler.settings, scheduler.host_cache)
    return scheduler.refusal(replace(choices, refusal=record))


def why_refused(client: Placement, query: Query) -> tuple[str, ...]:
    """Return a hint for each trait or resource class in the query that Placement does not have."""
    classes = {name for group in query.groups.values() for name in group.resources}
    hints = []
    for kind, named, known in ("trait", query.traits, client.traits()), ("class", classes, client.classes()):
        for name in sorted(named - known):
            near = difflib.get_close_matches(name.upper(), known, n=1)
            hints.append(f"Placement has no {kind} {plain(name)}" + (f"; it has {near[0]}." if near else "."))
    return tuple(hints)

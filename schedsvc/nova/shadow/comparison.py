"""Compares our decision on one `select_destinations` call with nova-scheduler's, server by server."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import pairwise

from schedsvc.compute.host import Host
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.query.model import UNSUFFIXED
from schedsvc.compute.refusal import Refusal
from schedsvc.compute.request import Candidate, ComputeRequest
from schedsvc.compute.selector import HostChoices, HostOption, HostSelector
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.filtering import Observer
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.policy import Ranking
from schedsvc.engine.record import Record
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.placement.client import Refused, Unavailable
from schedsvc.nova.placement.offers import PlacementOffer, Source
from schedsvc.nova.placement.providers import list_filters
from schedsvc.nova.request import Call
from schedsvc.nova.scheduling.diagnosis import Diagnoser
from schedsvc.nova.scheduling.gather import GatheredFacts, Gatherer
from schedsvc.nova.settings import Settings
from schedsvc.nova.shadow.outcomes import Outcome
from schedsvc.shadow import verdicts
from schedsvc.shadow.history import HostHistory
from schedsvc.shadow.replay import HostVersion, Replay, ReplayResult, Variant
from schedsvc.shadow.verdicts import Assessment, Comparison, Verdict

Picks = Sequence[tuple[Host, Candidate]]

# Comparing one server replays all the earlier servers of its call, so the work is quadratic.
_MAX_SERVERS = 50
_CANDIDATE_LIMIT = Assessment(Verdict.DEPARTURE, "stock filters only Placement's first candidates")
_CLAIMED_FIRST = Assessment(Verdict.CHANGED_STATE, "stock's claim reached Placement before our query")
_CLOUD_CHANGED = Assessment(
    Verdict.CHANGED_STATE, "Placement or the related servers changed while stock was deciding"
)
_TOO_MANY = Assessment(Verdict.NOT_COMPARED, f"only a call's first {_MAX_SERVERS} servers are compared")


@dataclass(eq=False)
class TrackedRequest:
    """One call, the state of the cloud when it arrived, and stock's answer once that is known."""

    call: Call
    hosts_read_at: datetime
    since: datetime  # Stock read the hosts between this time and `answered_at`.
    answered_at: datetime
    gathered: GatheredFacts | Refusal | None = None
    in_flight_servers: set[str] = field(default_factory=set)
    """The servers of earlier calls that had not reached a host when this call arrived."""
    has_invalid_hosts: bool = False
    outcome: Outcome | None = None
    not_compared: Assessment | None = None  # Why the call cannot be compared.

    def comparison(
        self, server: str, assessment: Assessment, stock: str | None = None, record: Record | None = None
    ) -> Comparison:
        call, ours = self.call, record.chosen if record else None
        details = (call.operation, call.message.caller_text("request_id"), server, call.request.summary())
        return Comparison(self.hosts_read_at, *details, assessment, stock, ours, record)


@dataclass(frozen=True, slots=True)
class InFlight:
    host: Host
    usage: AssumedUsage
    group: str | None


class _OfferWithStockClaims(PlacementOffer):
    """Placement's allocation candidates, plus the allocations that stock is known to have made."""

    def __init__(self, sources: Sequence[Source], granted: Picks) -> None:
        super().__init__(sources, set(), count_others=False)
        self._granted = {host.name: candidate for host, candidate in granted}

    def candidates(self, host: Host) -> Sequence[Candidate]:
        return [self._granted[host.name]] if host.name in self._granted else super().candidates(host)

    def fitting(self, host: Host) -> Sequence[int]:
        return [0] if host.name in self._granted else super().fitting(host)

    def _with_room(self, hosts: Hosts[Host], as_returned: bool) -> Mask:
        return super()._with_room(hosts, as_returned) | hosts.named(self._granted)


@dataclass(frozen=True, slots=True, eq=False)
class _ReplaySelector(HostSelector):
    """Puts each earlier server on the host that stock chose, so that one difference does not cause more."""

    earlier: Mapping[str, str] = field(default_factory=dict)
    stock: str | None = None
    results: list[ReplayResult] = field(default_factory=list)

    def _choose(
        self, ranking: Ranking[Host], request: ComputeRequest, filled: set[str]
    ) -> tuple[HostOption | None, Record]:
        if (stock_host := ranking.hosts.named([self.earlier.get(request.server, "")])).any():
            ranking.keep("Stock", stock_host, Rejection("not_stocks_choice"))
        chosen, record = HostSelector._choose(self, ranking, request, filled)
        self.results.append(ReplayResult.of(self.policy, record, ranking.hosts, ranking.totals, self.stock))
        return chosen, record


@dataclass(frozen=True, slots=True)
class _Scope:
    """What one comparison covers: a server and those before it, or a whole call that stock refused."""

    tracked: TrackedRequest
    servers: Sequence[str]
    picks: Picks

    @property
    def stock(self) -> str | None:
        return self.picks[-1][0].name if self.picks else None


class Comparator:
    def __init__(self, clients: NovaClients, settings: Settings, history: HostHistory[Host]) -> None:
        self._clients, self._settings, self._history = clients, settings, history
        self._host_cache = HostCache(settings.hardware)
        self._replay = Replay(self._host_cache)
        self._diagnoser = Diagnoser(clients)

    def compare(self, tracked: TrackedRequest, in_flight: Mapping[str, InFlight]) -> Iterator[Comparison]:
        assert tracked.outcome is not None
        servers, picks = tracked.call.servers, tracked.outcome.picks
        if not picks:
            first = self._compare(_Scope(tracked, servers, ()), in_flight)
            yield from (replace(first, resource_id=server) for server in servers)
        for count in range(1, len(picks) + 1):
            if count > _MAX_SERVERS:
                yield tracked.comparison(servers[count - 1], _TOO_MANY)
            else:
                yield self._compare(_Scope(tracked, servers[:count], picks[:count]), in_flight)

    def _compare(self, scope: _Scope, in_flight: Mapping[str, InFlight]) -> Comparison:
        tracked = scope.tracked
        reported = self._history.at(tracked.hosts_read_at)
        ours = dict(reported)
        for server in in_flight.values():
            if (name := server.host.name) in ours:
                ours[name] = self._host_cache.with_usage(ours[name], server.usage)
        facts = tracked.gathered
        if isinstance(facts, GatheredFacts):
            places = {uuid: (server.host.host, server.group) for uuid, server in in_flight.items()}
            facts = replace(facts, request=facts.request.expecting(places))
        record, assessment = self._replay.assess(
            scope.stock,
            ours,
            partial(self._decide, scope, facts, ()),
            partial(self._versions, tracked, reported, ours),
            self._variants(scope),
            tracked.has_invalid_hosts,
        )
        if isinstance(facts, Refusal) and assessment.verdict is Verdict.UNKNOWN:
            assessment = replace(assessment, detail=str(facts))
        if isinstance(facts, GatheredFacts) and not record.chosen:
            self._replay.load_hosts(ours)
            with suppress(Unavailable, Refused):
                record = self._diagnosed(scope, facts) or record
        comparison = tracked.comparison(scope.servers[-1], assessment, scope.stock, record)
        if isinstance(facts, Refusal):
            return replace(comparison, cause=str(facts), code=facts.code)
        return comparison

    def _diagnosed(self, scope: _Scope, facts: GatheredFacts) -> Record | None:
        _, choices = self._select(scope, facts, (), None)
        if choices.refusal is None:
            return None
        arrived = scope.tracked.call.message.arrived
        findings = self._diagnoser.findings(facts, self._settings, arrived, choices.picks)
        return findings.diagnosed(choices, self._settings, self._host_cache)

    def _decide(
        self, scope: _Scope, facts: GatheredFacts | Refusal | None, granted: Picks, observer: Observer | None
    ) -> ReplayResult:
        if not isinstance(facts, GatheredFacts):
            return ReplayResult(Record(0, 0), matches_stock=scope.stock is None)
        return self._select(scope, facts, granted, observer)[0]

    def _select(
        self, scope: _Scope, facts: GatheredFacts, granted: Picks, observer: Observer | None
    ) -> tuple[ReplayResult, HostChoices]:
        offer = _OfferWithStockClaims(facts.sources, granted) if facts.sources else None
        earlier = {uuid: host.name for uuid, (host, _) in zip(scope.servers, scope.picks[:-1], strict=False)}
        selector = _ReplaySelector(self._settings.policy, self._host_cache, observer, earlier, scope.stock)
        # Stock may be so quick that the cell already shows these very servers.
        own_servers = () if scope.tracked.call.is_move else scope.tracked.call.servers
        request = _without_servers(facts.request, set(own_servers))
        request = request if offer is None else replace(request, offer=offer)
        choices = selector.select(request, scope.servers, 0, partial(facts.admit, offer))
        return selector.results[-1], choices

    def _versions(
        self, tracked: TrackedRequest, reported: Mapping[str, Host], ours: Mapping[str, Host]
    ) -> dict[str, list[HostVersion[Host]]]:
        """Return the versions of each host that stock may have read. Stock adds no in-flight usage."""
        assert tracked.outcome is not None
        chosen = {host.name for host, _ in tracked.outcome.picks}
        with_usage = (name for name, host in ours.items() if host is not reported[name])
        versions = {}
        for name in {*with_usage, *self._history.changed(tracked.since, tracked.answered_at)}:
            read = reported.get(name)
            states = self._history.between(name, tracked.since, tracked.answered_at)
            # Our last read may include the call's own servers, which stock cannot have seen.
            last_reads = ((new, old) for (_, old), (at, new) in pairwise(states) if at == tracked.answered_at)
            if name in chosen and any(_is_fuller(new, old) for new, old in last_reads):
                states.pop()
            others = [HostVersion(host, verdicts.HOST_CHANGED) for _, host in states if host is not read]
            explanation = None if read is ours.get(name) else verdicts.IN_FLIGHT
            versions[name] = [HostVersion(read, explanation), *others]
        return versions

    def _variants(self, scope: _Scope) -> Iterator[Variant]:
        tracked, facts = scope.tracked, scope.tracked.gathered
        if isinstance(facts, GatheredFacts):
            facts = replace(facts, request=_without_servers(facts.request, tracked.in_flight_servers))
            yield verdicts.IN_FLIGHT, partial(self._decide, scope, facts, ())
            granted = self._matching_picks(facts, scope.picks)
            yield _CLAIMED_FIRST, partial(self._decide, scope, facts, granted)
        with suppress(Refusal, Refused):
            later = Gatherer(self._clients, self._settings, tracked.call).gather(time.monotonic())
            granted = self._matching_picks(later, scope.picks)
            yield _CLOUD_CHANGED, partial(self._decide, scope, later, granted)
            limit, now = self._settings.least_limit, time.monotonic()
            if any(response.size > limit for _, response in later.sources):
                ask = partial(self._clients.candidates.get, since=now, max_age=0, limit=limit)
                sources = [(query, ask(query, req_id=None)) for query, _ in later.sources]
                yield _CANDIDATE_LIMIT, partial(self._decide, scope, replace(later, sources=sources), granted)

    def _matching_picks(self, facts: GatheredFacts, picks: Picks) -> Picks:
        """Keep the picks whose hosts have our traits and aggregates. Stock's claim proves only capacity."""
        queries = [list_filters(query)[0] for query, _ in facts.sources if UNSUFFIXED in query.groups]
        listing = self._clients.placement.providers
        return [pick for pick in picks if any(listing(f"uuid={pick[0].uuid}&{query}") for query in queries)]


def _is_fuller(host: Host | None, before: Host | None) -> bool:
    return bool(host and before and host.free_ram_mb < before.free_ram_mb)


def _without_servers(request: ComputeRequest, servers: set[str]) -> ComputeRequest:
    whereabouts = {uuid: hosts for uuid, hosts in request.facts.whereabouts.items() if uuid not in servers}
    return replace(request, facts=replace(request.facts, whereabouts=whereabouts))

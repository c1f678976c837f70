"""Hold our decision about one call against stock's, server by server."""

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
from schedsvc.compute.selector import HostChoices, HostSelector, Option
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.filtering import Funnel, Observer
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.policy import Ranking
from schedsvc.engine.record import Record
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.placement.client import Refused, Unavailable
from schedsvc.nova.placement.offers import PlacementOffer, Source
from schedsvc.nova.placement.providers import list_filters
from schedsvc.nova.request import Call
from schedsvc.nova.scheduling.diagnosis import Diagnostician
from schedsvc.nova.scheduling.gather import GatheredFacts, Gatherer
from schedsvc.nova.settings import Settings
from schedsvc.nova.shadow.outcomes import Outcome
from schedsvc.shadow import verdicts
from schedsvc.shadow.replay import Replay, Standing, Version, Way
from schedsvc.shadow.timeline import Timeline
from schedsvc.shadow.verdicts import Comparison, Finding, Verdict

Picks = Sequence[tuple[Host, Candidate]]

# Each server is decided after all the earlier ones, so the work grows with the square.
_MOST_SERVERS = 50
_LIMIT = Finding(Verdict.DEPARTURE, "stock filters only Placement's first candidates")
_CLAIMED = Finding(Verdict.CHANGED_STATE, "stock's claim reached Placement before our query")
_CLOUD = Finding(Verdict.CHANGED_STATE, "Placement or the related servers changed while stock was deciding")
_TOO_MANY = Finding(Verdict.NOT_COMPARED, f"only a call's first {_MOST_SERVERS} servers are compared")


@dataclass(eq=False)
class Watch:
    """One call, and what stood when it came."""

    call: Call
    asked: datetime
    """When we read the hosts."""
    since: datetime
    """Stock read them no earlier than this, and no later than `seen`."""
    seen: datetime
    survey: GatheredFacts | Refusal | None = None
    on_their_way: set[str] = field(default_factory=set)
    """The servers of earlier calls that had not reached a host."""
    odd_hosts: bool = False
    outcome: Outcome | None = None
    trouble: Finding | None = None

    def comparison(
        self, server: str, finding: Finding, stock: str | None = None, record: Record | None = None
    ) -> Comparison:
        call = self.call
        about = (call.operation, call.message.caller_text("request_id"), server, call.request.summary())
        return Comparison(self.asked, *about, finding, stock, record.chosen if record else None, record)


@dataclass(frozen=True, slots=True)
class InFlight:
    host: Host
    charge: AssumedUsage
    group: str | None


class _Offer(PlacementOffer):
    """Placement's answer, and on top of it whatever stock is known to have got."""

    def __init__(self, sources: Sequence[Source], granted: Picks) -> None:
        super().__init__(sources, set(), count_others=False)
        self._granted = {host.name: candidate for host, candidate in granted}

    def candidates(self, host: Host) -> Sequence[Candidate]:
        return [self._granted[host.name]] if host.name in self._granted else super().candidates(host)

    def fitting(self, host: Host) -> Sequence[int]:
        return [0] if host.name in self._granted else super().fitting(host)

    def _with_room(self, hosts: Hosts[Host], as_answered: bool) -> Mask:
        return super()._with_room(hosts, as_answered) | hosts.named(self._granted)


@dataclass(frozen=True, slots=True, eq=False)
class _Follower(HostSelector):
    """Puts each earlier server where stock did, so that one difference does not cause more."""

    earlier: Mapping[str, str] = field(default_factory=dict)
    stock: str | None = None
    standings: list[Standing] = field(default_factory=list)

    def _choose(self, ranking: Ranking[Host], request: ComputeRequest) -> tuple[Option | None, Record]:
        if (stocks := ranking.hosts.named([self.earlier.get(request.server, "")])).any():
            ranking.keep("Stock", stocks, Rejection("not_stocks_choice"))
        chosen, record = HostSelector._choose(self, ranking, request)
        self.standings.append(Standing.of(self.policy, record, ranking.hosts, ranking.totals, self.stock))
        return chosen, record


@dataclass(frozen=True, slots=True)
class _Case:
    """One server of a call, or the whole of one that stock refused."""

    watch: Watch
    servers: Sequence[str]
    picks: Picks

    @property
    def stock(self) -> str | None:
        return self.picks[-1][0].name if self.picks else None


class Judge:
    def __init__(self, cloud: NovaClients, settings: Settings, timeline: Timeline[Host]) -> None:
        self._cloud, self._settings, self._timeline = cloud, settings, timeline
        self._host_cache = HostCache(settings.hardware)
        self._replay = Replay(self._host_cache)
        self._diagnostician = Diagnostician(cloud.placement)

    def compare(self, watch: Watch, in_flight: Mapping[str, InFlight]) -> Iterator[Comparison]:
        assert watch.outcome is not None
        servers, picks = watch.call.servers, watch.outcome.picks
        if not picks:
            first = self._compare(_Case(watch, servers, ()), in_flight)
            yield from (replace(first, resource_id=server) for server in servers)
        for count in range(1, len(picks) + 1):
            if count > _MOST_SERVERS:
                yield watch.comparison(servers[count - 1], _TOO_MANY)
            else:
                yield self._compare(_Case(watch, servers[:count], picks[:count]), in_flight)

    def _compare(self, case: _Case, in_flight: Mapping[str, InFlight]) -> Comparison:
        watch = case.watch
        reported = self._timeline.at(watch.asked)
        ours = dict(reported)
        for each in in_flight.values():
            if each.host.name in ours:
                ours[each.host.name] = self._host_cache.charged(ours[each.host.name], each.charge)
        record, finding = self._replay.judge(
            case.stock,
            ours,
            partial(self._decide, case, _with_relatives(watch.survey, in_flight), ()),
            lambda: (self._versions(watch, reported, ours), self._ways(case)),
            watch.odd_hosts,
        )
        if isinstance(watch.survey, Refusal) and finding.verdict is Verdict.UNKNOWN:
            finding = replace(finding, detail=str(watch.survey))
        if (
            isinstance(survey := _with_relatives(watch.survey, in_flight), GatheredFacts)
            and not record.chosen
        ):
            self._replay.show_all(ours)
            with suppress(Unavailable, Refused):
                record = self._diagnosed(case, survey) or record
        comparison = watch.comparison(case.servers[-1], finding, case.stock, record)
        if isinstance(survey, Refusal):
            return replace(comparison, cause=str(survey), code=survey.code)
        return comparison

    def _diagnosed(self, case: _Case, survey: GatheredFacts) -> Record | None:
        _, plan = self._plan(case, survey, (), None)
        if plan.refusal is None:
            return None
        findings = self._diagnostician.findings(
            survey, self._settings, case.watch.call.message.arrived, plan.picks
        )
        return findings.diagnosed(plan, self._settings, self._host_cache)

    def _decide(
        self, case: _Case, survey: GatheredFacts | Refusal | None, granted: Picks, observer: Observer | None
    ) -> Standing:
        if not isinstance(survey, GatheredFacts):
            return Standing(Record(0, 0), fits_stock=case.stock is None)
        return self._plan(case, survey, granted, observer)[0]

    def _plan(
        self, case: _Case, survey: GatheredFacts, granted: Picks, observer: Observer | None
    ) -> tuple[Standing, HostChoices]:
        offer = _Offer(survey.sources, granted) if survey.sources else None

        def admit(funnel: Funnel[Host]) -> None:
            survey.leave_out_cells(funnel)
            if offer is not None:
                offer.admit(funnel)

        earlier = {
            server: host.name for server, (host, _) in zip(case.servers, case.picks[:-1], strict=False)
        }
        planner = _Follower(self._settings.policy, self._host_cache, observer, earlier, case.stock)
        # Stock may be so quick that the cell already shows these very servers.
        landed = () if case.watch.call.is_move else case.watch.call.servers
        request = _without(survey.request, set(landed))
        plan = planner.plan(
            request if offer is None else replace(request, offer=offer), case.servers, 0, admit
        )
        return planner.standings[-1], plan

    def _versions(
        self, watch: Watch, reported: Mapping[str, Host], ours: Mapping[str, Host]
    ) -> dict[str, list[Version[Host]]]:
        """Stock reads the cell afresh, and counts nothing on top."""
        assert watch.outcome is not None
        chosen = {host.name for host, _ in watch.outcome.picks}
        charged = (name for name, host in ours.items() if host is not reported[name])
        found = {}
        for name in {*charged, *self._timeline.changed(watch.since, watch.seen)}:
            read = reported.get(name)
            seen = self._timeline.between(name, watch.since, watch.seen)
            # The last reading may hold the call's own servers, which stock cannot have seen.
            if name in chosen and any(
                at == watch.seen and _is_fuller(b, a) for (_, a), (at, b) in pairwise(seen)
            ):
                seen.pop()
            others = [Version(host, verdicts.CHANGED) for _, host in seen if host is not read]
            found[name] = [Version(read, None if read is ours.get(name) else verdicts.IN_FLIGHT), *others]
        return found

    def _ways(self, case: _Case) -> Iterator[Way]:
        watch, survey = case.watch, case.watch.survey
        if isinstance(survey, GatheredFacts):
            survey = replace(survey, request=_without(survey.request, watch.on_their_way))
            yield verdicts.IN_FLIGHT, partial(self._decide, case, survey, ())
            yield _CLAIMED, partial(self._decide, case, survey, self._suiting(survey, case.picks))
        with suppress(Refusal, Refused):
            later = Gatherer(self._cloud, self._settings, watch.call).survey(time.monotonic())
            granted = self._suiting(later, case.picks)
            yield _CLOUD, partial(self._decide, case, later, granted)
            limit, now = self._settings.least_limit, time.monotonic()
            if any(answer.size > limit for _, answer in later.sources):
                ask = partial(self._cloud.answers.get, since=now, max_age=0, exact=True, limit=limit)
                sources = [(query, ask(query, request_id=None)) for query, _ in later.sources]
                yield _LIMIT, partial(self._decide, case, replace(later, sources=sources), granted)

    def _suiting(self, survey: GatheredFacts, picks: Picks) -> Picks:
        """Stock's claim proves that a host had room, but not that it has our traits and aggregates."""
        queries = [list_filters(query)[0] for query, _ in survey.sources if UNSUFFIXED in query.groups]
        listing = self._cloud.placement.providers
        return [pick for pick in picks if any(listing(f"uuid={pick[0].uuid}&{each}") for each in queries)]


def _is_fuller(host: Host | None, before: Host | None) -> bool:
    return bool(host and before and host.free_ram_mb < before.free_ram_mb)


def _without(request: ComputeRequest, servers: set[str]) -> ComputeRequest:
    whereabouts = {uuid: hosts for uuid, hosts in request.facts.whereabouts.items() if uuid not in servers}
    return replace(request, facts=replace(request.facts, whereabouts=whereabouts))


def _with_relatives(
    survey: GatheredFacts | Refusal | None, in_flight: Mapping[str, InFlight]
) -> GatheredFacts | Refusal | None:
    if not isinstance(survey, GatheredFacts):
        return survey
    places = {server: (each.host.host, each.group) for server, each in in_flight.items()}
    return replace(survey, request=survey.request.expecting(places))

"""Choose a host for each server of a request, and alternates for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from schedsvc.compute.host import CELL, NODE, Host
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.request import Candidate, ComputeRequest
from schedsvc.engine import checkpoints
from schedsvc.engine.contracts import Accept, Filter, Rejection
from schedsvc.engine.filtering import Funnel, Observer
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.policy import Policy, Ranking
from schedsvc.engine.record import Record

ComputePolicy = Policy[Host, ComputeRequest]

_FILLED_BY_REQUEST = Rejection("no_room_left", "after the request's earlier servers")


@dataclass(frozen=True, slots=True)
class HostOption:
    """A host, with the allocation candidate and the limits that the filters accepted it with."""

    host: Host
    candidate: Candidate
    limits: Mapping[str, object]


@dataclass(slots=True)
class ServerChoice:
    request: ComputeRequest
    """The request as the filters saw it for this server, with the earlier servers in its group."""
    chosen: HostOption
    record: Record
    alternates: list[HostOption] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class HostChoices:
    """The result for a whole request. With a `refusal`, nothing is placed and `picks` shows the progress."""

    picks: list[ServerChoice]
    passing: Hosts[Host]
    """The hosts that passed the filters for the first server."""
    refusal: Record | None = None
    refused: ComputeRequest | None = None
    """The request as the filters saw it for the server that was refused."""


@dataclass(slots=True)
class _Progress:
    """A request's servers that have a host so far."""

    request: ComputeRequest
    """The request with those servers in its group."""
    several: bool
    picks: list[ServerChoice] = field(default_factory=list)
    filled: set[str] = field(default_factory=set)
    """The hosts that are known to have no room for another of the request's servers."""


def _lower_host(host: Host) -> str:
    return host.host.lower()


def _lower_node(host: Host) -> str:
    return host.node.lower()


def host_restrictions(request: ComputeRequest, hosts: Hosts[Host]) -> Iterator[tuple[str, Mask, Rejection]]:
    """Yield (stage, allowed hosts, rejection for the others) for each field that names hosts."""
    destination = request.destination
    if destination.host or destination.node:
        # Nova looks both names up in MySQL, which ignores case and trailing spaces.
        named = np.ones(len(hosts), dtype=np.bool_)
        if destination.host:
            named &= hosts.among(_lower_host, [destination.host.rstrip().lower()])
        if destination.node:
            named &= hosts.among(_lower_node, [destination.node.rstrip().lower()])
        wanted = destination.host or destination.node
        yield "RequestedHost", named, Rejection("not_the_requested_host", wanted=wanted)
    if request.ignore_hosts:
        ignored = hosts.among(_lower_host, [name.lower() for name in request.ignore_hosts])
        yield "IgnoredHosts", ~ignored, Rejection("ignored_by_the_request")
    if request.force_hosts:
        forced = hosts.among(_lower_host, [name.lower() for name in request.force_hosts])
        yield "ForcedHost", forced, Rejection("not_the_forced_host", wanted=list(request.force_hosts))
    if request.force_nodes:
        forced = hosts.among(NODE, request.force_nodes)
        yield "ForcedNode", forced, Rejection("not_the_forced_node", wanted=list(request.force_nodes))


def _restrict_hosts(funnel: Funnel[Host], request: ComputeRequest) -> None:
    remaining = None
    for stage, allowed, rejection in host_restrictions(request, funnel.hosts):
        funnel.keep(stage, allowed if remaining is None else allowed[remaining], rejection)
        remaining = allowed if remaining is None else remaining & allowed


def applies(plugin: Filter[Host, ComputeRequest], request: ComputeRequest) -> bool:
    """Return whether a filter runs. As in Nova, a forced host skips all, and a rebuild skips some."""
    if (request.force_hosts or request.force_nodes) and not request.hints.get("_nova_check_type"):
        return False
    return plugin.on_rebuild or not request.is_rebuild


def _selection(request: ComputeRequest, host: Host) -> HostOption | None:
    if not (allowed := request.allowed_candidates(host)):
        return None
    terms = request.terms.get(host.name)
    return HostOption(host, request.candidates(host)[allowed[0]], terms.limits if terms else {})


def _with_member_on(request: ComputeRequest, host: Host) -> ComputeRequest:
    if (group := request.group) is None:
        return request
    whereabouts = dict(request.facts.whereabouts)
    whereabouts[request.server] = {*whereabouts.get(request.server, ()), host.host}
    return replace(
        request,
        group=replace(group, hosts=group.hosts | {host.host}, members=group.members | {request.server}),
        facts=replace(request.facts, whereabouts=whereabouts),
    )


def _has_same_facts(request: ComputeRequest, other: ComputeRequest) -> bool:
    return request.gathered is other.gathered and (request.group, request.facts) == (other.group, other.facts)


@dataclass(frozen=True, slots=True, eq=False)
class HostSelector:
    policy: ComputePolicy
    host_cache: HostCache
    observer: Observer | None = None

    def select(
        self,
        request: ComputeRequest,
        servers: Sequence[str],
        alternates: int = 0,
        admit: Callable[[Funnel[Host]], None] = lambda _: None,
        planned: HostChoices | None = None,
    ) -> HostChoices:
        """Choose hosts, leaving the cache unchanged. `admit` runs first, to remove hosts not offered.

        `planned` was chosen for these servers on older state. Those of its hosts that still pass are kept.
        """
        request = replace(request, terms={})
        funnel = Funnel(self.host_cache.fleet.hosts(), self.observer, request.terms)
        admit(funnel)
        _restrict_hosts(funnel, request)
        progress = _Progress(request, len(servers) > 1)
        try:
            if planned is not None:
                with checkpoints.calling(None):
                    if self._keep_planned(funnel.hosts, planned, progress):
                        return HostChoices(progress.picks, planned.passing)
            return self._place_the_rest(funnel, servers, alternates, progress)
        finally:
            for index, pick in enumerate(progress.picks):
                self.host_cache.forget(pick.chosen.host.name, (self, index))

    def _place_the_rest(
        self, funnel: Funnel[Host], servers: Sequence[str], alternates: int, progress: _Progress
    ) -> HostChoices:
        picks, seed = progress.picks, progress.request.seed
        placed = {pick.request.server for pick in picks}
        passing, ranking = None, None
        for index, server in enumerate(servers):
            if server in placed:
                continue
            request = progress.request = replace(progress.request, server=server, seed=seed + index)
            ranking = self._rank(funnel, request, first=passing is None)
            survivors = ranking.hosts
            passing = survivors if passing is None else passing
            chosen, record = self._choose(ranking, request, progress.filled)
            record = replace(record, absent=self.host_cache.absent())
            if chosen is None:
                return HostChoices(picks, passing, record, request)
            self._add(ServerChoice(request, chosen, record), progress)
            funnel = Funnel(survivors, self.observer, request.terms)
        if alternates and picks:
            if progress.several or ranking is None:
                ranking = self._rank(funnel, progress.request, first=passing is None)
            self._add_alternates(ranking, progress.request, picks, alternates)
        if placed:
            by_server = {pick.request.server: pick for pick in picks}
            picks = [by_server[server] for server in servers]
        return HostChoices(picks, funnel.hosts if passing is None else passing)

    def _add(self, pick: ServerChoice, progress: _Progress) -> None:
        host, candidate, request = pick.chosen.host, pick.chosen.candidate, progress.request
        progress.picks.append(pick)
        if progress.several:
            key = self, len(progress.picks) - 1
            self.host_cache.assume(host.name, key, AssumedUsage.of(request, candidate))
            request.offer.take(candidate)
            progress.request = _with_member_on(request, host)
            if not request.offer.fitting(host):
                progress.filled.add(host.name)

    def _keep_planned(self, admitted: Hosts[Host], planned: HostChoices, progress: _Progress) -> bool:
        """Add the planned hosts that still pass. Return whether all do, and their alternates too."""
        alternates = {option.host.name: option for pick in planned.picks for option in pick.alternates}
        # A host's first option has it as it was before the request's own servers.
        first = {pick.chosen.host.name: pick.chosen for pick in reversed(planned.picks)} | alternates
        offered = {host.name: host for host in admitted.where(admitted.named(first))}
        same_facts = _has_same_facts(progress.request, planned.picks[0].request)
        unchanged = {name for name, host in offered.items() if same_facts and host is first[name].host}
        seen: set[str] = set()

        def still_passing(option: HostOption) -> HostOption | None:
            request, name = progress.request, option.host.name
            if name not in offered or (host := self.host_cache.fleet.get(name)) is None:
                return None
            if option.candidate not in (candidates := request.candidates(host)):
                return None
            if (index := candidates.index(option.candidate)) not in request.offer.fitting(host):
                return None
            if name in unchanged:
                return option
            request = replace(request, terms={name: Accept(frozenset({index}))})
            funnel = Funnel(admitted.where(admitted.named([name])), None, request.terms)
            self._filter(funnel, request, first=name not in seen)
            return _selection(request, host) if funnel.hosts else None

        for pick in planned.picks:
            progress.request = replace(progress.request, server=pick.request.server, seed=pick.request.seed)
            if (chosen := still_passing(pick.chosen)) is not None:
                seen.add(chosen.host.name)
                self._add(ServerChoice(progress.request, chosen, pick.record), progress)
            elif progress.request.group is not None:
                # The later servers passed with this one in their group.
                unchanged.clear()
        progress.request = replace(progress.request, seed=planned.picks[0].request.seed)
        if len(progress.picks) < len(planned.picks):
            return False
        kept = {name: now for name, option in alternates.items() if (now := still_passing(option))}
        if len(kept) < len(alternates):
            return False
        for pick, as_planned in zip(progress.picks, planned.picks, strict=True):
            pick.alternates = [kept[option.host.name] for option in as_planned.alternates]
        return True

    def _filter(self, funnel: Funnel[Host], request: ComputeRequest, first: bool) -> None:
        self.policy.filter(
            funnel,
            request,
            lambda plugin: (first or not plugin.once_per_request) and applies(plugin, request),
        )

    def _rank(self, funnel: Funnel[Host], request: ComputeRequest, first: bool) -> Ranking[Host]:
        self._filter(funnel, request, first)
        return self.policy.weigh(funnel, request, request.seed)

    def _choose(
        self, ranking: Ranking[Host], request: ComputeRequest, filled: set[str]
    ) -> tuple[HostOption | None, Record]:
        """Pick the best host with capacity. As in Nova, hosts just filled still affect normalization."""
        decision = ranking.pick()
        if decision.host is not None and decision.host.name in filled:
            ranking.keep("Placement", ~ranking.hosts.named(filled), _FILLED_BY_REQUEST)
            decision = ranking.pick()
        if decision.host is not None and _selection(request, decision.host) is None:
            # A provider that hosts share can fill up too. That is rare, so only now is every host checked.
            available = {host.name for host in ranking.hosts if request.allowed_candidates(host)}
            ranking.keep("Placement", ranking.hosts.named(available), _FILLED_BY_REQUEST)
            decision = ranking.pick()
        return None if decision.host is None else _selection(request, decision.host), decision.record

    def _add_alternates(
        self, ranking: Ranking[Host], request: ComputeRequest, picks: list[ServerChoice], count: int
    ) -> None:
        unchosen = ~ranking.hosts.named(pick.chosen.host.name for pick in picks)

        def best_of(most: int, eligible: Mask) -> list[HostOption]:
            options = (_selection(request, host) for host in ranking.best(most, eligible))
            return list(islice(filter(None, options), count))

        by_cell: dict[str, list[HostOption]] = {}
        for pick in picks:
            if (cell := pick.chosen.host.cell) not in by_cell:
                eligible = unchosen & ranking.hosts.among(CELL, [cell])
                best = best_of(count, eligible)
                by_cell[cell] = best if len(best) == count else best_of(len(eligible), eligible)
            pick.alternates = by_cell[cell]

"""Choose a host for each server of a request, and alternates for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from schedsvc.compute.host import CELL, NODE, Host
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.request import Candidate, ComputeRequest
from schedsvc.engine.contracts import Filter, Rejection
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
    ) -> HostChoices:
        """Choose hosts, leaving the cache unchanged. `admit` runs first, to remove hosts not offered."""
        request = replace(request, terms={})
        funnel = Funnel(self.host_cache.fleet.hosts(), self.observer, request.terms)
        admit(funnel)
        _restrict_hosts(funnel, request)
        picks: list[ServerChoice] = []
        try:
            return self._place_all(funnel, request, servers, alternates, picks)
        finally:
            for name in {pick.chosen.host.name for pick in picks}:
                self.host_cache.forget(name, *((self, index) for index in range(len(picks))))

    def _place_all(
        self,
        funnel: Funnel[Host],
        request: ComputeRequest,
        servers: Sequence[str],
        alternates: int,
        picks: list[ServerChoice],
    ) -> HostChoices:
        passing, several = funnel.hosts, len(servers) > 1
        for index, server in enumerate(servers):
            request = replace(request, server=server, seed=request.seed + bool(index))
            ranking = self._rank(funnel, request, first=not index)
            survivors = ranking.hosts
            passing = passing if index else survivors
            chosen, record = self._choose(ranking, request)
            if chosen is None:
                return HostChoices(picks, passing, replace(record, absent=self.host_cache.absent()), request)
            picks.append(ServerChoice(request, chosen, replace(record, absent=self.host_cache.absent())))
            if several:
                self.host_cache.assume(
                    chosen.host.name, (self, index), AssumedUsage.of(request, chosen.candidate)
                )
                request.offer.take(chosen.candidate)
                request = _with_member_on(request, chosen.host)
                funnel = Funnel(survivors, self.observer, request.terms)
        if alternates and picks:
            ranking = self._rank(funnel, request, first=False) if several else ranking
            self._add_alternates(ranking, request, picks, alternates)
        return HostChoices(picks, passing)

    def _rank(self, funnel: Funnel[Host], request: ComputeRequest, first: bool) -> Ranking[Host]:
        self.policy.filter(
            funnel,
            request,
            lambda plugin: (first or not plugin.once_per_request) and applies(plugin, request),
        )
        return self.policy.weigh(funnel, request, request.seed)

    def _choose(self, ranking: Ranking[Host], request: ComputeRequest) -> tuple[HostOption | None, Record]:
        """Pick the best host with capacity. As in Nova, hosts just filled still affect normalization."""
        decision = ranking.pick()
        if decision.host is not None and _selection(request, decision.host) is None:
            # The other hosts are checked only here, because the best one nearly always has capacity.
            available = {host.name for host in ranking.hosts if request.allowed_candidates(host)}
            ranking.keep("Placement", ranking.hosts.named(available), _FILLED_BY_REQUEST)
            decision = ranking.pick()
        return None if decision.host is None else _selection(request, decision.host), decision.record

    def _add_alternates(
        self, ranking: Ranking[Host], request: ComputeRequest, picks: list[ServerChoice], count: int
    ) -> None:
        unchosen = ~ranking.hosts.named(pick.chosen.host.name for pick in picks)
        by_cell: dict[str, list[HostOption]] = {}
        for pick in picks:
            if (cell := pick.chosen.host.cell) not in by_cell:
                eligible = unchosen & ranking.hosts.among(CELL, [cell])
                best = [_selection(request, host) for host in ranking.best(count, eligible)]
                if None in best:
                    best = [_selection(request, host) for host in ranking.best(len(eligible), eligible)]
                by_cell[cell] = [item for item in best if item is not None][:count]
            pick.alternates = by_cell[cell]

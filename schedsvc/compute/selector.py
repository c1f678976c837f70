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

_FULL = Rejection("no_room_left", "after the request's earlier servers")


@dataclass(frozen=True, slots=True)
class Option:
    """A host, on the terms that the filters set."""

    host: Host
    candidate: Candidate
    limits: Mapping[str, object]


@dataclass(slots=True)
class Pick:
    request: ComputeRequest
    """As it stood for this server."""
    chosen: Option
    record: Record
    alternates: list[Option] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class HostChoices:
    """All or nothing: with a `refusal`, `picks` only shows how far the request got."""

    picks: list[Pick]
    passing: Hosts[Host]
    """For the first server."""
    refusal: Record | None = None
    refused: ComputeRequest | None = None
    """The request as it stood for the server that was refused."""


def _lower_host(host: Host) -> str:
    return host.host.lower()


def _lower_node(host: Host) -> str:
    return host.node.lower()


def named_by(request: ComputeRequest, hosts: Hosts[Host]) -> Iterator[tuple[str, Mask, Rejection]]:
    """For each way in which the request names hosts: the stage, the hosts allowed, and why not the rest."""
    wanted = request.destination
    if wanted.host or wanted.node:
        # Nova looks both names up in MySQL, which ignores case and trailing spaces.
        named = np.ones(len(hosts), dtype=np.bool_)
        if wanted.host:
            named &= hosts.among(_lower_host, [wanted.host.rstrip().lower()])
        if wanted.node:
            named &= hosts.among(_lower_node, [wanted.node.rstrip().lower()])
        yield "RequestedHost", named, Rejection("not_the_requested_host", wanted=wanted.host or wanted.node)
    if request.ignore_hosts:
        ignored = hosts.among(_lower_host, [name.lower() for name in request.ignore_hosts])
        yield "IgnoredHosts", ~ignored, Rejection("ignored_by_the_request")
    if request.force_hosts:
        forced = hosts.among(_lower_host, [name.lower() for name in request.force_hosts])
        yield "ForcedHost", forced, Rejection("not_the_forced_host", wanted=list(request.force_hosts))
    if request.force_nodes:
        forced = hosts.among(NODE, request.force_nodes)
        yield "ForcedNode", forced, Rejection("not_the_forced_node", wanted=list(request.force_nodes))


def _narrow(funnel: Funnel[Host], request: ComputeRequest) -> None:
    left = None
    for stage, allowed, why in named_by(request, funnel.hosts):
        funnel.keep(stage, allowed if left is None else allowed[left], why)
        left = allowed if left is None else left & allowed


def applies(plugin: Filter[Host, ComputeRequest], request: ComputeRequest) -> bool:
    """As in Nova, a forced host skips the filters, and a rebuild runs only some."""
    if (request.force_hosts or request.force_nodes) and not request.hints.get("_nova_check_type"):
        return False
    return plugin.on_rebuild or not request.is_rebuild


def _option(request: ComputeRequest, host: Host) -> Option | None:
    if not (allowed := request.allowed_candidates(host)):
        return None
    terms = request.terms.get(host.name)
    return Option(host, request.candidates(host)[allowed[0]], terms.limits if terms else {})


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

    def plan(
        self,
        request: ComputeRequest,
        servers: Sequence[str],
        alternates: int = 0,
        admit: Callable[[Funnel[Host]], None] = lambda _: None,
    ) -> HostChoices:
        """`admit` first removes the hosts that are not on offer. The census is left as it was found."""
        request = replace(request, terms={})
        funnel = Funnel(self.host_cache.fleet.hosts(), self.observer, request.terms)
        admit(funnel)
        _narrow(funnel, request)
        picks: list[Pick] = []
        try:
            return self._place_all(funnel, request, servers, alternates, picks)
        finally:
            for name in {pick.chosen.host.name for pick in picks}:
                self.host_cache.discharge(name, *((self, turn) for turn in range(len(picks))))

    def _place_all(
        self,
        funnel: Funnel[Host],
        request: ComputeRequest,
        servers: Sequence[str],
        alternates: int,
        picks: list[Pick],
    ) -> HostChoices:
        passing, several = funnel.hosts, len(servers) > 1
        for turn, server in enumerate(servers):
            request = replace(request, server=server, seed=request.seed + bool(turn))
            ranking = self._rank(funnel, request, first=not turn)
            survivors = ranking.hosts
            passing = passing if turn else survivors
            chosen, record = self._choose(ranking, request)
            if chosen is None:
                return HostChoices(picks, passing, replace(record, absent=self.host_cache.absent()), request)
            picks.append(Pick(request, chosen, replace(record, absent=self.host_cache.absent())))
            if several:
                self.host_cache.charge(
                    chosen.host.name, (self, turn), AssumedUsage.of(request, chosen.candidate)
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

    def _choose(self, ranking: Ranking[Host], request: ComputeRequest) -> tuple[Option | None, Record]:
        """A host that this request has filled still sets the scale, as it does in Nova."""
        decision = ranking.pick()
        if decision.host is not None and _option(request, decision.host) is None:
            # Every host is asked only now, because nearly always the best one has room.
            room = {host.name for host in ranking.hosts if request.allowed_candidates(host)}
            ranking.keep("Placement", ranking.hosts.named(room), _FULL)
            decision = ranking.pick()
        return None if decision.host is None else _option(request, decision.host), decision.record

    def _add_alternates(
        self, ranking: Ranking[Host], request: ComputeRequest, picks: list[Pick], count: int
    ) -> None:
        unchosen = ~ranking.hosts.named(pick.chosen.host.name for pick in picks)
        by_cell: dict[str, list[Option]] = {}
        for pick in picks:
            if (cell := pick.chosen.host.cell) not in by_cell:
                eligible = unchosen & ranking.hosts.among(CELL, [cell])
                options = [_option(request, host) for host in ranking.best(count, eligible)]
                if None in options:
                    options = [_option(request, host) for host in ranking.best(len(eligible), eligible)]
                by_cell[cell] = [option for option in options if option is not None][:count]
            pick.alternates = by_cell[cell]

"""Decide an order on this service's own hosts. The state is left as it was found."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from schedsvc.compute import causes as compute_causes
from schedsvc.compute.request import ComputeRequest
from schedsvc.compute.selector import HostChoices, HostSelector, Pick
from schedsvc.engine.diagnosis import diagnose
from schedsvc.engine.filtering import Observer
from schedsvc.engine.policy import Decision, Policy
from schedsvc.engine.record import Record
from schedsvc.standalone import reports
from schedsvc.standalone.compute_hosts import AMOUNTS
from schedsvc.standalone.drivers.baremetal import BareMetalScheduler, is_bare_metal
from schedsvc.standalone.drivers.vsa import footprint
from schedsvc.standalone.model import USED_BY_BACKEND, AnyRequest, SetRequest, forced_host, used_gb
from schedsvc.standalone.request import Order
from schedsvc.standalone.request_filters import ForcedHostFilter, UntriedFilter
from schedsvc.standalone.state import GIGABYTES, NETWORKS, State
from schedsvc.volume import causes as volume_causes
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import Fact, Facts, Home


@dataclass(frozen=True, slots=True)
class Destination:
    host: str
    """Whose queue gets the cast."""
    backend: str
    """Whose reports settle the claim."""
    target: str
    """The pool or node that the claim counts against."""
    amounts: Mapping[str, int]
    terms: Mapping[str, Any] = field(default_factory=dict)
    """More arguments for the cast."""
    detail: Mapping[str, Any] | None = None


@dataclass(slots=True)
class Choice:
    """With a `refusal`, `destinations` only shows how far the order got."""

    first: AnyRequest
    """The first item's request, with its facts."""
    destinations: list[Destination] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    refusal: Record | None = None
    refused: AnyRequest | HostChoices | None = None
    """What `diagnosed` needs: the request that was refused, or for servers the plan."""


def choose(state: State, order: Order, observer: Observer | None = None) -> Choice:
    chooser = {"volume": _volumes, "compute": _servers, "network": _network}[order.topic]
    choice = chooser(state, order, observer)
    absent = state.absent(order.topic)
    choice.records = [replace(record, absent=absent) for record in choice.records]
    choice.refusal = choice.refusal and replace(choice.refusal, absent=absent)
    return choice


def diagnosed(state: State, choice: Choice) -> Record:
    """The refusal with its diagnosis. That is another pass over the hosts, so it is for a final one."""
    record, refused = choice.refusal, choice.refused
    assert record is not None
    if isinstance(refused, HostChoices):
        policy = _policy(state, "compute", choice.first)
        return compute_causes.diagnosed(replace(refused, refusal=record), policy, state.compute.host_cache)
    if isinstance(refused, SetRequest):
        with _claiming(state) as claim:
            for where in choice.destinations:
                claim(where)
            return volume_causes.diagnosed(
                record, _policy(state, "volume", refused), state.pool_cache, refused
            )
    filters = _policy(state, "network", choice.first).filters
    return replace(
        record, diagnosis=diagnose(record, [state.fleet("network").hosts()], filters, refused, "host")
    )


def _policy(state: State, topic: str, request: AnyRequest) -> Policy[Any, Any]:
    """Whatever the driver, a forced host is the only one, and a host that handed the request back is out."""
    policy = state.settings.policies[topic]
    # The planner narrows a compute request itself.
    forced = topic != "compute" and forced_host(request)
    first: list[Any] = [("ForcedHost", ForcedHostFilter({}))] if forced else []
    first += [("Untried", UntriedFilter({}))] if request.tried else []
    return replace(policy, filters=[*first, *policy.filters]) if first else policy


def _decide(state: State, topic: str, request: AnyRequest, observer: Observer | None) -> Decision[Any]:
    hosts = state.fleet(topic).hosts()
    return _policy(state, topic, request).rank(hosts, request, request.seed, observer, may_sample=True).pick()


def _network(state: State, order: Order, observer: Observer | None) -> Choice:
    request = order.items[0].request
    decision = _decide(state, "network", request, observer)
    if decision.host is None:
        return Choice(request, refusal=decision.record, refused=request)
    name = decision.host.name
    return Choice(request, [Destination(name, name, name, {NETWORKS: 1})], [decision.record])


def _servers(state: State, order: Order, observer: Observer | None) -> Choice:
    request = order.items[0].request
    assert isinstance(request, ComputeRequest)
    policy = _policy(state, "compute", request)
    request = state.compute.informed(request, policy.needs)
    plan = HostSelector(policy, state.compute.host_cache, observer).plan(request, order.ids)
    all_whole = isinstance(state.settings.drivers["compute"], BareMetalScheduler)
    destinations = [_node(pick, all_whole) for pick in plan.picks]
    return Choice(request, destinations, [pick.record for pick in plan.picks], plan.refusal, plan)


def _node(pick: Pick, all_whole: bool) -> Destination:
    host, flavor, group = pick.chosen.host, pick.request.flavor, pick.request.group
    amounts = flavor.vcpus, flavor.memory_mb, flavor.root_gb + flavor.ephemeral_gb
    if all_whole or is_bare_metal(host):
        amounts = host.vcpus - host.vcpus_used, host.free_ram_mb, host.free_disk_mb // 1024
    detail = {"host": host.host, "flavor": flavor.id, "group": group.uuid if group else None}
    return Destination(
        host.host, host.name, host.name, dict(zip(AMOUNTS, amounts, strict=True)), {"node": host.node}, detail
    )


@contextmanager
def _claiming(state: State) -> Iterator[Callable[[Destination], None]]:
    """Count a set's earlier volumes against their pools for a while."""
    claimed_before: dict[str, int] = {}

    def claim(where: Destination) -> None:
        if (pool := state.pool_cache.fleet.get(where.target)) is not None:
            claimed_before.setdefault(pool.name, int(pool.claimed_gb))
            state.pool_cache.set_claimed(pool.name, int(pool.claimed_gb) + where.amounts[GIGABYTES])

    try:
        yield claim
    finally:
        for name, gigabytes in claimed_before.items():
            state.pool_cache.set_claimed(name, gigabytes)


def _volumes(state: State, order: Order, observer: Observer | None) -> Choice:
    choice, homes = Choice(order.items[0].request), dict[str, str]()
    with _claiming(state) as claim:
        for item in order.items:
            assert isinstance(item.request, SetRequest)
            used = item.request.set_backends | {each.backend for each in choice.destinations}
            request = _informed(state, replace(item.request, set_backends=used), homes)
            choice.first = choice.first if homes else request
            decision = _decide(state, "volume", request, observer)
            if (pool := decision.host) is None:
                choice.refusal, choice.refused = decision.record, request
                break
            taken = footprint(pool, request.size)
            terms = {"pool": pool.pool_name, "size": request.size or taken}
            choice.destinations.append(
                Destination(pool.backend, pool.backend, pool.name, {GIGABYTES: taken}, terms)
            )
            choice.records.append(decision.record)
            homes[item.id.lower()] = pool.name
            if item is not order.items[-1]:
                claim(choice.destinations[-1])
    return choice


def _informed(state: State, request: SetRequest, homes: Mapping[str, str]) -> SetRequest:
    """`homes` has the pools of the set's earlier volumes."""
    needs, pools = state.settings.policies["volume"].needs, state.pool_cache.fleet.hosts()
    counts: Counter[str] = Counter()
    if Fact.VOLUME_COUNTS in needs:
        counts = Counter({pool.name: _volume_count(pool) for pool in pools})
        counts += state.volumes_in_flight + Counter(homes.values())
    used: dict[str, float] = {}
    for pool in pools if USED_BY_BACKEND in needs else ():
        used[pool.backend] = used.get(pool.backend, 0) + used_gb(pool)
    hinted = _hinted(state, request, homes) if Fact.HINTED_VOLUMES in needs else {}
    server_host = state.compute.host_of(str(request.hints.get("local_to_instance")))
    return replace(request, facts=Facts(hinted, counts, server_host), used_by_backend=used)


def _volume_count(pool: Pool) -> int:
    reported = pool.capabilities.get("total_volumes")
    return reported if isinstance(reported, int) else len(reports.volumes(pool.capabilities))


def _hinted(state: State, request: SetRequest, homes: Mapping[str, str]) -> dict[str, Home]:
    wanted = {each for hint in ("same_host", "different_host") for each in request.hinted_ids(hint) or ()}
    found = {each: homes[each] for each in wanted if each in homes}
    for pool in state.pool_cache.fleet.hosts() if wanted else ():
        found.update(
            (v.lower(), pool.name) for v in reports.volumes(pool.capabilities) if v.lower() in wanted
        )
    for each in wanted:
        found.update((each, claim.target) for claim in state.ledger.claims.of_resource(each))
    return {each: Home(pool_name) for each, pool_name in found.items()}

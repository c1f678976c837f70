"""Selects hosts for a request among this service's own hosts, and leaves the state unchanged."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from schedsvc.compute import causes as compute_causes
from schedsvc.compute.request import ComputeRequest
from schedsvc.compute.selector import HostChoices, HostSelector, ServerChoice
from schedsvc.engine.diagnosis import diagnose
from schedsvc.engine.driver import Filters
from schedsvc.engine.filtering import Observer
from schedsvc.engine.policy import Decision, Policy
from schedsvc.engine.record import Record
from schedsvc.standalone import reports
from schedsvc.standalone.compute_hosts import AMOUNTS
from schedsvc.standalone.drivers.baremetal import BareMetalScheduler, is_bare_metal
from schedsvc.standalone.drivers.vsa import footprint
from schedsvc.standalone.model import USED_BY_BACKEND, AnyRequest, SetRequest, forced_host, used_gb
from schedsvc.standalone.request import Request
from schedsvc.standalone.request_filters import ForcedHostFilter, UntriedFilter
from schedsvc.standalone.state import GIGABYTES, NETWORKS, State
from schedsvc.volume import causes as volume_causes
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import Fact, Facts, Home


@dataclass(frozen=True, slots=True)
class Destination:
    host: str  # The host whose queue receives the cast.
    backend: str  # The backend whose reports release the claim.
    target: str  # The pool or node that the claim counts against.
    amounts: Mapping[str, int]
    terms: Mapping[str, object] = field(default_factory=dict)  # Extra arguments for the cast.
    detail: Mapping[str, object] | None = None  # Stored with the claim.


@dataclass(slots=True)
class Choice:
    """The result of `choose`. After a refusal, `destinations` has only the resources that fitted first."""

    first: AnyRequest  # The request of the first resource, with its facts.
    destinations: list[Destination] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    refusal: Record | None = None
    refused: AnyRequest | HostChoices | None = None
    """The input for `diagnosed`: the refused request or, for servers, the selector's result."""


def choose(state: State, create_request: Request, observer: Observer | None = None) -> Choice:
    by_topic = {"volume": _select_pools, "compute": _select_nodes, "network": _select_network_host}
    selected = by_topic[create_request.topic](state, create_request, observer)
    absent = state.absent(create_request.topic)
    selected.records = [replace(record, absent=absent) for record in selected.records]
    selected.refusal = selected.refusal and replace(selected.refusal, absent=absent)
    return selected


def diagnosed(state: State, selected: Choice) -> Record:
    """Return the refusal with its diagnosis. This filters the hosts again, so use it for final refusals."""
    record, refused = selected.refusal, selected.refused
    assert record is not None
    if isinstance(refused, HostChoices):
        policy = _policy(state, "compute", selected.first)
        return compute_causes.diagnosed(replace(refused, refusal=record), policy, state.compute.host_cache)
    if isinstance(refused, SetRequest):
        with _temporary_claims(state) as claim:
            for destination in selected.destinations:
                claim(destination)
            policy = _policy(state, "volume", refused)
            return volume_causes.diagnosed(record, policy, state.pool_cache, refused)
    hosts, filters = state.fleet("network").hosts(), _policy(state, "network", selected.first).filters
    return replace(record, diagnosis=diagnose(record, [hosts], filters, refused, "host"))


def _policy(state: State, topic: str, request: AnyRequest) -> Policy[Any, Any]:
    """Return the topic's policy, with filters added for a forced host and for hosts already tried."""
    policy = state.settings.policies[topic]
    # HostSelector applies the forced host of a compute request itself.
    forced = topic != "compute" and forced_host(request)
    forcing: Filters = [("ForcedHost", ForcedHostFilter({}))] if forced else []
    untried: Filters = [("Untried", UntriedFilter({}))] if request.tried else []
    return replace(policy, filters=[*forcing, *untried, *policy.filters]) if forcing or untried else policy


def _decide(state: State, topic: str, request: AnyRequest, observer: Observer | None) -> Decision[Any]:
    hosts = state.fleet(topic).hosts()
    return _policy(state, topic, request).rank(hosts, request, request.seed, observer, may_sample=True).pick()


def _select_network_host(state: State, create_request: Request, observer: Observer | None) -> Choice:
    request = create_request.items[0].request
    decision = _decide(state, "network", request, observer)
    if decision.host is None:
        return Choice(request, refusal=decision.record, refused=request)
    name = decision.host.name
    return Choice(request, [Destination(name, name, name, {NETWORKS: 1})], [decision.record])


def _select_nodes(state: State, create_request: Request, observer: Observer | None) -> Choice:
    request = create_request.items[0].request
    assert isinstance(request, ComputeRequest)
    policy = _policy(state, "compute", request)
    request = state.compute.with_facts(request, policy.needs)
    chosen = HostSelector(policy, state.compute.host_cache, observer).select(request, create_request.ids)
    whole_nodes = isinstance(state.settings.drivers["compute"], BareMetalScheduler)
    destinations = [_node_destination(pick, whole_nodes) for pick in chosen.picks]
    return Choice(request, destinations, [pick.record for pick in chosen.picks], chosen.refusal, chosen)


def _node_destination(pick: ServerChoice, whole_nodes: bool) -> Destination:
    host, flavor, group = pick.chosen.host, pick.request.flavor, pick.request.group
    amounts = flavor.vcpus, flavor.memory_mb, flavor.root_gb + flavor.ephemeral_gb
    if whole_nodes or is_bare_metal(host):
        amounts = host.vcpus - host.vcpus_used, host.free_ram_mb, host.free_disk_mb // 1024
    detail = {"host": host.host, "flavor": flavor.id, "group": group.uuid if group else None}
    resources = dict(zip(AMOUNTS, amounts, strict=True))
    return Destination(host.host, host.name, host.name, resources, {"node": host.node}, detail)


@contextmanager
def _temporary_claims(state: State) -> Iterator[Callable[[Destination], None]]:
    """Yield a function that counts a volume against its pool until the `with` block ends."""
    claimed_before: dict[str, int] = {}

    def claim(destination: Destination) -> None:
        if (pool := state.pool_cache.fleet.get(destination.target)) is not None:
            claimed_before.setdefault(pool.name, int(pool.claimed_gb))
            state.pool_cache.set_claimed(pool.name, int(pool.claimed_gb) + destination.amounts[GIGABYTES])

    try:
        yield claim
    finally:
        for name, gigabytes in claimed_before.items():
            state.pool_cache.set_claimed(name, gigabytes)


def _select_pools(state: State, create_request: Request, observer: Observer | None) -> Choice:
    selected, set_pools = Choice(create_request.items[0].request), dict[str, str]()
    with _temporary_claims(state) as claim:
        for item in create_request.items:
            assert isinstance(item.request, SetRequest)
            used = item.request.set_backends | {earlier.backend for earlier in selected.destinations}
            request = _with_facts(state, replace(item.request, set_backends=used), set_pools)
            selected.first = selected.first if set_pools else request
            decision = _decide(state, "volume", request, observer)
            if (pool := decision.host) is None:
                selected.refusal, selected.refused = decision.record, request
                break
            taken = footprint(pool, request.size)
            terms = {"pool": pool.pool_name, "size": request.size or taken}
            destination = Destination(pool.backend, pool.backend, pool.name, {GIGABYTES: taken}, terms)
            selected.destinations.append(destination)
            selected.records.append(decision.record)
            set_pools[item.id.lower()] = pool.name
            if item is not create_request.items[-1]:
                claim(destination)
    return selected


def _with_facts(state: State, request: SetRequest, set_pools: Mapping[str, str]) -> SetRequest:
    """Return the request with its facts. `set_pools` maps the set's earlier volumes to their pools."""
    needs, pools = state.settings.policies["volume"].needs, state.pool_cache.fleet.hosts()
    counts: Counter[str] = Counter()
    if Fact.VOLUME_COUNTS in needs:
        counts = Counter({pool.name: _volume_count(pool) for pool in pools})
        counts += state.volumes_in_flight + Counter(set_pools.values())
    used: dict[str, float] = {}
    for pool in pools if USED_BY_BACKEND in needs else ():
        used[pool.backend] = used.get(pool.backend, 0) + used_gb(pool)
    hinted = _hinted_volumes(state, request, set_pools) if Fact.HINTED_VOLUMES in needs else {}
    server_host = state.compute.host_of(str(request.hints.get("local_to_instance")))
    facts = Facts(hinted, counts, server_host, state.pool_cache.pool_named)
    return replace(request, facts=facts, used_by_backend=used)


def _volume_count(pool: Pool) -> int:
    reported = pool.capabilities.get("total_volumes")
    return reported if isinstance(reported, int) else len(reports.volume_ids(pool.capabilities))


def _hinted_volumes(state: State, request: SetRequest, set_pools: Mapping[str, str]) -> dict[str, Home]:
    """Find the pool of each volume that a hint names."""
    ids = set(request.all_hinted_ids)
    pools = {uuid: set_pools[uuid] for uuid in ids if uuid in set_pools}
    for pool in state.pool_cache.fleet.hosts() if ids else ():
        reported = map(str.lower, reports.volume_ids(pool.capabilities))
        pools.update((uuid, pool.name) for uuid in reported if uuid in ids)
    for uuid in ids:
        pools.update((uuid, claim.target) for claim in state.ledger.claims.of_resource(uuid))
    return {uuid: Home(pool_name) for uuid, pool_name in pools.items()}

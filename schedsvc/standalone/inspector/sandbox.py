"""The sandbox for a standalone service, which passes each decision through its scheduler driver."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import count

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.compute import aggregates
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Record
from schedsvc.engine.trace import DecisionTrace
from schedsvc.snapshot import case_requests, hosts, pools, summaries
from schedsvc.snapshot.cases import Case
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.pools import PoolSandbox
from schedsvc.snapshot.residents import Server, ServerGroup
from schedsvc.snapshot.sandbox import DryRunResult, Environment, ExportedFleet, HostView, Sandbox
from schedsvc.standalone import options, selection, settings
from schedsvc.standalone.model import AnyRequest
from schedsvc.standalone.request import METHOD_OF, Caller, Request, read_request
from schedsvc.standalone.selection import Choice
from schedsvc.standalone.state import GIGABYTES, State
from schedsvc.store.claims import Claim
from schedsvc.volume.names import backend_of
from schedsvc.volume.pool import Pool

_SERIALS = count(1)


def _with_request(order: Request, request: AnyRequest) -> Request:
    """Replace the order's only request, and give it a new id so that its claim is a new one."""
    return replace(order, items=[replace(order.items[0], id=f"dry-run-{next(_SERIALS)}", request=request)])


class StandaloneSandbox(Sandbox[Request]):
    def __init__(self, state: State, view: PoolSandbox | HostSandbox) -> None:
        """`view` must share the state's own pool cache or host cache."""
        self._state, self._view = state, view
        self.kind, self.noun, self.policy = view.kind, view.noun, view.policy
        self.warnings, self.environment = view.warnings, view.environment

    def read(self, document: Mapping[str, object], seed: int = 0) -> Request:
        document = case_requests.normalized(self.kind, document)
        arguments = {"request": {"id": "dry-run", **{k: v for k, v in document.items() if v is not None}}}
        admin = Caller(is_admin=True)
        order = read_request(METHOD_OF[self.kind], arguments, self._state.settings, admin)
        return _with_request(order, replace(order.items[0].request, seed=seed))

    def request_from_entry(self, entry: Entry) -> tuple[Request, list[str]]:
        document, missing = summaries.to_request(self.kind, entry.request)
        return self.read(document), missing + ["the hosts already tried"] * bool(entry.request.get("tried"))

    def with_lookups(self, request: Request) -> Request:
        inner = request.items[0].request
        return _with_request(request, replace(inner, gathered=self.environment.run_lookups(self, inner)))

    def _choose(self, order: Request, trace: DecisionTrace | None = None) -> tuple[Choice, Record]:
        choice = selection.choose(self._state, order, trace)
        return choice, choice.refusal or choice.records[0]

    def decide(self, request: Request, trace: DecisionTrace | None = None) -> DryRunResult:
        choice, record = self._choose(request, trace := trace or DecisionTrace())
        record = selection.diagnosed(self._state, choice) if choice.refusal else record
        passing = {host.name for host in self._state.fleet(self.kind).hosts()} - trace.rejected.keys()
        return self._result(choice.first.summary(), record, passing)

    def place(self, request: Request) -> tuple[Record, Request]:
        (choice, record), state, item = self._choose(request), self._state, request.items[0]
        self.policy.observe(item.request)
        for destination in choice.destinations:
            backend, target, amounts = destination.backend, destination.target, destination.amounts
            if isinstance(item.request, ComputeRequest):
                claim = Claim(self.kind, backend, target, amounts, "", item.id, "", self.environment.now)
                state.compute.on_claim(None, replace(claim, detail=destination.detail))
                hosts.finish_build(state.compute.host_cache, target)
            elif pool := state.pool_cache.fleet.get(target):
                state.pool_cache.set_claimed(pool.name, int(pool.claimed_gb) + amounts[GIGABYTES])
                state.volumes_in_flight[pool.name] += 1
        return record, _with_request(request, replace(item.request, seed=item.request.seed + 1))

    def caveats(self, request: Request) -> list[str]:
        return ["Child zones are not asked in a dry run."] * self._state.settings.asks_zones(self.kind)

    def hosts(self) -> Sequence[Pool | Host]:
        return self._view.hosts()

    def host_view(self, name: str) -> HostView:
        view, report = self._view.host_view(name), self._state.reports[self.kind].get(backend_of(name))
        return replace(view, reported_at=report[1]) if report else view

    def excluded_pool_views(self) -> list[HostView]:
        return self._view.excluded_pool_views()

    def excluded(self) -> Mapping[str, Rejection]:
        return self._view.excluded()

    def capabilities(self) -> Mapping[str, Mapping[str, object]]:
        return self._view.capabilities()

    def remove(self, names: Sequence[str]) -> None:
        self._view.remove(names)

    def fleet_view(self) -> PoolSandbox | HostSandbox:
        return self._view

    def export(self) -> ExportedFleet:
        return self._view.export()


def from_state(state: State, kind: str, environment: Environment) -> StandaloneSandbox:
    policy, compute = state.settings.policies[kind], state.compute
    if kind == "volume":
        return StandaloneSandbox(state, PoolSandbox(policy, state.pool_cache, environment))
    view = HostSandbox(policy, compute.host_cache, environment, default_zone=state.settings.host_zone)
    members: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for reported in compute.reports.values():
        # A report does not say which zone a server asked for, so a plan keeps it in the one that it is in.
        zone = aggregates.zone(reported.host, "") or None
        for key, each in reported.servers.items():
            flavor, properties = asdict(each.flavor), each.image_properties or None
            server = Server(each.flavor.id, properties, flavor=flavor, availability_zone=zone)
            view.add_servers(reported.host, {key: server})
            if each.group:
                members[each.group][key] = reported.host.host
    view.groups = [_group(uuid, hosts_by_server) for uuid, hosts_by_server in members.items()]
    return StandaloneSandbox(state, view)


def _group(uuid: str, hosts_by_server: Mapping[str, str]) -> ServerGroup:
    """Reports lack a group's policy. Return the one that keeps its members together or apart, as they are."""
    together = len(hosts_by_server) > 1 and len(set(hosts_by_server.values())) == 1
    return ServerGroup(uuid, "affinity" if together else "anti-affinity", tuple(hosts_by_server))


def from_case(case: Case, conf: cfg.ConfigOpts, environment: Environment) -> StandaloneSandbox:
    options.register(conf)
    # The engine is never used, because nothing here opens a transaction.
    state = State(loaded := settings.read(conf), sa.create_engine("sqlite://"))
    state.unusable[case.kind], policy = case.excluded, loaded.policies[case.kind]
    view: PoolSandbox | HostSandbox
    if case.kind == "volume":
        view = pools.from_case(case, policy, loaded.thin_ratio, environment)
        state.pool_cache = view.pool_cache
    else:
        view = HostSandbox(policy, state.compute.host_cache, environment, default_zone=loaded.host_zone)
        hosts.from_case(case, view, loaded.compute_ratios, as_nova=False)
        state.compute.residents = view.residents
    return StandaloneSandbox(state, view)

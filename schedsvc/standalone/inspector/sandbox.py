"""The sandbox for a standalone service, whose drivers have a say in each decision."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Record
from schedsvc.engine.trace import DecisionTrace
from schedsvc.snapshot import case_requests, cases, hosts, pools
from schedsvc.snapshot.host_entries import Server
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.pools import PoolSandbox
from schedsvc.snapshot.sandbox import HostView, Sandbox, Trial, as_entry
from schedsvc.standalone import options, selection, settings
from schedsvc.standalone import request as orders
from schedsvc.standalone.request import Order
from schedsvc.standalone.selection import Choice
from schedsvc.standalone.state import GIGABYTES, State
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow
from schedsvc.volume.names import backend_of

_SERIALS = count(1)


def _with(order: Order, request: Any) -> Order:
    return replace(order, items=[replace(order.items[0], id=f"dry-run-{next(_SERIALS)}", request=request)])


class DrivenSandbox(Sandbox[Order]):
    def __init__(self, state: State, view: PoolSandbox | HostSandbox) -> None:
        """`view` is on the state's own catalog or census."""
        self._state, self._view = state, view
        self.kind, self.noun, self.policy = view.kind, view.noun, state.settings.policies[view.kind]
        self.warnings = view.warnings

    def read(self, given: dict[str, Any], seed: int = 0) -> Order:
        given = case_requests.with_item(self.kind, given)
        arguments = {"request": {"id": "dry-run", **{k: v for k, v in given.items() if v is not None}}}
        order = orders.read(
            orders.METHOD_OF[self.kind], arguments, self._state.settings, orders.Caller(is_admin=True)
        )
        return _with(order, replace(order.items[0].request, seed=seed))

    def recall(self, entry: Entry) -> tuple[Order, list[str]]:
        given, lost = (pools if self.kind == "volume" else hosts).recollection(entry.request)
        return self.read(given), lost + ["the hosts already tried"] * bool(entry.request.get("tried"))

    def informed(self, request: Order) -> Order:
        return _with(request, self._with_lookups(request.items[0].request))

    def _choose(self, order: Order, trace: DecisionTrace | None = None) -> tuple[Choice, Record]:
        state = self._state
        if state.settings.policies[self.kind] is not self.policy:
            state.settings = replace(
                state.settings, policies={**state.settings.policies, self.kind: self.policy}
            )
        choice = selection.choose(state, order, trace)
        return choice, choice.refusal or choice.records[0]

    def decide(self, request: Order, trace: DecisionTrace | None = None) -> Trial:
        choice, record = self._choose(request, trace := trace or DecisionTrace())
        record = selection.diagnosed(self._state, choice) if choice.refusal else record
        passing = {host.name for host in self._state.fleet(self.kind).hosts()} - trace.rejected.keys()
        return Trial(as_entry(choice.first.summary(), record), sorted(passing))

    def take(self, request: Order) -> tuple[Record, Order]:
        (choice, record), state, item = self._choose(request), self._state, request.items[0]
        for to in choice.destinations:
            if isinstance(item.request, ComputeRequest):
                claim = Claim(
                    self.kind, to.backend, to.target, to.amounts, "", item.id, "", utcnow(), detail=to.detail
                )
                state.compute.on_claim(None, claim)
                hosts.finish_build(state.compute.host_cache, to.target)
            elif pool := state.pool_cache.fleet.get(to.target):
                state.pool_cache.set_claimed(pool.name, int(pool.claimed_gb) + to.amounts[GIGABYTES])
                state.volumes_in_flight[pool.name] += 1
        return record, _with(request, replace(item.request, seed=item.request.seed + 1))

    def caveats(self, request: Order) -> list[str]:
        return ["Child zones are not asked in a dry run."] * self._state.settings.asks_zones(self.kind)

    def hosts(self) -> list[Any]:
        return self._view.hosts()

    def members(self) -> list[HostView]:
        return [self.member(host.name) for host in self._state.fleet(self.kind).hosts()]

    def member(self, name: str) -> HostView:
        member, heard = self._view.member(name), self._state.reports[self.kind].get(backend_of(name))
        return replace(member, reported_at=heard[1]) if heard else member

    def unusable_members(self) -> list[HostView]:
        return self._view.unusable_members()

    def absences(self) -> Mapping[str, Rejection]:
        return self._view.absences()

    def traits(self) -> Mapping[str, Mapping[str, Any]]:
        return self._view.traits()

    def remove(self, names: Sequence[str]) -> None:
        self._view.remove(names)

    def export(self) -> dict[str, Any]:
        return self._view.export()


def from_state(state: State, kind: str) -> DrivenSandbox:
    policy, compute = state.settings.policies[kind], state.compute
    if kind == "volume":
        return DrivenSandbox(state, PoolSandbox(policy, state.pool_cache))
    view = HostSandbox(policy, compute.host_cache, default_zone=state.settings.host_zone)
    for reported in compute.readings.values():
        servers = {key: Server(s.flavor.id, s.image_properties) for key, s in reported.servers.items()}
        view.add_servers(reported.host, servers)
    return DrivenSandbox(state, view)


def from_case(case: dict[str, Any], conf: cfg.ConfigOpts, kind: str) -> DrivenSandbox:
    options.register(conf)
    # The engine is never used, because nothing here opens a transaction.
    state = State(chosen := settings.read(conf), sa.create_engine("sqlite://"))
    state.unusable[kind] = cases.absences(case)
    view: PoolSandbox | HostSandbox
    if kind == "volume":
        view = pools.from_case(case, chosen.policies[kind], chosen.thin_ratio)
        state.pool_cache = view.pool_cache
    else:
        view = HostSandbox(chosen.policies[kind], state.compute.host_cache, default_zone=chosen.host_zone)
        state.compute.residents = hosts.from_case(case, view, chosen.compute_ratios, as_nova=False).residents
    return DrivenSandbox(state, view)

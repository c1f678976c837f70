"""Choose among this service's hosts and its child zones. Before refusing, wait for missing reports."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import islice
from typing import Any

from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.policy import Decision
from schedsvc.engine.record import MAX_REASONS, Miss, Record
from schedsvc.engine.text import describe, plain
from schedsvc.rpc.messages import Message
from schedsvc.rpc.server import Receipt
from schedsvc.service.plugin_lookups import PluginLookups
from schedsvc.service.recorder import observer_for
from schedsvc.service.waiting import REPORT_OR_CLAIM, Wait
from schedsvc.standalone import selection, zone_ranking
from schedsvc.standalone.cycle import Cycle
from schedsvc.standalone.model import AnyHost, topic_of
from schedsvc.standalone.operations.base import StandaloneOperation
from schedsvc.standalone.request import Caller, Request, Resource, read_request
from schedsvc.standalone.selection import Choice
from schedsvc.standalone.settings import Settings
from schedsvc.standalone.zones import MAX_DEPTH

_MOST_BACKENDS_ASKED = 8
_QUEUED_REPORTS_SECONDS = 0.05
_RECONNECTION_CHECK_SECONDS = 1
_ASK_AGAIN_AFTER = timedelta(seconds=3)


@dataclass(frozen=True, slots=True)
class Result:
    own: Choice
    zone_decision: Decision[Any] | None = None
    """The ranking of local hosts against those that child zones offered, if any did."""
    refusal: Record | None = None

    @property
    def zone(self) -> str | None:
        """Return the child zone that won, if one did."""
        winner = self.zone_decision.record.chosen if self.zone_decision else None
        zone, mark, _ = (winner or "").partition("#")[0].partition(zone_ranking.MARK)
        return zone if mark else None


class SchedulingOperation(StandaloneOperation):
    def __init__(self, message: Message, receipt: Receipt | None = None) -> None:
        super().__init__(message, receipt)
        self.depth = 0
        """How many parents the request has come through."""
        self.declined: dict[str, Rejection] = {}
        """The child zones that will not take it."""
        self._seed = secrets.randbits(48)
        self._lookups: defaultdict[str, PluginLookups] = defaultdict(PluginLookups)
        self._offers: dict[str, Future[Any]] | None = None
        self._offers_due = 0.0
        self._awaited_report: float | None = None

    def read_arguments(self, method: str, args: Mapping[str, Any], settings: Settings) -> Request:
        self.depth = fields.whole(self.args.get("depth"), "depth", 0)
        if self.depth > MAX_DEPTH:
            raise InvalidRequest(f"depth must be at most {MAX_DEPTH}")
        is_admin, project_id = self.message.caller("is_admin") is True, self.message.caller_text("project_id")
        return read_request(method, args, settings, Caller(is_admin, project_id))

    def decide(self, cycle: Cycle, order: Request, ask_zones: bool = True) -> Result:
        """Return the result, or raise `Wait` if waiting a little could give a better one."""
        cycle.state.refresh(cycle.now)
        others = self._hosts_on_offer(cycle, order) if ask_zones else []
        own = selection.choose(cycle.state, self._gathered(cycle, order), observer_for(self.message))
        ranked = zone_ranking.rank(cycle.state, order.topic, own, others) if others else None
        if own.refusal is None or (ranked and ranked.host):
            return Result(own, ranked)
        # A parent has other zones to try, and a short timeout.
        if not (own.refusal.blames_request or self.depth):
            self._wait_for_reports(cycle, order.topic)
        zones = [Miss(f"zone {name}", why) for name, why in self.declined.items()]
        absent = (*own.refusal.absent, *zones[:MAX_REASONS])
        return Result(own, refusal=replace(selection.diagnosed(cycle.state, own), absent=absent))

    def recording(self, cycle: Cycle, item: Resource, chosen: str | None, **facts: Any) -> Callable[[], None]:
        """Return a step that records the decision, to run after the commit."""
        operation = self.message.method
        request_id, summary = self.message.caller_text("request_id"), item.request.summary()
        entry = Entry(cycle.now, operation, request_id, item.id, summary, chosen, **facts)

        def record() -> None:
            cycle.shared.recorder.record(self.message, item.id, entry)
            cycle.settings.policies[topic_of(item.request)].observe(item.request)

        return record

    def _gathered(self, cycle: Cycle, order: Request) -> Request:
        policy, fleet = cycle.settings.policies[order.topic], cycle.state.fleet(order.topic)

        def names() -> list[str]:
            return sorted({host.host if order.topic == "compute" else host.name for host in fleet.hosts()})

        # The servers of a request are all alike, and the selector reads only the first.
        items, waits = list(order.items), list[Wait]()
        for number, item in enumerate(items[:1] if order.topic == "compute" else items):
            try:
                found = self._lookups[item.id].gathered(policy, item.request, names)
            except Wait as wait:
                waits.append(wait)
            else:
                more: dict[str, Any] = {"gathered": found, "seed": self._seed + number}
                items[number] = replace(item, request=replace(item.request, **more))
        if waits:
            raise waits[0]
        return replace(order, items=items)

    def _hosts_on_offer(self, cycle: Cycle, order: Request) -> list[AnyHost]:
        if self._offers is None:
            self._offers = self._ask_zones(cycle, order)
        unanswered = [offer for offer in self._offers.values() if not offer.done()]
        if unanswered and (seconds := self._offers_due - time.monotonic()) > 0:
            raise Wait(seconds, futures=unanswered)
        hosts = []
        for name, future in self._offers.items():
            try:
                if name not in self.declined:
                    hosts += zone_ranking.offered(order.topic, name, answer := future.result(0))
                    if not answer["hosts"]:
                        self.declined[name] = Rejection("zone_has_no_host", plain(answer["cause"]))
            except Exception as error:
                future.cancel()
                self.declined[name] = Rejection("zone_did_not_answer", describe(error))
        return hosts

    def _ask_zones(self, cycle: Cycle, order: Request) -> dict[str, Future[Any]]:
        offers = {}
        # No zone knows where the others have put a group's members.
        group = getattr(order.items[0].request, "group", None)
        together = group is not None and group.policy == "affinity"
        wanted = cycle.settings.asks_zones(order.topic) and self.depth < MAX_DEPTH and not together
        for name, zone in cycle.shared.zones.items() if wanted else ():
            if not zone.online:
                self.declined.setdefault(name, Rejection("zone_offline"))
            elif name not in self.declined:
                args = {"operation": order.method, "depth": self.depth + 1, **order.arguments()}
                offers[name] = zone.call(self.caller_context, "offer_hosts", **args)
                # Each level waits half as long as its parent, so as to answer in time.
                self._offers_due = time.monotonic() + zone.timeout / 2**self.depth
        return offers

    def _wait_for_reports(self, cycle: Cycle, topic: str) -> None:
        shared, settings, now = cycle.shared, cycle.settings, time.monotonic()
        if self._awaited_report is None:
            self._awaited_report = shared.last_report_arrived
        if (seconds := shared.outage_ended + settings.startup_grace - now) > 0:
            raise Wait(seconds, ledger=REPORT_OR_CLAIM)
        if shared.last_report_applied < self._awaited_report:
            raise Wait(_QUEUED_REPORTS_SECONDS)
        if cycle.hosts_may_be_reconnecting(topic):
            raise Wait(_RECONNECTION_CHECK_SECONDS, ledger=REPORT_OR_CLAIM)
        backends = {claim.backend for claim in cycle.state.unsettled.values() if claim.service == topic}
        backends -= cycle.state.unusable[topic].keys()
        if backends and (seconds := self.message.arrived + settings.settle_timeout - now) > 0:
            for backend in islice(backends, _MOST_BACKENDS_ASKED):
                asked = shared.reports_requested.get((topic, backend))
                answered = cycle.state.reports[topic].get(backend)
                if not asked or (answered and answered[1] > asked) or cycle.now > asked + _ASK_AGAIN_AFTER:
                    shared.reports_requested[topic, backend] = cycle.now
                    shared.ask_for_report(topic, backend.partition("/")[0])
            raise Wait(min(seconds, _ASK_AGAIN_AFTER.total_seconds()), ledger=REPORT_OR_CLAIM)

"""The RPC methods that reply without placing anything."""

import time
from concurrent.futures import Future
from typing import Any

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fields import BadField, whole
from schedsvc.service.operation import Done
from schedsvc.service.waiting import Wait
from schedsvc.standalone import outcomes, zone_ranking
from schedsvc.standalone.cycle import Cycle
from schedsvc.standalone.operations.base import NO_VALID_HOST, StandaloneOperation, remote
from schedsvc.standalone.operations.scheduling import SchedulingOperation
from schedsvc.standalone.policies import TOPICS
from schedsvc.standalone.request import METHOD_OF, TOPIC_OF
from schedsvc.standalone.settings import Settings
from schedsvc.standalone.zones import MAX_DEPTH, ChildZone

_LONGEST_ID = 300


class _Relay:
    """One call to a child zone."""

    def __init__(self, operation: StandaloneOperation, zone: ChildZone, **args: object) -> None:
        self.zone = zone.name
        self._answer: Future[Any] = zone.call(operation.caller_context, operation.message.method, **args)
        self._due = time.monotonic() + zone.timeout

    def answer(self) -> Any:
        """Return the reply, or None if none came. Raise `Wait` while it may still come."""
        if not self._answer.done() and (seconds := self._due - time.monotonic()) > 0:
            raise Wait(seconds, futures=[self._answer])
        self._answer.cancel()
        usable = self._answer.done() and not self._answer.cancelled() and not self._answer.exception()
        return self._answer.result() if usable else None

    def from_here(self, theirs: dict[str, Any]) -> dict[str, Any]:
        return {**theirs, "zone": zone_ranking.MARK.join(filter(None, (self.zone, theirs.get("zone"))))}


def _choice_of(value: object, where: str, valid: dict[str, str]) -> str:
    if not (isinstance(value, str) and value in valid):
        raise BadField(where, f"one of {', '.join(valid)}", value)
    return value


class SelectDestinations(SchedulingOperation):
    _relay: _Relay | None = None

    def decode(self, settings: Settings) -> None:
        method = METHOD_OF[_choice_of(self.args.get("topic"), "topic", METHOD_OF)]
        self._request = self.read_arguments(method, self.args, settings)

    def schedule(self, cycle: Cycle) -> Done:
        order = self._request
        if self._relay is not None:
            if theirs := self._relay.answer():
                return Done(self.message.reply([self._relay.from_here(each) for each in theirs]))
            self.declined[self._relay.zone], self._relay = Rejection("zone_declined"), None
        result = self.decide(cycle, order)
        if (refusal := result.refusal) is not None:
            error = remote("InvalidRequest" if refusal.blames_request else NO_VALID_HOST, refusal.cause())
            step = self.recording(cycle, order.items[0], None, cause=refusal.cause(), record=refusal)
            return Done(self.message.reply_failure(error), [step])
        if result.zone is not None:
            args = {"topic": order.topic, "depth": self.depth + 1, **order.arguments()}
            self._relay = _Relay(self, cycle.shared.zones[result.zone], **args)
            return self.schedule(cycle)
        outcome, answer, own = Done(), [], result.own
        for item, where, record in zip(order.items, own.destinations, own.records, strict=True):
            answer.append({"id": item.id, "host": where.host, **where.terms, "zone": None})
            outcome.after_commit.append(self.recording(cycle, item, where.target, record=record))
        outcome.send = self.message.reply(answer)
        return outcome


class OfferHosts(SchedulingOperation):
    """Gives a parent zone the best hosts for a request's first resource, if the whole request fits."""

    def decode(self, settings: Settings) -> None:
        method = _choice_of(self.args.get("operation"), "operation", TOPIC_OF)
        self._request = self.read_arguments(method, self.args, settings)

    def schedule(self, cycle: Cycle) -> Done:
        result, topic = self.decide(cycle, self._request), self._request.topic
        if result.refusal is not None:
            return Done(self.message.reply({"hosts": [], "cause": result.refusal.cause()}))
        ranked = result.zone_decision or zone_ranking.rank(cycle.state, topic, result.own, [])
        by_name = {host.name: host for host in ranked.passing}
        hosts = [zone_ranking.describe(by_name[leader.host]) for leader in ranked.record.leaders]
        return Done(self.message.reply({"hosts": hosts, "cause": None}))


class GetOutcome(StandaloneOperation):
    _relay: _Relay | None = None

    def decode(self, settings: Settings) -> None:
        given = self.args.get("id")
        if not (isinstance(given, str) and given.isprintable() and len(given) <= _LONGEST_ID):
            raise BadField("id", "an id", given)
        self._id, self._depth = given, whole(self.args.get("depth"), "depth", 0)

    def schedule(self, cycle: Cycle) -> Done:
        row = outcomes.find(cycle.db, [self._id]).get(self._id)
        if row is not None and row.state == outcomes.OFFERED:
            row = None  # Undecided: the zone may yet decline.
        zone = cycle.shared.zones.get(row.zone or "") if row and row.state == outcomes.DELEGATED else None
        if zone is not None and zone.online and self._depth < MAX_DEPTH:
            self._relay = self._relay or _Relay(self, zone, id=self._id, depth=self._depth + 1)
            if theirs := self._relay.answer():
                return Done(self.message.reply(self._relay.from_here(theirs)))
        return Done(self.message.reply(row and row.outcome()))


class GetSummary(StandaloneOperation):
    """A parent zone polls this."""

    def schedule(self, cycle: Cycle) -> Done:
        cycle.state.refresh(cycle.now)
        hosts = {topic: len(cycle.state.fleet(topic).hosts()) for topic in TOPICS}
        zones = {name: "online" if zone.online else "offline" for name, zone in cycle.shared.zones.items()}
        return Done(self.message.reply({"hosts": hosts, "claims": len(cycle.claims), "zones": zones}))


class Ping(StandaloneOperation):
    def schedule(self, cycle: Cycle) -> Done:
        return Done(self.message.reply("pong"))

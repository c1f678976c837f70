"""Place a request and cast it to its hosts, for the first time or after a host has handed it back."""

import logging
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from schedsvc.client import VERSION
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.entry import Entry, code_of
from schedsvc.engine.record import Record
from schedsvc.engine.text import describe, plain, quoted
from schedsvc.rpc.messages import Outgoing
from schedsvc.service.operation import Done
from schedsvc.service.waiting import Wait
from schedsvc.standalone import outcomes, reports, zone_ranking
from schedsvc.standalone.cycle import Cycle
from schedsvc.standalone.model import SetRequest
from schedsvc.standalone.operations.base import NO_VALID_HOST, fault, fault_of
from schedsvc.standalone.operations.scheduling import SchedulingOperation
from schedsvc.standalone.outcomes import DELEGATED, FAULT, OFFERED, PLACED, Row
from schedsvc.standalone.request import (
    METHOD_OF,
    Caller,
    Request,
    identifier,
    is_id,
    read_request,
    salvage_ids,
)
from schedsvc.standalone.selection import Choice
from schedsvc.standalone.settings import Settings
from schedsvc.store.claims import Claim

LOG = logging.getLogger(__name__)

_MOST_SET_BACKENDS = 100
_HAND_OVER_RETRY_SECONDS = 0.2


class _Placing(SchedulingOperation):
    def cast(self, row: Row) -> Outgoing:
        args = {"id": row.id, "attempt": len(row.tried), "request": row.request, **row.terms}
        args["cast_id"] = f"{row.message_id}.{row.id}"
        return self.message.cast(f"{row.topic}.{row.host}", METHOD_OF[str(row.topic)], VERSION, args)

    def answer(self, rows: Sequence[Row]) -> list[Outgoing]:
        return self.message.reply([row.outcome() for row in rows])

    def as_before(self, rows: Sequence[Row]) -> Done:
        """Repeat a committed decision. Its casts were never sent, or the broker would not redeliver it."""
        unsent = [r for r in rows if self.repeated and r.message_id == self.message.id and r.state == PLACED]
        return Done([*map(self.cast, unsent), *self.answer(rows)])

    def new_rows(self, order: Request, state: str, **facts: Any) -> list[Row]:
        return [Row(i.id, state, self.message.id, order.topic, i.document, **facts) for i in order.items]

    def claim(self, cycle: Cycle, order: Request, choice: Choice, rows: list[Row], replacing: bool) -> Done:
        done, placed = Done(), []
        chosen = zip(order.items, rows, choice.destinations, choice.records, strict=True)
        for item, row, where, record in chosen:
            claim_on_host = partial(Claim, order.topic, where.backend, where.target, where.amounts, "create")
            cycle.claims.add(claim_on_host(item.id, self.message.id, cycle.now, detail=where.detail))
            placed.append(replace(row, host=where.host, terms=where.terms, tried=[*row.tried, where.target]))
            done.after_commit.append(self.recording(cycle, item, where.target, record=record))
        outcomes.save(cycle.db, placed, cycle.now, replacing)
        done.send = [*map(self.cast, placed), *self.answer(placed)]
        return done

    def refuse(
        self, cycle: Cycle, order: Request, rows: list[Row], cause: str, record: Record | None, **facts: Any
    ) -> Done:
        why = fault("InvalidRequest" if record and record.blames_request else NO_VALID_HOST, cause)
        rows = [replace(row, state=FAULT, host=None, terms={}, fault=why) for row in rows]
        outcomes.save(cycle.db, rows, cycle.now)
        facts |= {"cause": cause, "record": record}
        return Done(self.answer(rows), [self.recording(cycle, item, None, **facts) for item in order.items])


class Place(_Placing):
    """`create_volume`, `create_volumes`, `run_instance` and `set_network_host`."""

    _hand_over_call: tuple[str, Future[Any]] | None = None
    _zone_record: Record | None = None

    def decode(self, settings: Settings) -> None:
        self._request = self.read_arguments(self.message.method, self.args, settings)

    def fault_ids(self) -> Sequence[str]:
        return salvage_ids(self.args)

    def schedule(self, cycle: Cycle) -> Done:
        order = self._request
        found = outcomes.find(cycle.db, order.ids)
        # An id that was refused may be sent again, but not by a parent, which has gone to another zone.
        existing = [
            row
            for row in map(found.get, order.ids)
            if row and (row.state != FAULT or row.message_id == self.message.id or self.depth)
        ]
        if existing and existing[0].state == OFFERED and existing[0].message_id == self.message.id:
            if (done := self._hand_over(cycle, str(existing[0].zone), existing)) is not None:
                return done
        elif existing:
            return self._repeat(cycle, existing)
        result = self.decide(cycle, order)
        if result.refusal is not None:
            cause = result.refusal.cause()
            if len(order.items) > 1:
                cause = f"only {len(result.own.destinations)} of {len(order.items)} fit: {cause}"
            return self.refuse(cycle, order, self.new_rows(order, FAULT), cause, result.refusal)
        if result.zone is not None and result.zone_decision is not None:
            # The zone is committed before it is sent anything, so that no repeat can choose another.
            self._zone_record = result.zone_decision.record
            outcomes.save(cycle.db, self.new_rows(order, OFFERED, zone=result.zone), cycle.now)
            raise Wait(0)
        of_set = result.own.destinations if order.method == "create_volumes" else ()
        backends = sorted({where.backend for where in of_set})[:_MOST_SET_BACKENDS]
        rows = self.new_rows(order, PLACED, set_backends=backends)
        return self.claim(cycle, order, result.own, rows, replacing=bool(found))

    def fail(self, cycle: Cycle, error: Exception) -> Done:
        done = super().fail(cycle, error)
        request_id, cause = self.message.caller_text("request_id"), fault_of(error)["message"]
        method, code = self.message.method, code_of(error)
        record = partial(cycle.shared.recorder.record, self.message)
        for each in list(self.fault_ids()) or [""]:
            entry = Entry(cycle.now, method, request_id, each or None, {}, None, cause, code=code)
            done.after_commit.append(partial(record, each or "?", entry))
        return done

    def _repeat(self, cycle: Cycle, rows: list[Row]) -> Done:
        same_ids = [row.id for row in rows] == self._request.ids
        if same_ids and all(
            row.message_id == self.message.id or row.state == FAULT or row.request == item.document
            for row, item in zip(rows, self._request.items, strict=True)
        ):
            return self.as_before(rows)
        return self.fail(cycle, InvalidRequest(f"id {quoted(rows[0].id)} is in use by another request"))

    def _hand_over(self, cycle: Cycle, name: str, rows: list[Row]) -> Done | None:
        """Pass the request to a child zone. Return None if the zone declines it."""
        order = self._request
        if name in self.declined:
            return None
        if (zone := cycle.shared.zones.get(name)) is None:
            cause = f"the zone {plain(name)} may have the request, but is no longer configured"
            return self.refuse(cycle, order, rows, cause, None, code="zone_removed")
        if self._hand_over_call is None or self._hand_over_call[0] != name:
            args = {"depth": self.depth + 1, **order.arguments()}
            self._hand_over_call = name, zone.hand_over(self.caller_context, order.method, **args)
        if not (future := self._hand_over_call[1]).done():
            raise Wait(math.inf, futures=[future])
        if (error := future.exception()) is not None:
            if getattr(error, "exc_type", None) is not None:
                self.declined[name] = Rejection("zone_declined", plain(getattr(error, "value", "")))
                return None
            LOG.debug("Cannot reach zone %s yet: %s", name, describe(error))
            self._hand_over_call = None
            raise Wait(_HAND_OVER_RETRY_SECONDS)
        theirs: list[Mapping[str, Any]] = future.result() or [{}] * len(rows)
        if why := theirs[0].get("fault"):
            self.declined[name] = Rejection("zone_declined", plain(why["message"]))
            return None
        outcomes.save(cycle.db, [replace(row, state=DELEGATED) for row in rows], cycle.now)
        chosen = [f"{name}{zone_ranking.MARK}{each.get('host') or ''}" for each in theirs]
        steps = [
            self.recording(cycle, item, where, record=self._zone_record)
            for item, where in zip(order.items, chosen, strict=True)
        ]
        return Done(self.answer(rows), list(steps))


class HandBack(_Placing):
    """Retries a request that a host has handed back, among this service's own hosts."""

    def decode(self, settings: Settings) -> None:
        self._id = identifier(self.args.get("id"), "id")
        reports.host_of(self.args.get("host"))
        self.args["attempt"] = fields.whole(self.args.get("attempt"), "attempt", least=1)
        self._reason = plain(fields.optional_text(self.args.get("reason"), "reason") or "no reason given")

    def schedule(self, cycle: Cycle) -> Done:
        if (row := outcomes.find(cycle.db, [self._id]).get(self._id)) is None:
            return self.fail(cycle, InvalidRequest(f"id {quoted(self._id)} is not a known request"))
        if not self._is_about(row):
            return self.as_before([row])
        row, order = replace(row, message_id=self.message.id), self._request_of(row, cycle.settings)
        last = f"{plain(row.tried[-1])} handed it back: {self._reason}"
        # Released before any wait: the host will not do the work, whatever comes next.
        cycle.claims.release(cycle.claims.of_resource(row.id))
        if len(row.tried) >= cycle.settings.max_attempts:
            cause = f"all {len(row.tried)} scheduling attempts have failed; {last}"
            return self.refuse(cycle, order, [row], cause, None, code="attempts_spent")
        result = self.decide(cycle, order, ask_zones=False)
        if result.refusal is not None:
            cause = f"{last}; then {result.refusal.cause()}"
            return self.refuse(cycle, order, [row], cause, result.refusal)
        return self.claim(cycle, order, result.own, [row], replacing=True)

    def fail(self, cycle: Cycle, error: Exception) -> Done:
        """Fail the request too: the host will not do the work, so it must not stay placed."""
        named = self.args.get("id")
        for row in outcomes.find(cycle.db, [str(named)] if is_id(named) else []).values():
            if self._is_about(row):
                cycle.claims.release(cycle.claims.of_resource(row.id))
                failed = replace(row, state=FAULT, host=None, terms={}, fault=fault_of(error))
                outcomes.save(cycle.db, [failed], cycle.now)
        return super().fail(cycle, error)

    def _is_about(self, row: Row) -> bool:
        current = PLACED, self.args.get("host"), self.args.get("attempt")
        return (row.state, row.host, len(row.tried)) == current

    def _request_of(self, row: Row, settings: Settings) -> Request:
        # The caller's right to force a host was checked the first time.
        admin = Caller(is_admin=True)
        order = read_request(METHOD_OF[str(row.topic)], {"request": row.request}, settings, admin)
        [item] = order.items
        request = replace(item.request, tried=tuple(row.tried))
        if isinstance(request, SetRequest):
            request = replace(request, set_backends=frozenset(row.set_backends))
        return replace(order, items=[replace(item, request=request)])

"""Tell operators how each call ended: the log, the decision records and the notifications."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from schedsvc.compute.host import Aggregate
from schedsvc.daemon.gathering import Errands
from schedsvc.daemon.recorder import Recorder
from schedsvc.engine.text import plain
from schedsvc.nova import diagnosis
from schedsvc.nova.calls import Call
from schedsvc.nova.notifications import Notifications
from schedsvc.nova.placement import Placement, Refused, Unavailable
from schedsvc.nova.query.model import UNSUFFIXED
from schedsvc.nova.refusal import EMPTY, Refusal
from schedsvc.nova.reserving import Chosen
from schedsvc.nova.survey import Survey
from schedsvc.rpc.messages import Message
from schedsvc.store import database, decisions
from schedsvc.store.decisions import Entry

LOG = logging.getLogger(__name__)

_MOST_WAITING_FOR_DIAGNOSIS = 64
_DIAGNOSIS_GOOD_FOR = 10
_MOST_DIAGNOSES_KEPT = 256


def hints_for(client: Placement, refusal: Refusal, aggregates: Sequence[Aggregate]) -> tuple[str, ...]:
    """This asks Placement several questions."""
    if refusal.query is not None:
        with suppress(Unavailable, Refused):
            if refusal.code == EMPTY:
                return diagnosis.why_empty(client, refusal.query, aggregates)
            return diagnosis.why_refused(client, refusal.query)
    return ()


def _member_of(survey: Survey | None) -> list[list[str]]:
    group = survey.sources[0][0].groups.get(UNSUFFIXED) if survey and survey.sources else None
    return group.member_of if group else []


def _subject(call: Call, server: str) -> str:
    flavor = call.request.flavor
    return f"server {plain(server)} ({flavor.vcpus} vCPU, {flavor.memory_mb} MB)"


class Reporter:
    def __init__(self, recorder: Recorder, notifications: Notifications, client: Placement) -> None:
        self._recorder = recorder
        self._notifications = notifications
        self._placement = client
        self._diagnostician = Errands("diagnosis", 1)
        self._room = threading.Semaphore(_MOST_WAITING_FOR_DIAGNOSIS)
        self._diagnoses: dict[str, tuple[float, tuple[str, ...]]] = {}

    def placed(self, call: Call, survey: Survey | None, chosen: Chosen | None, hosts: Sequence[str]) -> None:
        """Without `chosen`, an earlier delivery decided, and its funnel is lost."""
        request_id, summary = call.message.caller_text("request_id"), call.request.summary()
        picks = chosen.plan.picks if chosen else [None] * len(hosts)
        for server, host, pick in zip(call.servers, hosts, picks, strict=True):
            name, record = (pick.chosen.host.name, pick.record) if pick else (host, None)
            entry = Entry(database.utcnow(), call.operation, request_id, server, summary, name, None, record)
            self._recorder.record(call.message, _subject(call, server), entry)
        self._notifications.send(call, _member_of(survey), hosts)

    def refused(self, call: Call, survey: Survey | None, refusal: Refusal) -> None:
        if refusal.code is None:
            self._notifications.send(call, _member_of(survey))
        if refusal.query is not None and self._room.acquire(blocking=False):
            aggregates = survey.aggregates.all if survey else ()
            self._diagnostician.submit(partial(self._diagnose, call, refusal, aggregates))
        else:
            self._record_refusal(call, refusal, ())

    def _diagnose(self, call: Call, refusal: Refusal, aggregates: Sequence[Aggregate]) -> None:
        key, hints = str(refusal.query), tuple[str, ...]()
        try:
            good_until, hints = self._diagnoses.get(key, (0, ()))
            if time.monotonic() > good_until:
                if len(self._diagnoses) >= _MOST_DIAGNOSES_KEPT:
                    self._diagnoses.clear()
                hints = hints_for(self._placement, refusal, aggregates)
                self._diagnoses[key] = (time.monotonic() + _DIAGNOSIS_GOOD_FOR, hints)
        finally:
            self._room.release()
            self._record_refusal(call, refusal, hints)

    def _record_refusal(self, call: Call, refusal: Refusal, hints: tuple[str, ...]) -> None:
        request_id, summary = call.message.caller_text("request_id"), call.request.summary()
        for server in call.servers:
            entry = Entry(
                *(database.utcnow(), call.operation, request_id, server, summary, None, str(refusal)),
                record=refusal.record,
                code=refusal.code,
                hints=hints,
            )
            self._recorder.record(call.message, _subject(call, server), entry)

    def failed(self, message: Message, error: Exception) -> None:
        """For a call that could not be read, or that met a fault of ours."""
        if not isinstance(error, ValueError):
            LOG.error("select_destinations failed", exc_info=error, extra={"context": message.identity()})
        named = message.args.get("instance_uuids")
        servers: list[str | None] = (
            [plain(each, 64) for each in named[:100]] if isinstance(named, list) else []
        )
        for server in servers or [None]:
            entry = Entry(
                *(database.utcnow(), "select", message.caller_text("request_id"), server, {}, None),
                cause=database.brief(error),
                code=decisions.code_of(error),
            )
            self._recorder.record(message, f"server {server or '(unnamed)'}", entry)

    def drain(self, patience: float) -> None:
        with suppress(TimeoutError):
            self._diagnostician.submit(lambda: None).result(patience)
        self._recorder.drain(patience)
        self._notifications.spool.drain(patience)

"""Tell operators how each call ended: the log, the decision records and the notifications."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from schedsvc.compute.query.model import UNSUFFIXED
from schedsvc.compute.refusal import Refusal
from schedsvc.engine.entry import Entry, code_of
from schedsvc.engine.text import plain
from schedsvc.nova.notifications import Notifications
from schedsvc.nova.placement.client import Placement
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.changes import Chosen
from schedsvc.nova.scheduling import diagnosis, no_valid_host
from schedsvc.nova.scheduling.gather import GatheredFacts
from schedsvc.nova.scheduling.schedule import Chooser
from schedsvc.nova.scheduling.state import State
from schedsvc.nova.settings import Settings
from schedsvc.rpc.messages import Message, RemoteError
from schedsvc.service.operation_queue import OperationQueue
from schedsvc.service.recorder import Recorder
from schedsvc.service.threads import DaemonExecutor
from schedsvc.store import database

LOG = logging.getLogger(__name__)

_MOST_WAITING_FOR_DIAGNOSIS = 256
_LONGEST_TENANT_WAIT = 10
_LONGEST_WAIT_FOR_THE_DECIDER = 10


def _member_of(survey: GatheredFacts | None) -> list[list[str]]:
    group = survey.sources[0][0].groups.get(UNSUFFIXED) if survey and survey.sources else None
    return group.member_of if group else []


def _subject(call: Call, server: str) -> str:
    flavor = call.request.flavor
    return f"server {plain(server)} ({flavor.vcpus} vCPU, {flavor.memory_mb} MB)"


class Reporter:
    def __init__(
        self,
        recorder: Recorder,
        notifications: Notifications,
        client: Placement,
        state: State,
        queue: OperationQueue[sa.Connection],
        closing: threading.Event,
    ) -> None:
        self._recorder = recorder
        self._notifications = notifications
        self._placement = client
        self._state = state
        self._queue = queue
        self._closing = closing
        self._diagnostician = diagnosis.Diagnostician(client)
        self._thread = DaemonExecutor("diagnosis", 1)
        self._room = threading.Semaphore(_MOST_WAITING_FOR_DIAGNOSIS)

    def placed(
        self, call: Call, survey: GatheredFacts | None, chosen: Chosen | None, hosts: Sequence[str]
    ) -> None:
        """Without `chosen`, an earlier delivery decided, and its funnel is lost."""
        request_id, summary = call.message.caller_text("request_id"), call.request.summary()
        picks = chosen.plan.picks if chosen else [None] * len(hosts)
        for server, host, pick in zip(call.servers, hosts, picks, strict=True):
            name, record = (pick.chosen.host.name, pick.record) if pick else (host, None)
            entry = Entry(database.utcnow(), call.operation, request_id, server, summary, name, None, record)
            self._recorder.record(call.message, _subject(call, server), entry)
        self._notifications.send(call, _member_of(survey), hosts)

    def refused(
        self, call: Call, survey: GatheredFacts | None, settings: Settings, refusal: Refusal
    ) -> RemoteError:
        """The error for the caller. The diagnosis comes after it, unless the tenant is to hear the reason."""
        if refusal.code is None:
            self._notifications.send(call, _member_of(survey))
        best = refusal
        if (refusal.can_be_diagnosed or refusal.query) and self._room.acquire(blocking=False):
            diagnosing = self._thread.submit(partial(self._diagnose, call, survey, settings, refusal))
            if settings.reason_in_fault:
                with suppress(TimeoutError):
                    best = diagnosing.result(_LONGEST_TENANT_WAIT)
        else:
            self._record_refusal(call, refusal, ())
        return no_valid_host.error_for_caller(
            refusal, no_valid_host.reason_for_tenant(best) if settings.reason_in_fault else ""
        )

    def _diagnose(
        self, call: Call, survey: GatheredFacts | None, settings: Settings, refusal: Refusal
    ) -> Refusal:
        """Whatever goes wrong here, the refusal is recorded."""
        hints: tuple[str, ...] = ()
        try:
            stopping = self._closing.is_set()
            if survey is not None and refusal.can_be_diagnosed and not stopping:
                picks = refusal.plan.picks if refusal.plan else ()
                findings = self._diagnostician.findings(survey, settings, call.message.arrived, picks)
                chooser = Chooser(self._state, settings, call, survey)
                refusal = self._when_decided(partial(diagnosis.diagnosed, chooser, refusal, findings))
            elif refusal.query is not None and not stopping:
                hints = diagnosis.why_refused(self._placement, refusal.query)
        except Exception as error:
            extra = {"context": call.message.identity()}
            LOG.warning("Cannot work out the cause of a refusal: %s", database.brief(error), extra=extra)
        self._room.release()
        self._record_refusal(call, refusal, hints)
        return refusal

    def _when_decided(self, work: Callable[[], Refusal]) -> Refusal:
        """Run `work` on the deciding thread, which may be stopping or waiting for the database."""
        result = self._queue.transact("diagnosis", lambda _: work())
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_THE_DECIDER
        while not (result.done() or self._closing.is_set()) and time.monotonic() < deadline:
            wait([result], 0.1)
        return result.result(0)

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
        named = message.args.get("instance_uuids")
        servers: list[str | None] = (
            [plain(each, 64) for each in named[:100]] if isinstance(named, list) else []
        )
        for server in servers or [None]:
            entry = Entry(
                *(database.utcnow(), "select", message.caller_text("request_id"), server, {}, None),
                cause=database.brief(error),
                code=code_of(error),
            )
            self._recorder.record(message, f"server {server or '(unnamed)'}", entry)

    def drain(self, patience: float) -> None:
        with suppress(TimeoutError):
            self._thread.submit(lambda: None).result(patience)
        self._notifications.spool.drain(patience)

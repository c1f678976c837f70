"""Tell operators how each call ended: the log, the decision records and the notifications."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from schedsvc.compute.query.model import UNSUFFIXED
from schedsvc.compute.refusal import Refusal
from schedsvc.engine.entry import Entry, code_of
from schedsvc.engine.text import plain
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.notifications import Notifications
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.changes import Chosen
from schedsvc.nova.scheduling import diagnosis, no_valid_host
from schedsvc.nova.scheduling.gather import GatheredFacts
from schedsvc.nova.scheduling.schedule import CallScheduler
from schedsvc.nova.scheduling.state import State
from schedsvc.nova.settings import Settings
from schedsvc.rpc.messages import Message, RemoteError
from schedsvc.service.long_jobs import Priority
from schedsvc.service.operation_queue import OperationQueue
from schedsvc.service.recorder import Recorder
from schedsvc.service.threads import DaemonExecutor
from schedsvc.store import database

LOG = logging.getLogger(__name__)

_MOST_WAITING_FOR_DIAGNOSIS = 256
_LONGEST_TENANT_WAIT = 10
_SCHEDULING_THREAD_TIMEOUT = 60


def _member_of(facts: GatheredFacts | None) -> list[list[str]]:
    group = facts.sources[0][0].groups.get(UNSUFFIXED) if facts and facts.sources else None
    return group.member_of if group else []


def _subject(call: Call, server: str) -> str:
    flavor = call.request.flavor
    return f"server {plain(server)} ({flavor.vcpus} vCPU, {flavor.memory_mb} MB)"


class Reporter:
    def __init__(
        self,
        recorder: Recorder,
        notifications: Notifications,
        clients: NovaClients,
        state: State,
        queue: OperationQueue[sa.Connection],
        closing: threading.Event,
    ) -> None:
        self._recorder = recorder
        self._notifications = notifications
        self._placement = clients.placement
        self._state = state
        self._queue = queue
        self._closing = closing
        self._diagnoser = diagnosis.Diagnoser(clients)
        self._thread = DaemonExecutor("diagnosis", 1)
        self._free_slots = threading.Semaphore(_MOST_WAITING_FOR_DIAGNOSIS)

    def placed(
        self, call: Call, facts: GatheredFacts | None, chosen: Chosen | None, hosts: Sequence[str]
    ) -> None:
        """Report a success. Without `chosen`, an earlier delivery decided, and its record is lost."""
        request_id, summary = call.message.caller_text("request_id"), call.request.summary()
        picks = chosen.choices.picks if chosen else [None] * len(hosts)
        for server, host, pick in zip(call.servers, hosts, picks, strict=True):
            name, record = (pick.chosen.host.name, pick.record) if pick else (host, None)
            entry = Entry(database.utcnow(), call.operation, request_id, server, summary, name, None, record)
            self._recorder.record(call.message, _subject(call, server), entry)
        self._notifications.send(call, _member_of(facts), hosts)

    def refused(
        self, call: Call, facts: GatheredFacts | None, settings: Settings, refusal: Refusal
    ) -> RemoteError:
        """Return the error for the caller. The diagnosis follows later, unless the fault needs the reason."""
        if refusal.code is None:
            self._notifications.send(call, _member_of(facts))
        best = refusal
        if (refusal.can_be_diagnosed or refusal.query) and self._free_slots.acquire(blocking=False):
            diagnosing = self._thread.submit(partial(self._diagnose, call, facts, settings, refusal))
            if settings.reason_in_fault:
                with suppress(TimeoutError):
                    best = diagnosing.result(_LONGEST_TENANT_WAIT)
        else:
            self._record_refusal(call, refusal, ())
        reason = no_valid_host.reason_for_tenant(best) if settings.reason_in_fault else ""
        return no_valid_host.error_for_caller(refusal, reason)

    def _diagnose(
        self, call: Call, facts: GatheredFacts | None, settings: Settings, refusal: Refusal
    ) -> Refusal:
        """Diagnose and record a refusal. It is recorded even if the diagnosis fails."""
        hints: tuple[str, ...] = ()
        try:
            stopping = self._closing.is_set()
            if facts is not None and refusal.can_be_diagnosed and not stopping:
                picks = refusal.choices.picks if refusal.choices else ()
                findings = self._diagnoser.findings(facts, settings, call.message.arrived, picks)
                scheduler = partial(CallScheduler, self._state, settings, call, facts, on_a_copy=True)
                refusal = self._as_long_job(lambda: diagnosis.diagnosed(scheduler(), refusal, findings))
            elif refusal.query is not None and not stopping:
                hints = diagnosis.why_refused(self._placement, refusal.query)
        except Exception as error:
            extra = {"context": call.message.identity()}
            LOG.warning("Cannot work out the cause of a refusal: %s", database.brief(error), extra=extra)
        self._free_slots.release()
        self._record_refusal(call, refusal, hints)
        return refusal

    def _as_long_job(self, work: Callable[[], Refusal]) -> Refusal:
        """Run `work` on the scheduling thread, which may be stopping or waiting for the database."""
        result = self._queue.long_jobs.submit(Priority.DIAGNOSIS, work)
        deadline = time.monotonic() + _SCHEDULING_THREAD_TIMEOUT
        while not (result.done() or self._closing.is_set()) and time.monotonic() < deadline:
            wait([result], 0.1)
        result.cancel()
        return result.result(0)

    def _record_refusal(self, call: Call, refusal: Refusal, hints: tuple[str, ...]) -> None:
        request_id, summary = call.message.caller_text("request_id"), call.request.summary()
        entry = Entry(database.utcnow(), call.operation, request_id, None, summary, None, str(refusal))
        for server in call.servers:
            entry = replace(entry, resource_id=server, record=refusal.record, code=refusal.code, hints=hints)
            self._recorder.record(call.message, _subject(call, server), entry)

    def failed(self, message: Message, error: Exception) -> None:
        """Report a call that could not be decoded, or that raised an unexpected error."""
        named = message.args.get("instance_uuids")
        request_id, cause, code = message.caller_text("request_id"), database.brief(error), code_of(error)
        servers: Sequence[str | None] = [plain(s, 64) for s in named[:100]] if isinstance(named, list) else []
        for server in servers or [None]:
            entry = Entry(database.utcnow(), "select", request_id, server, {}, None, cause, code=code)
            self._recorder.record(message, f"server {server or '(unnamed)'}", entry)

    def drain(self, timeout: float) -> None:
        with suppress(TimeoutError):
            self._thread.submit(lambda: None).result(timeout)
        self._notifications.spool.drain(timeout)

"""The base classes of Cinder's RPC methods: deciding, claiming, failing and handling redeliveries."""

from __future__ import annotations

import logging
import math
import random
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import sqlalchemy as sa

from schedsvc.cinder import scheduling
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import lookups, tables, user_messages
from schedsvc.cinder.db.progress import Work
from schedsvc.cinder.state import GIGABYTES
from schedsvc.engine.entry import Entry, code_of
from schedsvc.engine.record import Record
from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.rpc.server import Receipt
from schedsvc.service.operation import Done, Operation
from schedsvc.service.plugin_lookups import PluginLookups
from schedsvc.service.waiting import Wait
from schedsvc.store import database, journal
from schedsvc.store.claims import Claim
from schedsvc.volume import specs
from schedsvc.volume.cinder_objects import OBJECTS
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import Fact, Facts, VolumeRequest

LOG = logging.getLogger(__name__)

# The replica that last held a message needs a moment to journal that its connection broke. That time is
# counted in our own transactions, five a second, because a stalled database holds up its write as well.
_JOURNAL_CHECKS = 10
# Time for one transaction of ours to commit. Galera applies every earlier write before it lets that happen.
_RECHECK_SECONDS = 0.5
_REPLICATION_CHECK_SECONDS = 0.2


class CinderOperation(Operation[Cycle]):
    def decode(self) -> None:
        """Read the arguments, before any transaction. Raising sends the request down its failure path."""


class Refusal(Exception):
    """No valid backend was found. The message is for operators; a tenant gets only a code."""

    code: str | None = None
    """The cause for the metrics and `explain`, if no filter gives one."""


class MaxAttemptsExceeded(Refusal):
    code = "attempts_spent"


class BadHint(Refusal):
    """A filter found the request invalid."""


class Obsolete(Exception):
    """The resource was deleted, or no longer needs this request."""

    log_level: ClassVar[int] = logging.INFO


class NeedsOperator(Obsolete):
    """The request cannot be carried out safely, and the resource may need an operator."""

    log_level = logging.WARNING


class Undeliverable(ValueError):
    """The broker would not take our cast, so no backend has it."""


class SchedulingOperation(CinderOperation):
    """An operation that ends in a cast to a backend, or else resets or fails its resource."""

    name: ClassVar[str]
    subject: ClassVar[str]
    """The argument that holds the resource."""

    def __init__(self, message: Message, receipt: Receipt | None = None) -> None:
        super().__init__(message, receipt)
        self.args = message.args
        self.resource_id = self.find_resource_id()
        self.request: VolumeRequest | None = None
        self.target: str | None = None
        """The backend or pool to which the request is confined."""
        self.server_host: str | None = None
        self.locating: Future[None] | None = None
        """The call that asks Nova where the hinted server is."""
        self.seed = random.getrandbits(48)
        self._record: Record | None = None
        self._journal_checks = 0
        self._row_first_missed: float | None = None
        self._lookups: defaultdict[int, PluginLookups] = defaultdict(PluginLookups)

    def given(self, argument: str, field: str) -> Any:
        """Return a field of an argument, or None, because the failure path must cope with any request."""
        fields = OBJECTS.fields(self.args.get(argument))
        return fields.get(field) if isinstance(fields, dict) else None

    def find_resource_id(self) -> str | None:
        in_spec = self.given("request_spec", f"{self.subject}_id")
        return specs.identifier(self.given(self.subject, "id")) or specs.identifier(in_spec)

    @abstractmethod
    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        """Write the choice, and return it with the messages that act on it. Raise before writing anything."""

    @abstractmethod
    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        """Write the failure, and add its reply and notifications to `done`."""

    def schedule(self, cycle: Cycle) -> Done:
        if self.resource_id is None:
            raise ValueError(f"the request names no {self.subject}")
        # If the look-up failed, it has set `error`, and the next run is `fail`.
        if self.locating is not None and (not self.locating.done() or self.error is not None):
            raise Wait(math.inf, futures=[self.locating])
        if ended := self._ended_before(cycle):
            return ended
        self._record = None
        try:
            chosen, send = self.assign(cycle, self.resource_id)
        except Refusal as refusal:
            return self.fail(cycle, refusal)
        except Obsolete as reason:
            return self._dropped(reason)
        return Done(send, [self._recording(cycle, chosen, None)])

    def fail(self, cycle: Cycle, error: Exception) -> Done:
        done = Done()
        if self.resource_id is not None:
            if ended := self._ended_before(cycle):
                return ended
            try:
                self.record_failure(cycle, self.resource_id, error, done)
            except Obsolete as reason:
                return self._dropped(reason)
            self.release_earlier_claims(cycle)
            if not self.message.call_id:
                journal.note(cycle.db, self.message.id, journal.REFUSED, cycle.now)
        cause = str(error) if isinstance(error, Refusal) else database.brief(error)
        code = error.code if isinstance(error, Refusal) else code_of(error)
        done.after_commit.append(self._recording(cycle, None, cause, code))
        done.send = done.send or self.message.reply_failure(error)
        return done

    def _ended_before(self, cycle: Cycle) -> Done | None:
        """Return the result if an earlier delivery has had its effect, or may have; otherwise None."""
        if not self.repeated:
            return None
        events = journal.events(cycle.db, self.message.id)
        if journal.REFUSED in events:
            # The quota is back and the user knows, so the request must not be placed after all.
            return Done()
        if journal.MAYBE_SENT in events:
            try:
                self.require_cast_lost(cycle)
            except Obsolete as reason:
                return self._dropped(reason)
            return None
        recent = time.monotonic() < self.message.arrived + tables.REPLICATION_LAG_SECONDS
        if self.message.redelivered and (recent or cycle.heartbeats_in_doubt) and self._own_claims(cycle):
            self._journal_checks += 1
            if self._journal_checks <= _JOURNAL_CHECKS:
                raise Wait(_REPLICATION_CHECK_SECONDS)
        return None

    def require_cast_lost(self, cycle: Cycle) -> None:
        """Handle a broker failure during our cast. Return only if no backend has the cast."""
        raise NeedsOperator(
            "the broker failed as it was passed on, so the backend may have it already; "
            f"if the {self.subject}'s status does not change, reset it"
        )

    def wait_for_replication(self) -> None:
        """Raise `Wait` while an unexpected row may only mean that our database node is behind."""
        now = time.monotonic()
        self._row_first_missed = self._row_first_missed or now
        lag_ends = self.message.arrived + tables.REPLICATION_LAG_SECONDS
        if now < max(lag_ends, self._row_first_missed + _RECHECK_SECONDS):
            raise Wait(_REPLICATION_CHECK_SECONDS)

    def row_missing(self) -> NeedsOperator:
        """Wait for a missing row, and then return the error. Cinder never removes a row that it deletes."""
        self.wait_for_replication()
        return NeedsOperator(
            f"it is still not in the database after {tables.REPLICATION_LAG_SECONDS} s; "
            "check that cinder-api uses the same database, and that replication works"
        )

    def find_row(self, cycle: Cycle, table: sa.Table, row_id: str) -> sa.RowMapping:
        """Return the row, even if it is marked as deleted."""
        if (row := tables.find_even_deleted(cycle.db, table, row_id)) is None:
            raise self.row_missing()
        return row

    def _own_claims(self, cycle: Cycle) -> list[Claim]:
        claims = cycle.claims.of_resource(self.resource_id or "")
        return [claim for claim in claims if claim.message_id == self.message.id]

    def _dropped(self, reason: Obsolete) -> Done:
        details = (self.name, self.subject, self.resource_id, reason)
        extra = {"context": self.message.identity()}
        log = partial(LOG.log, reason.log_level, "Dropped %s of %s %s: %s", *details, extra=extra)
        return Done(after_commit=[log])

    def _recording(
        self, cycle: Cycle, chosen: str | None, cause: str | None, code: str | None = None
    ) -> Callable[[], None]:
        subject = f"{self.subject} {self.resource_id or '(unnamed)'}"
        if self.request is not None and self.request.size:
            subject += f" ({self.request.size} GB)"
        summary = self.request.summary() if self.request else {}
        if self.target:
            summary["target"] = self.target
        request_id = self.message.caller_text("request_id")
        entry = Entry(
            cycle.now, self.name, request_id, self.resource_id, summary, chosen, cause, self._record, code
        )

        def record() -> None:
            cycle.state.publisher.record(self.message, subject, entry)
            if self.request and self.request.operation == "create_volume":
                cycle.settings.policy.observe(self.request)

        return record

    def with_facts(self, cycle: Cycle, request: VolumeRequest | None = None) -> VolumeRequest:
        """Return the request with the facts that the configured plugins need."""
        request = request or self.request
        assert request is not None
        needs, hinted = cycle.settings.policy.needs, {}
        if Fact.HINTED_VOLUMES in needs and (ids := request.all_hinted_ids):
            cycle.flush()
            project_id = self.message.caller_text("project_id")
            hinted = lookups.locations(cycle.db, ids, project_id, bool(self.message.caller("is_admin")))
        counts = cycle.volume_counts() if Fact.VOLUME_COUNTS in needs else {}
        extra_specs, volume_type = request.extra_specs, request.volume_type
        if "extra_specs" not in volume_type and (type_id := specs.identifier(volume_type.get("id"))):
            extra_specs = lookups.extra_specs(cycle.db, type_id)
        # A group has a request for each of its volume types.
        plugin_lookups = self._lookups[id(request)]
        request = replace(
            request,
            extra_specs=extra_specs,
            facts=Facts(hinted, counts, self.server_host, cycle.state.pool_cache.pool_named),
            config_options=cycle.settings.json_config.read(),
            origin={**request.origin, "context": self.message.context},
            seed=self.seed,
        )
        gathered = plugin_lookups.gathered(
            cycle.settings.policy, request, lambda: [pool.name for pool in cycle.pool_cache.fleet.hosts()]
        )
        return replace(request, gathered=gathered) if gathered else request

    def selection(self, cycle: Cycle) -> scheduling.Selection:
        """Return what to ask the selector. This writes nothing, so a shadow uses it too."""
        return scheduling.Selection(self.with_facts(cycle), self.target)

    def place(self, cycle: Cycle) -> Pool:
        selection = self.selection(cycle)
        self.release_earlier_claims(cycle)
        decision = scheduling.decide(cycle, self.message, selection)
        self._record = decision.record
        if decision.host is not None:
            return decision.host
        raise (BadHint if decision.record.blames_request else Refusal)(decision.record.cause())

    def release_earlier_claims(self, cycle: Cycle) -> None:
        cycle.claims.release(self._own_claims(cycle))

    def claim(
        self,
        cycle: Cycle,
        pool: Pool,
        work: Work,
        gigabytes: int,
        goal: int | None = None,
        detail: Mapping[str, object] | None = None,
    ) -> None:
        """Claim space in the pool. `goal` is the size that the volume will have."""
        assert self.resource_id is not None
        if gigabytes > 0:
            claim = Claim(
                service="volume",
                backend=pool.backend,
                target=pool.name,
                amounts={GIGABYTES: gigabytes},
                work=work,
                resource_id=self.resource_id,
                message_id=self.message.id,
                created_at=cycle.now,
                goal=goal,
                detail=detail,
            )
            cycle.claims.add(claim)

    def add_user_message(
        self, cycle: Cycle, action: user_messages.Action, detail: str, project_id: object = None
    ) -> None:
        """Add a user message. `project_id` is for a caller that has none, such as a system administrator."""
        caller = self.message.caller_text
        project = caller("project_id") or project_id or self.given(self.subject, "project_id")
        if isinstance(project, str) and self.resource_id is not None:
            add = partial(user_messages.add, cycle.db, action, detail, self.resource_id, project_id=project)
            add(request_id=caller("request_id"), now=cycle.now, ttl=cycle.settings.message_ttl)

    def notify_failure(
        self, cycle: Cycle, done: Done, error: Exception, state: object, method: str = ""
    ) -> None:
        publisher, method = cycle.state.publisher, method or self.name

        def send() -> None:
            spec = OBJECTS.flattened(self.args.get("request_spec"))
            spec = spec if isinstance(spec, dict) else {}
            # Consumers of these events match on Cinder's name for the exception.
            no_valid_backend = f"NoValidBackend({f'No valid backend was found. {error}'!r})"
            reason = no_valid_backend if isinstance(error, Refusal) else database.brief(error)
            payload: dict[str, object] = {"request_spec": spec, f"{self.subject}_id": self.resource_id}
            if self.subject == "volume":
                payload["volume_properties"] = spec.get("volume_properties", {})
            payload |= {"state": state, "method": method, "reason": reason}
            publisher.notify(self.message.identity(), "error", "scheduler", f"scheduler.{method}", payload)

        if publisher.notifying:
            done.after_commit.append(send)


def detail_of(error: Exception) -> str:
    no_room = isinstance(error, Refusal) and not isinstance(error, BadHint)
    return user_messages.NO_BACKEND if no_room else user_messages.UNKNOWN_ERROR

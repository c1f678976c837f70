"""What the methods that place something have in common."""

from __future__ import annotations

import logging
import math
import random
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping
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

# The replica that last held a message needs a moment to note that its connection broke. That is counted
# in our own transactions, five a second, because a database that stalls holds up its note as well.
_LOOKS_FOR_PEERS_NOTE = 10
# Time for one transaction of ours to commit. Galera applies every earlier write before it lets that happen.
_SECOND_LOOK_SECONDS = 0.5
_REPLICATION_CHECK_SECONDS = 0.2


class CinderOperation(Operation[Cycle]):
    def decode(self) -> None:
        """Read the arguments, before any transaction. Raising sends the request down its failure path."""


class Refusal(Exception):
    """Nowhere fits. Its text is for operators; a tenant gets only a code."""

    code: str | None = None
    """For the metrics and `explain`, where no funnel tells the cause."""


class AttemptsSpent(Refusal):
    code = "attempts_spent"


class BadHint(Refusal):
    """A filter could make nothing of the request."""


class Unwanted(Exception):
    """The resource was deleted, or has moved on without us."""

    log_level: ClassVar[int] = logging.INFO


class Unresolved(Unwanted):
    """The request cannot be carried out safely, and the resource may need an operator."""

    log_level = logging.WARNING


class Undeliverable(ValueError):
    """The broker would not take our cast, so no backend has it."""


class SchedulingOperation(CinderOperation):
    """Ends in a cast to a backend, or in the resource being set back or failed."""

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
        self._looks_for_note = 0
        self._row_first_missed: float | None = None
        self._gatherings: defaultdict[int, PluginLookups] = defaultdict(PluginLookups)

    def given(self, argument: str, field: str) -> Any:
        """A field of an argument, or None: the failure path must cope with any request."""
        fields = OBJECTS.fields(self.args.get(argument))
        return fields.get(field) if isinstance(fields, dict) else None

    def find_resource_id(self) -> str | None:
        return specs.identifier(self.given(self.subject, "id")) or specs.identifier(
            self.given("request_spec", f"{self.subject}_id")
        )

    @abstractmethod
    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        """Write the choice, and return it with the messages that act on it. Raise before writing anything."""

    @abstractmethod
    def give_up(self, cycle: Cycle, resource_id: str, error: Exception, outcome: Done) -> None:
        """Write the failure, and add to `outcome` whatever tells of it."""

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
        except Unwanted as reason:
            return self._dropped(reason)
        return Done(send, [self._recording(cycle, chosen, None)])

    def fail(self, cycle: Cycle, error: Exception) -> Done:
        outcome = Done()
        if self.resource_id is not None:
            if ended := self._ended_before(cycle):
                return ended
            try:
                self.give_up(cycle, self.resource_id, error, outcome)
            except Unwanted as reason:
                return self._dropped(reason)
            self.release_earlier_claims(cycle)
            if not self.message.call_id:
                journal.note(cycle.db, self.message.id, journal.REFUSED, cycle.now)
        cause = str(error) if isinstance(error, Refusal) else database.brief(error)
        code = error.code if isinstance(error, Refusal) else code_of(error)
        outcome.after_commit.append(self._recording(cycle, None, cause, code))
        outcome.send = outcome.send or self.message.reply_failure(error)
        return outcome

    def _ended_before(self, cycle: Cycle) -> Done | None:
        """What is left to do where an earlier delivery has already had its effect, or may have."""
        if not self.repeated:
            return None
        events = journal.events(cycle.db, self.message.id)
        if journal.REFUSED in events:
            # The quota is back and the user knows, so a second opinion must not act.
            return Done()
        if journal.MAYBE_SENT in events:
            try:
                self.require_cast_lost(cycle)
            except Unwanted as reason:
                return self._dropped(reason)
            return None
        recent = time.monotonic() < self.message.arrived + tables.REPLICATION_LAG_SECONDS
        if self.message.redelivered and (recent or cycle.heartbeats_in_doubt) and self._own_claims(cycle):
            self._looks_for_note += 1
            if self._looks_for_note <= _LOOKS_FOR_PEERS_NOTE:
                raise Wait(_REPLICATION_CHECK_SECONDS)
        return None

    def require_cast_lost(self, cycle: Cycle) -> None:
        """The broker failed as we passed the request on. Return only if no backend has our cast."""
        raise Unresolved(
            "the broker failed as it was passed on, so the backend may have it already; "
            f"if the {self.subject}'s status does not change, reset it"
        )

    def wait_for_replication(self) -> None:
        """A row is not as the request implies. Raises `Wait` while our database node may just be behind."""
        now = time.monotonic()
        self._row_first_missed = self._row_first_missed or now
        if (
            now < self.message.arrived + tables.REPLICATION_LAG_SECONDS
            or now < self._row_first_missed + _SECOND_LOOK_SECONDS
        ):
            raise Wait(_REPLICATION_CHECK_SECONDS)

    def row_missing(self) -> Unresolved:
        """Cinder only marks a row as deleted, so one that is not there at all is waited for first."""
        self.wait_for_replication()
        return Unresolved(
            f"it is still not in the database after {tables.REPLICATION_LAG_SECONDS} s; "
            "check that cinder-api uses the same database, and that replication works"
        )

    def find_row(self, cycle: Cycle, table: sa.Table, row_id: str) -> sa.RowMapping:
        """It may be marked as deleted."""
        if (row := tables.find_even_deleted(cycle.db, table, row_id)) is None:
            raise self.row_missing()
        return row

    def _own_claims(self, cycle: Cycle) -> list[Claim]:
        return [
            c for c in cycle.claims.of_resource(self.resource_id or "") if c.message_id == self.message.id
        ]

    def _dropped(self, reason: Unwanted) -> Done:
        details = (self.name, self.subject, self.resource_id, reason)
        extra = {"context": self.message.identity()}
        log = partial(LOG.log, reason.log_level, "Dropped %s of %s %s: %s", *details, extra=extra)
        return Done(after_commit=[log])

    def _recording(
        self, cycle: Cycle, chosen: str | None, cause: str | None, code: str | None = None
    ) -> partial[None]:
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
        return partial(cycle.state.outlet.record, self.message, subject, entry)

    def informed(self, cycle: Cycle, request: VolumeRequest | None = None) -> VolumeRequest:
        """The request with the facts that the configured plugins need."""
        request = request or self.request
        assert request is not None
        # A group has a request for each of its volume types.
        gathering = self._gatherings[id(request)]
        needs, hinted = cycle.settings.policy.needs, {}
        if Fact.HINTED_VOLUMES in needs:
            ids = [
                each for hint in ("same_host", "different_host") for each in request.hinted_ids(hint) or ()
            ]
            if ids:
                cycle.flush()
                project, is_admin = (
                    self.message.caller_text("project_id"),
                    bool(self.message.caller("is_admin")),
                )
                hinted = lookups.homes(cycle.db, ids, project, is_admin)
        counts = cycle.volume_counts() if Fact.VOLUME_COUNTS in needs else {}
        extra_specs = request.extra_specs
        if "extra_specs" not in request.volume_type and (
            type_id := specs.identifier(request.volume_type.get("id"))
        ):
            extra_specs = lookups.extra_specs(cycle.db, type_id)
        request = replace(
            request,
            extra_specs=extra_specs,
            facts=Facts(hinted, counts, self.server_host),
            config_options=cycle.settings.json_config.read(),
            origin={**request.origin, "context": self.message.context},
            seed=self.seed,
        )
        gathered = gathering.gathered(
            cycle.settings.policy, request, lambda: [pool.name for pool in cycle.pool_cache.fleet.hosts()]
        )
        return replace(request, gathered=gathered) if gathered else request

    def question(self, cycle: Cycle) -> scheduling.Question:
        """It only reads."""
        return scheduling.Question(self.informed(cycle), self.target)

    def place(self, cycle: Cycle) -> Pool:
        question = self.question(cycle)
        self.release_earlier_claims(cycle)
        decision = scheduling.decide(cycle, self.message, question)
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
        """`goal` is the size that the volume will have."""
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

    def tell_user(
        self, cycle: Cycle, action: user_messages.Action, detail: str, project_id: object = None
    ) -> None:
        """`project_id` is for a caller that has none, such as a system administrator."""
        project = (
            self.message.caller_text("project_id") or project_id or self.given(self.subject, "project_id")
        )
        if isinstance(project, str) and self.resource_id is not None:
            user_messages.add(
                cycle.db,
                action,
                detail,
                self.resource_id,
                project_id=project,
                request_id=self.message.caller_text("request_id"),
                now=cycle.now,
                ttl=cycle.settings.message_ttl,
            )

    def notify_failure(
        self, cycle: Cycle, outcome: Done, error: Exception, state: object, method: str = ""
    ) -> None:
        outlet, method = cycle.state.outlet, method or self.name

        def send() -> None:
            spec = OBJECTS.flattened(self.args.get("request_spec"))
            spec = spec if isinstance(spec, dict) else {}
            # Consumers of these events match on Cinder's name for the exception.
            refused = isinstance(error, Refusal)
            reason = (
                f"NoValidBackend({f'No valid backend was found. {error}'!r})"
                if refused
                else database.brief(error)
            )
            payload = {"request_spec": spec, f"{self.subject}_id": self.resource_id}
            if self.subject == "volume":
                payload["volume_properties"] = spec.get("volume_properties", {})
            rest = {"state": state, "method": method, "reason": reason}
            outlet.notify(
                self.message.identity(), "error", "scheduler", f"scheduler.{method}", {**payload, **rest}
            )

        if outlet.notifying:
            outcome.after_commit.append(send)


def detail_of(error: Exception) -> str:
    no_room = isinstance(error, Refusal) and not isinstance(error, BadHint)
    return user_messages.NO_BACKEND if no_room else user_messages.UNKNOWN_ERROR

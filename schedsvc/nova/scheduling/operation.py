"""One `select_destinations` call, phase by phase. `service.loop` runs the phases.

The order is what makes it safe: reserve, commit, confirm the hosts, write the allocations to Placement, mark
the reservations granted, and only then reply.

A decision that takes too long for the transaction is planned outside it, on a copy of the hosts. The
transaction then only checks that the planned hosts still pass, and replaces those that do not.
"""

import logging
import threading
import time
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial

import sqlalchemy as sa

from schedsvc.compute.refusal import Refusal
from schedsvc.compute.selector import HostChoices
from schedsvc.engine import checkpoints
from schedsvc.nova import request, wire
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.placement.client import Refused, Unavailable
from schedsvc.nova.placement.providers import Offered
from schedsvc.nova.placement.writer import NotWritten, ProviderChanged
from schedsvc.nova.reservations.changes import (
    Chosen,
    EarlierDeliveries,
    ExistingAllocations,
    RequestReservations,
)
from schedsvc.nova.reservations.reconciler import LINGER
from schedsvc.nova.scheduling import confirm, no_valid_host
from schedsvc.nova.scheduling.bind import Binder, OtherDelivery, WriteInDoubt
from schedsvc.nova.scheduling.components import Components
from schedsvc.nova.scheduling.conductor import Conductor
from schedsvc.nova.scheduling.gather import GatheredFacts, Gatherer
from schedsvc.nova.scheduling.repeats import AlreadyAnswered, Repeats, Selections
from schedsvc.nova.scheduling.retries import Retries
from schedsvc.nova.scheduling.schedule import CallScheduler, NoHost
from schedsvc.nova.settings import Settings
from schedsvc.rpc.messages import Message
from schedsvc.rpc.server import Receipt
from schedsvc.service.long_jobs import Priority, cancel_after
from schedsvc.service.operation import BlockingOperation, Done, Interrupted, Retry
from schedsvc.service.recorder import observer_for

LOG = logging.getLogger(__name__)

_LEASE_MARGIN_SECONDS = 30
_SERVERS_AHEAD = 63
# A server that had not landed when it was read must still have its reservation when we decide.
_FACTS_GOOD_FOR = LINGER.total_seconds() * 2 / 3
_CPU_SECONDS_IN_TRANSACTION = 0.05
# After this many plans that other calls made obsolete, the transaction takes as long as it must.
_MOST_PLANS = 3


def _check_interrupted(stopping: threading.Event, receipt: Receipt | None) -> None:
    if stopping.is_set() or not (receipt is None or receipt.valid):
        raise Interrupted


class SelectDestinations(BlockingOperation[sa.Connection]):
    def __init__(
        self, components: Components, settings: Settings, message: Message, receipt: Receipt | None
    ) -> None:
        super().__init__(message, receipt)
        self._components, self._clients, self._settings = components, components.clients, settings
        # It is not a method, so that the helpers do not refer back to us and an ended call is freed at once.
        self._check_interrupted = partial(_check_interrupted, components.stopping, receipt)
        self._facts: GatheredFacts | None = None
        self._decision: Chosen | NoHost | EarlierDeliveries | None = None
        self._needs_plan = False
        self._planned: HostChoices | None = None
        self._plans = 0
        self._chosen: Chosen | None = None
        """It stays None if another delivery of the call chose the hosts."""
        self._existing: dict[str, ExistingAllocations] | None = None
        """The allocations that the servers have already. None means that they must be read."""
        self._may_hold_reservations = False

    def decode(self) -> None:
        components, clients, check = self._components, self._clients, self._check_interrupted
        self._call = call = request.decode(self.message)
        # A large call shares Placement's time with the others, and they may be as many.
        servers = 2 * len(call.servers) + _SERVERS_AHEAD
        lease = clients.placement.write_timeout(servers) + _LEASE_MARGIN_SECONDS
        self._reservations = RequestReservations(components.state.reservations, call, components.owner, lease)
        self._reads = CellReads()
        self._reads.needed.update(filter(None, [call.request.destination.cell]))
        self._gatherer = Gatherer(clients, self._settings, call, self._reads)
        self._conductor = Conductor(clients, call, self._reads)
        self._binder = Binder(components, call, self._reservations, check)
        self._repeats = Repeats(components, call, self._reservations, self._binder, self._conductor, check)
        self._retries = Retries(components, self._settings, call, self._gatherer, lease, check)
        self._is_repeat = call.claims and self.message.redelivered
        self._must_check_history = True

    def gather(self) -> Done | None:
        self._check_interrupted()
        self._plans = 0
        if self._must_check_history and (selections := self._check_history()):
            return self._reply(selections)
        self._retries.check_limit()
        self._facts = self._gather_facts(self._retries.fresh_since)
        self._facts.check_for_candidates()
        if self._existing is None:
            existing = self._clients.retrying(self._repeats.read_existing, self._check_interrupted)
            self._existing = self._binder.empty_consumers.reusing(existing)
        self._may_hold_reservations = self._call.claims
        return None

    def _check_history(self) -> Selections | None:
        """Return the hosts of an earlier delivery of this call, if they stand. Raise if nobody wants any."""
        self._must_check_history = self._may_hold_reservations = False
        self._existing = None if self._call.is_move and self._call.claims else {}
        if self._is_repeat:
            selections = self._repeats.earlier_reply(self._still_match)
            if selections and self._chosen and self._chosen.selections != selections:
                self._chosen = None
            return selections
        if self._call.claims and self._conductor.may_have_timed_out():
            self._clients.retrying(self._conductor.check_is_waiting, self._check_interrupted)
        return None

    def _gather_facts(self, since: float) -> GatheredFacts:
        return self._clients.retrying(partial(self._gatherer.gather, since), self._check_interrupted)

    def _still_match(self, selections: Selections) -> bool:
        try:
            return confirm.still_match(self._gather_facts(self.message.arrived), selections)
        except Refusal:
            return False

    def _scheduler(self, on_a_copy: bool = False) -> CallScheduler:
        assert self._facts is not None
        return CallScheduler(self._components.state, self._settings, self._call, self._facts, on_a_copy)

    def schedule(self, cycle: sa.Connection) -> None:
        facts, self._decision, self._needs_plan = self._facts, None, False
        assert facts is not None
        assert self._existing is not None
        if facts.servers and time.monotonic() > facts.servers_read_at + _FACTS_GOOD_FOR:
            return
        # With debug logging, a decision that began again would log its hosts twice.
        unlimited = self._plans >= _MOST_PLANS or observer_for(self.message) is not None
        try:
            with nullcontext() if unlimited else cancel_after(_CPU_SECONDS_IN_TRANSACTION):
                self._decision = self._reservations.choose(
                    cycle, self._scheduler(), self._existing, self._retries.avoid, self._planned
                )
        except checkpoints.Cancelled:
            self._needs_plan = True

    def _plan(self) -> Future[None] | None:
        """Decide in a long job. It queues the transaction itself, so that the next plan sees its hosts."""
        self._check_interrupted()
        scheduler, busy = self._scheduler(on_a_copy=True), self._reservations.busy_providers()
        decision = scheduler.decide(self._retries.avoid, busy, None, self._planned)
        self._plans += 1
        if isinstance(decision, NoHost):
            self._decision, self._planned, self._needs_plan = decision, None, False
            return None
        self._planned = decision.choices
        return self._components.queue.transact(self.message.method, self.schedule)

    def bind(self) -> Done | Retry:
        priority = Priority.SEVERAL_SERVERS if len(self._call.servers) > 1 else Priority.ONE_SERVER
        while self._needs_plan:
            if transaction := self._components.queue.long_jobs.submit(priority, self._plan).result():
                transaction.result()
            self.decided_at = time.monotonic()
        decision = self._decision
        if decision is None:
            return Retry()
        if isinstance(decision, EarlierDeliveries):
            raise OtherDelivery
        if isinstance(decision, NoHost):
            self._may_hold_reservations = False
            return self._retries.before_refusing(decision) or self._end_without_hosts(decision.refusal)
        if not confirm.hosts_are_unchanged(self._clients, self._call, decision.choices, self._reads):
            return self._retries.after_change()
        offer = decision.offer
        unconfirmed = confirm.from_cached_responses(self._call, decision.choices, offer) if offer else []
        if offer and confirm.uses_older_fallback(unconfirmed, offer):
            return self._retries.after_change(read_again=True)
        if self._call.claims:
            retry = self._allocate(decision, unconfirmed)
        else:
            changed = self._components.writer.providers.changed(unconfirmed)
            retry = self._retries.after_providers_changed(changed) if changed else None
        if retry:
            return retry
        self._chosen = decision
        return self._reply(decision.selections)

    def _allocate(self, chosen: Chosen, unconfirmed: list[Offered]) -> Retry | None:
        if not self._binder.wait_for_leases(chosen.blockers):
            return Retry()
        self._check_interrupted()
        try:
            self._binder.allocate(chosen.reservations, unconfirmed)
        except (OtherDelivery, WriteInDoubt):
            self._chosen = chosen
            self._repeats.unanswered += chosen.reservations
            raise
        except Interrupted:
            # Some slices have been written. The next delivery needs the reservations to write the rest.
            self._may_hold_reservations = False
            raise
        except ProviderChanged as reason:
            return self._retries.after_providers_changed(reason.changed)
        except NotWritten:
            return self._retries.after_change()
        except Refused as refusal:
            if refusal.consumer_changed:
                self._existing = None
            sources = self._facts.sources if self._facts else ()
            return self._retries.after_refused_write(refusal, chosen.reservations, sources)
        finally:
            self._repeats.unanswered += self._binder.take_left_behind()
        return None

    def recover(self, error: Exception) -> Done | Retry:
        if isinstance(error, WriteInDoubt):
            if retry := self._retries.while_placement_is_down():
                return self._as_repeat(retry)
            self._binder.abandon()
            return self._refuse(no_valid_host.because_of_placement(error.cause))
        try:
            if retry := self._retries.after_error(error):
                return retry
        except Exception as later_error:
            return self._end_without_hosts(later_error)
        return self._end_without_hosts(error)

    def _end_without_hosts(self, error: Exception) -> Done | Retry:
        if self._may_hold_reservations:
            self._components.transact("withdrawal of reservations", lambda _: self._reservations.withdraw())
        if isinstance(error, OtherDelivery):
            return self._as_repeat(Retry())
        if isinstance(error, AlreadyAnswered):
            text = "Ignoring a repeated select_destinations call for server %s: %s"
            LOG.info(text, self._call.servers[0], error, extra={"context": self.message.identity()})
            return Done()
        if not isinstance(error, Refusal | Unavailable | Refused):
            raise error
        # The allocations of another delivery may be the very reason for this refusal.
        if self._call.claims and self._components.transact("check for a repeat", self._reservations.earlier):
            return self._as_repeat(Retry())
        return self._refuse(
            error if isinstance(error, Refusal) else no_valid_host.because_of_placement(error)
        )

    def _as_repeat(self, retry: Retry) -> Retry:
        """Start again from what the ledger and Placement say about this call."""
        self._is_repeat = self._must_check_history = True
        return retry

    def _reply(self, selections: Selections) -> Done:
        call, hosts = self._call, [wire.as_plain_host(of_server[0]) for of_server in selections]
        done = Done(self.message.reply(selections if call.wants_objects else hosts))
        if not self._repeats.reported_before:
            names = [host["host"] for host in hosts]
            done.after_commit.append(
                partial(self._components.reporter.placed, call, self._facts, self._chosen, names)
            )
            self._observe()
        return done

    def _observe(self) -> None:
        for _ in self._call.servers if self._call.operation == "boot" else ():
            self._settings.policy.observe(self._call.request)

    def _refuse(self, refusal: Refusal) -> Done:
        self._observe()
        error = self._components.reporter.refused(self._call, self._facts, self._settings, refusal)
        return Done(self.message.reply_failure(error))

    def fail(self, cycle: sa.Connection, error: Exception) -> Done:
        report = partial(self._components.reporter.failed, self.message, error)
        return Done(self.message.reply_failure(error), [report])

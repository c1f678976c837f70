"""One `select_destinations` call from start to end, on a thread of its own."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from schedsvc.compute.refusal import Refusal
from schedsvc.engine.envelopes import Envelope
from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.placement.client import Refused, ServerError, Unavailable
from schedsvc.nova.placement.providers import Offered
from schedsvc.nova.placement.writer import MOST_PER_BATCH, NotWritten, Overtaken
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.changes import Base, Chosen, Earlier, NoRoom, RequestReservations
from schedsvc.nova.reservations.reconciler import LINGER
from schedsvc.nova.scheduling import confirm, no_valid_host
from schedsvc.nova.scheduling.bind import Binder, Office, OtherDelivery, WriteInDoubt
from schedsvc.nova.scheduling.conductor import Conductor, TooLate
from schedsvc.nova.scheduling.gather import GatheredFacts, Gatherer
from schedsvc.nova.scheduling.repeats import Repeats
from schedsvc.nova.scheduling.schedule import Chooser
from schedsvc.nova.settings import Settings

T = TypeVar("T")

_LEASE_MARGIN_SECONDS = 30
_LEASES_TO_AWAIT_ROLLBACK = 2
_OUTAGE_PAUSE = 1.0
# Confirming more hosts than this one by one costs Placement more than answering afresh.
_MOST_CONFIRMED = 16
_SETBACKS_PER_LOOK = 3
_MOST_SETBACKS = 200
_FACTS_GOOD_FOR = LINGER.total_seconds() * 2 / 3
_PLACEMENT_PATIENCE = 60


class SelectDestinations:
    def __init__(
        self, office: Office, settings: Settings, call: Call, check_wanted: Callable[[], None]
    ) -> None:
        """`check_wanted` raises Dropped once nobody is waiting for the answer."""
        self.chosen: Chosen | None = None
        """Unset if an earlier delivery chose."""
        self.survey: GatheredFacts | None = None
        self.decided_at = 0.0
        self._office, self._cloud, self._desk = office, office.cloud, office.desk
        self._settings = settings
        self._call = call
        self._check_wanted = check_wanted
        longest_write = office.cloud.placement.write_timeout(len(call.servers) + MOST_PER_BATCH)
        lease = longest_write + _LEASE_MARGIN_SECONDS
        self._book = RequestReservations(self._desk.state.reservations, call, self._desk.owner, lease)
        self._attempts = Binder(office, call, self._book, check_wanted)
        self._reads = CellReads()
        self._reads.needed.update(filter(None, [call.request.destination.cell]))
        self._conductor = Conductor(office.cloud, call, self._reads)
        self._repeats = Repeats(office, call, self._book, self._attempts, self._conductor, check_wanted)
        self._surveyor = Gatherer(office.cloud, settings, call, self._reads)
        arrived = call.message.arrived
        self._since = arrived if len(call.servers) > _MOST_CONFIRMED else arrived - settings.max_age
        self._bases: dict[str, Base] | None = None
        """None until they are read. A new server is taken to hold nothing, until Placement says otherwise."""
        self._refused_on: Counter[str] = Counter()
        self._setbacks = 0
        self._doubt_since: float | None = None
        self._placement_failed_at: float | None = None
        self._holds_reservations = False

    @property
    def reported_before(self) -> bool:
        return self._repeats.reported_before

    def run(self) -> list[list[Envelope]]:
        """For each server, its host and then the alternates."""
        # A redelivery shows that the earlier holder has lost the call. A republished copy does not.
        repeated = take_over = self._call.claims and self._call.message.redelivered
        while True:
            try:
                return self._serve(repeated, take_over)
            except OtherDelivery:
                repeated, take_over = True, False
            except WriteInDoubt as doubt:
                if not self._wait_for_placement():
                    self._attempts.abandon()
                    raise no_valid_host.because_of_placement(doubt.cause) from None
                repeated, take_over = True, False

    def _serve(self, repeated: bool, take_over: bool) -> list[list[Envelope]]:
        self._holds_reservations = False
        self._bases = None if self._call.is_move and self._call.claims else {}
        try:
            if repeated and (selections := self._repeats.earlier_answer(take_over, self._still_suit)):
                self.chosen = self.chosen if self.chosen and self.chosen.selections == selections else None
                return selections
            if not repeated and self._call.claims and self._conductor.may_have_timed_out():
                self._patiently(self._conductor.check_is_waiting)
            return self._select()
        except WriteInDoubt:
            raise
        except Exception as error:
            refused = isinstance(error, Refusal | Unavailable | Refused)
            if self._holds_reservations:
                self._desk.do("withdrawal", self._book.withdraw)
            # Another delivery's claims may be the very reason for this refusal.
            if refused and self._call.claims and self._desk.start("look-up", self._book.earlier).result():
                raise OtherDelivery from None
            if isinstance(error, Unavailable | Refused):
                raise no_valid_host.because_of_placement(error) from None
            raise

    def _patiently(self, work: Callable[[], T]) -> T:
        return self._cloud.patiently(work, self._check_wanted)

    def _still_suit(self, selections: list[list[Envelope]]) -> bool:
        try:
            survey = self._patiently(partial(self._surveyor.survey, self._call.message.arrived))
        except Refusal:
            return False
        return confirm.still_suit(survey, selections)

    def _select(self) -> list[list[Envelope]]:
        while self._setbacks < _MOST_SETBACKS:
            try:
                result = self._try_once()
            except TooLate:
                raise
            except Refusal as refusal:
                result = NoRoom(refusal, doubtful=False)
            except Unavailable as error:
                if not (
                    self._outlast_outage() or (isinstance(error, ServerError) and self._wait_for_placement())
                ):
                    raise
                continue
            if isinstance(result, Chosen):
                self.chosen = result
                return result.selections
            if result is not None and not self._look_again(result):
                raise result.refusal
        cause = f"{_MOST_SETBACKS} choices in a row were overtaken by changes or refused by Placement"
        raise Refusal(cause, code="claims_keep_failing")

    def _try_once(self) -> Chosen | NoRoom | None:
        """None asks for another try."""
        call = self._call
        survey = self.survey = self._patiently(partial(self._surveyor.survey, self._since))
        survey.check_for_candidates()
        if self._bases is None:
            self._bases = self._attempts.empty_consumers.reusing(self._patiently(self._repeats.read_bases))
        self._holds_reservations = call.claims
        result = self._desk.start("select_destinations", partial(self._choose, survey, self._bases)).result()
        self.decided_at = time.monotonic()
        if isinstance(result, Earlier):
            raise OtherDelivery
        if not isinstance(result, Chosen):
            self._holds_reservations = result is None and call.claims
            return result
        if not confirm.hosts_hold(self._cloud, call, result.plan, self._reads):
            self._set_back()
            return None
        unconfirmed = confirm.from_older_answers(call, result.plan, result.offer) if result.offer else []
        if result.offer and confirm.uses_older_fallback(unconfirmed, result.offer):
            self._set_back(look_afresh=True)
            return None
        if call.claims:
            return self._claim(result, unconfirmed)
        if self._office.writer.providers.broken(unconfirmed):
            self._set_back(look_afresh=True)
            return None
        return result

    def _choose(
        self, survey: GatheredFacts, bases: dict[str, Base], db: sa.Connection
    ) -> Chosen | NoRoom | Earlier | None:
        if survey.servers and time.monotonic() > survey.servers_read_at + _FACTS_GOOD_FOR:
            return None
        barred = {provider for provider, count in self._refused_on.items() if count > 1}
        return self._book.choose(
            db, Chooser(self._desk.state, self._settings, self._call, survey), bases, barred
        )

    def _claim(self, chosen: Chosen, unconfirmed: list[Offered]) -> Chosen | None:
        if not self._attempts.wait_turn(chosen.blockers, patient=False):
            return None
        self._check_wanted()
        try:
            self._attempts.claim(chosen.reservations, unconfirmed)
        except (OtherDelivery, WriteInDoubt):
            self.chosen = chosen
            self._repeats.unanswered += chosen.reservations
            raise
        except NotWritten as why:
            self._set_back(look_afresh=isinstance(why, Overtaken))
            return None
        except Refused as refusal:
            self._after_refused_claim(chosen, refusal)
            return None
        return chosen

    def _after_refused_claim(self, chosen: Chosen, refusal: Refused) -> None:
        self._attempts.empty_consumers.note(refusal, chosen.reservations)
        if refusal.consumer_changed:
            self._bases = None
            time.sleep(_OUTAGE_PAUSE if refusal.consumer_is_empty else 0.05)
            self._set_back()
            return
        used = {provider for each in chosen.reservations for provider in each.intent.taken}
        if not (used & refusal.uuids) and refusal.status != 409:
            raise refusal
        at_fault = used & refusal.uuids or used
        alone = len(chosen.reservations) == 1
        if alone or self._since >= self._call.message.arrived:
            self._refused_on.update(at_fault)
        for wanted, answer in self.survey.sources if self.survey and alone else ():
            answer.exclude(wanted, at_fault)
        # Of several servers on a provider, some might fit, and only Placement knows how many.
        self._set_back(look_afresh=not alone)

    def _set_back(self, look_afresh: bool = False) -> None:
        self._setbacks += 1
        if look_afresh or not self._setbacks % _SETBACKS_PER_LOOK:
            self._since = time.monotonic()

    def _wait_for_placement(self) -> bool:
        """Pause before another try. False once Placement has had its time."""
        now = time.monotonic()
        self._placement_failed_at = self._placement_failed_at or now
        if now > self._placement_failed_at + _PLACEMENT_PATIENCE:
            return False
        time.sleep(_OUTAGE_PAUSE)
        return True

    def _outlast_outage(self) -> bool:
        """Whether the database has just been away, so that another try may well go better."""
        self._patiently(lambda: self._cloud.aggregates.since(time.monotonic()).result())
        if not self._cloud.recovering:
            return False
        time.sleep(_OUTAGE_PAUSE)
        self._since = time.monotonic()
        return True

    def _look_again(self, no_room: NoRoom) -> bool:
        """A refusal stands only on state that is newer than the call, with no claim in doubt."""
        arrived, now = self._call.message.arrived, time.monotonic()
        if self._since < arrived or self._office.reconciler.latest.began < arrived:
            self._patiently(lambda: self._office.reconciler.latest.since(arrived).result())
            self._since = max(self._since, arrived)
            return True
        if self._surveyor.wait_for_skipped_cells(no_room.refusal) or self._outlast_outage():
            return True
        self._doubt_since = self._doubt_since or now
        waited = now - self._doubt_since
        rollback = _LEASES_TO_AWAIT_ROLLBACK * self._book.lease_seconds if no_room.awaits_rollback else 0
        if not no_room.doubtful or waited >= self._settings.settle_timeout + rollback:
            return False
        time.sleep(min(0.05 + waited / 2, 1))
        self._since = time.monotonic()
        return True

"""One `select_destinations` call from start to end, on a thread of its own."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TypeVar

from sqlalchemy import exc

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.nova import claiming, confirming, progress
from schedsvc.nova.attempts import Attempts, Office
from schedsvc.nova.calls import Call
from schedsvc.nova.choosing import Chooser
from schedsvc.nova.claiming import MOST_PER_BATCH, NotWritten, Overtaken
from schedsvc.nova.placement import Refused, Unavailable
from schedsvc.nova.providers import Offered
from schedsvc.nova.refusal import Refusal
from schedsvc.nova.reserving import Base, Book, Chosen, NoRoom
from schedsvc.nova.review import LINGER
from schedsvc.nova.settings import Settings
from schedsvc.nova.survey import Survey, Surveyor
from schedsvc.rpc.objects import Envelope
from schedsvc.store import database

T = TypeVar("T")

_LEASE_MARGIN_SECONDS = 30
_OUTAGE_PAUSE = 0.5
# Confirming more hosts than this one by one costs Placement more than answering afresh.
_MOST_CONFIRMED = 16
_SETBACKS_PER_LOOK = 3
_MOST_SETBACKS = 200
_FACTS_GOOD_FOR = LINGER.total_seconds() * 2 / 3
_CALLER_PATIENCE = 60


class Selecting:
    def __init__(
        self, office: Office, settings: Settings, call: Call, check_wanted: Callable[[], None]
    ) -> None:
        """`check_wanted` raises Dropped once nobody is waiting for the answer."""
        self.chosen: Chosen | None = None
        """Unset if an earlier delivery chose."""
        self.survey: Survey | None = None
        self.decided_at = 0.0
        self._office, self._cloud, self._desk = office, office.cloud, office.desk
        self._settings = settings
        self._call = call
        self._check_wanted = check_wanted
        lease = (
            office.cloud.placement.write_timeout(len(call.servers) + MOST_PER_BATCH) + _LEASE_MARGIN_SECONDS
        )
        self._book = Book(self._desk.state.reservations, call, self._desk.owner, lease)
        self._attempts = Attempts(office, call, self._book, check_wanted)
        self._surveyor = Surveyor(office.cloud, settings, call)
        arrived = call.message.arrived
        self._since = arrived if len(call.servers) > _MOST_CONFIRMED else arrived - settings.max_age
        self._bases: dict[str, Base] | None = None if call.is_move and call.claims else {}
        self._refused_on: Counter[str] = Counter()
        self._setbacks = 0
        self._doubt_since: float | None = None
        self._holds_reservations = False

    def run(self) -> list[list[Envelope]]:
        """For each server, its host and then the alternates."""
        try:
            return (self._earlier_answer() if self._call.claims else None) or self._select()
        except Exception as error:
            if self._holds_reservations:
                self._desk.do("withdrawal", self._book.withdraw)
            if isinstance(error, Unavailable | Refused):
                raise Refusal.by_placement(error) from None
            raise

    def _patiently(self, work: Callable[[], T]) -> T:
        """Hold the call while the API database is away."""
        while True:
            self._check_wanted()
            try:
                return work()
            except exc.SQLAlchemyError as error:
                if not (database.is_disconnect(error) or isinstance(error, exc.TimeoutError)):
                    raise
            self._cloud.note_outage()
            time.sleep(_OUTAGE_PAUSE)

    def _earlier_answer(self) -> list[list[Envelope]] | None:
        """A redelivered call gets the same hosts. One whose caller has given up gets none."""
        call = self._call
        earlier, blockers = (
            self._desk.do("take-over", self._book.take_over) if call.message.redelivered else ([], set())
        )
        whole = len(earlier) == len(call.servers) and not any(each.intent.abandoned for each in earlier)
        selections = [each.intent.selections for each in earlier]
        if whole and all(each.granted for each in earlier):
            return selections
        if (call.message.redelivered or self._has_waited_long()) and self._caller_is_gone():
            self._patiently(partial(self._office.reviewer.review, earlier))
            cause = "the conductor is no longer waiting for this answer"
            raise Refusal(cause, code="caller_gave_up", told="The request came too late.")
        if whole:
            self._attempts.wait_turn(blockers, patient=True)
            if self._attempts.claim_again(earlier, partial(self._still_suit, selections)):
                return selections
        for each in earlier:
            claiming.undo(self._cloud.placement, each)
        self._holds_reservations = bool(earlier)
        return None

    def _still_suit(self, selections: list[list[Envelope]]) -> bool:
        try:
            survey = self._patiently(partial(self._surveyor.survey, self._call.message.arrived))
        except Refusal:
            return False
        return confirming.still_suit(survey, selections)

    def _has_waited_long(self) -> bool:
        """Nothing sends heartbeats for a call in the queue. The context is a little older than the call."""
        message = self._call.message
        with suppress(TypeError, ValueError):
            waited = message.received_at - datetime.fromisoformat(message.caller("timestamp"))
            return waited.total_seconds() > (message.heartbeat_timeout or _CALLER_PATIENCE)
        return False

    def _caller_is_gone(self) -> bool:
        self._patiently(lambda: self._cloud.cells.mappings.since(0).result())
        servers = self._patiently(partial(self._cloud.servers.look_up, self._call.servers))
        return not any(progress.awaits_a_host(each, self._call.is_move) for each in servers.values())

    def _select(self) -> list[list[Envelope]]:
        while self._setbacks < _MOST_SETBACKS:
            try:
                result = self._try_once()
            except Refusal as refusal:
                result = NoRoom(refusal, doubtful=False)
            except Unavailable:
                if not self._outlast_outage():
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
            self._bases = self._read_bases()
        self._holds_reservations = call.claims
        result = self._desk.do("select_destinations", partial(self._choose, survey, self._bases))
        self.decided_at = time.monotonic()
        if not isinstance(result, Chosen):
            self._holds_reservations = result is None and call.claims
            return result
        if not confirming.hosts_hold(self._cloud, call, result.plan):
            self._set_back()
            return None
        unconfirmed = confirming.from_older_answers(call, result.plan, result.offer) if result.offer else []
        if call.claims:
            return self._claim(result, unconfirmed)
        if self._office.claimer.providers.broken(unconfirmed):
            self._set_back(look_afresh=True)
            return None
        return result

    def _choose(self, survey: Survey, bases: dict[str, Base]) -> Chosen | NoRoom | None:
        if survey.servers and time.monotonic() > survey.servers_read_at + _FACTS_GOOD_FOR:
            return None
        barred = {provider for provider, count in self._refused_on.items() if count > 1}
        return self._book.choose(Chooser(self._desk.state, self._settings, self._call, survey), bases, barred)

    def _claim(self, chosen: Chosen, unconfirmed: list[Offered]) -> Chosen | None:
        if not self._attempts.wait_turn(chosen.blockers, patient=False):
            return None
        self._check_wanted()
        try:
            self._attempts.claim(chosen.reservations, unconfirmed)
        except NotWritten as why:
            self._set_back(look_afresh=isinstance(why, Overtaken))
            return None
        except Refused as refusal:
            self._after_refused_claim(chosen, refusal)
            return None
        return chosen

    def _after_refused_claim(self, chosen: Chosen, refusal: Refused) -> None:
        if refusal.consumer_changed:
            self._bases = None
            time.sleep(0.05)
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
            answer.shun(wanted, at_fault)
        # Of several servers on a provider, some might fit, and only Placement knows how many.
        self._set_back(look_afresh=not alone)

    def _set_back(self, look_afresh: bool = False) -> None:
        self._setbacks += 1
        if look_afresh or not self._setbacks % _SETBACKS_PER_LOOK:
            self._since = time.monotonic()

    def _read_bases(self) -> dict[str, Base]:
        """A live server keeps what it has, as in an evacuation. Anything else is replaced."""
        call = self._call
        held = {server: self._cloud.placement.holding(server, call.request_id) for server in call.servers}
        servers = self._patiently(
            partial(self._cloud.servers.look_up, [s for s in held if held[s].allocations])
        )
        live = {uuid: each for uuid, each in servers.items() if each.host or each.unsure}
        if call.message.redelivered and live:
            evacuating = all(each.task_state == "rebuilding" for each in live.values())
            if not evacuating or self._desk.do("search for rivals", self._book.has_rival):
                raise InvalidRequest(
                    "the server has been given a host already, so this repeated call is void"
                )
        return {s: Base(each.allocations if s in live else {}, each.generation) for s, each in held.items()}

    def _outlast_outage(self) -> bool:
        """Whether the database has just been away, so that another try may well go better."""
        self._patiently(lambda: self._cloud.aggregates.since(time.monotonic()).result())
        if not self._cloud.recovering:
            return False
        time.sleep(2 * _OUTAGE_PAUSE)
        self._since = time.monotonic()
        return True

    def _look_again(self, no_room: NoRoom) -> bool:
        """A refusal stands only on state that is newer than the call, with no claim in doubt."""
        arrived, now = self._call.message.arrived, time.monotonic()
        if self._since < arrived or self._office.reviewer.latest.began < arrived:
            self._patiently(lambda: self._office.reviewer.latest.since(arrived).result())
            self._since = max(self._since, arrived)
            return True
        if self._outlast_outage():
            return True
        self._doubt_since = self._doubt_since or now
        waited = now - self._doubt_since
        if not no_room.doubtful or waited >= self._settings.settle_timeout:
            return False
        time.sleep(min(0.05 + waited / 2, 1))
        self._since = time.monotonic()
        return True

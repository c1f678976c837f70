"""Decide whether a `select_destinations` call tries again, and how recent its state must then be."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from schedsvc.compute.refusal import Refusal
from schedsvc.nova.placement.candidates import MatchingProviders
from schedsvc.nova.placement.client import Refused, ServerError, Unavailable
from schedsvc.nova.placement.offers import Source
from schedsvc.nova.placement.providers import Offered
from schedsvc.nova.request import Call
from schedsvc.nova.reservations.model import Reservation
from schedsvc.nova.scheduling.components import Components
from schedsvc.nova.scheduling.conductor import TooLate
from schedsvc.nova.scheduling.gather import Gatherer
from schedsvc.nova.scheduling.schedule import NoHost
from schedsvc.nova.settings import Settings
from schedsvc.service.operation import Retry

# Confirming more hosts than this one by one costs Placement more than a new query does.
_MOST_CONFIRMED = 16
_RETRIES_PER_READ = 3
_MOST_RETRIES = 200
_LEASES_TO_AWAIT_ROLLBACK = 2
_OUTAGE_PAUSE = 1.0
_CONFLICT_PAUSE = 0.05
_LONGEST_PLACEMENT_OUTAGE = 60


class TooManyRetries(Refusal):
    def __init__(self) -> None:
        cause = f"{_MOST_RETRIES} choices in a row were made obsolete by changes or refused by Placement"
        super().__init__(cause, code="claims_keep_failing")


class Retries:
    def __init__(
        self,
        components: Components,
        settings: Settings,
        call: Call,
        gatherer: Gatherer,
        lease_seconds: float,
        check_interrupted: Callable[[], None],
    ) -> None:
        self._arrived = arrived = call.message.arrived
        self.fresh_since = arrived if len(call.servers) > _MOST_CONFIRMED else arrived - settings.max_age
        """The next try may use state that was read at this time or later."""
        self._clients, self._reconciler = components.clients, components.reconciler
        self._settle_timeout = settings.settle_timeout
        self._gatherer = gatherer
        self._lease_seconds = lease_seconds
        self._check_interrupted = check_interrupted
        self._count = 0
        self._refusals_by_provider: Counter[str] = Counter()
        self._claims_in_the_way_since: float | None = None
        self._placement_failed_at: float | None = None

    @property
    def avoid(self) -> set[str]:
        """The providers on which Placement has refused this call more than once."""
        return {provider for provider, count in self._refusals_by_provider.items() if count > 1}

    def check_limit(self) -> None:
        if self._count >= _MOST_RETRIES:
            raise TooManyRetries

    def after_change(self, read_again: bool = False, pause: float = 0) -> Retry:
        """Retry because something has changed since the hosts were chosen."""
        self._count += 1
        return (
            self._on_new_state(pause) if read_again or not self._count % _RETRIES_PER_READ else Retry(pause)
        )

    def after_providers_changed(self, changed: Collection[Offered]) -> Retry:
        """Retry on the cached providers if those that changed can be read again, and else on a new query."""
        from_cache = all(isinstance(each.response, MatchingProviders) for each in changed)
        corrected = from_cache and self._clients.providers.read_again({each.root for each in changed})
        return self.after_change(read_again=not corrected)

    def _on_new_state(self, pause: float) -> Retry:
        self.fresh_since = time.monotonic() + pause
        return Retry(pause)

    def after_refused_write(
        self, refusal: Refused, reservations: Sequence[Reservation], sources: Sequence[Source]
    ) -> Retry:
        """Retry with other hosts, or raise the refusal if no other choice would help."""
        if refusal.consumer_changed:
            return self.after_change(pause=_OUTAGE_PAUSE if refusal.consumer_is_empty else _CONFLICT_PAUSE)
        providers = {provider for reservation in reservations for provider in reservation.intent.taken}
        if not (providers & refusal.uuids) and refusal.status != 409:
            raise refusal
        at_fault = providers & refusal.uuids or providers
        is_one_server = len(reservations) == 1
        if is_one_server or self.fresh_since >= self._arrived:
            self._refusals_by_provider.update(at_fault)
        for query, candidates in sources if is_one_server else ():
            candidates.summaries.exclude(query, at_fault)
        # Of several servers on a provider some might fit, and only Placement knows how many.
        return self.after_change(read_again=not is_one_server)

    def after_error(self, error: Exception) -> Retry | None:
        if isinstance(error, Refusal) and not isinstance(error, TooLate | TooManyRetries):
            return self.before_refusing(NoHost(error, doubtful=False))
        if isinstance(error, Unavailable):
            is_failover = isinstance(error, ServerError)
            return self._after_database_outage() or (self.while_placement_is_down() if is_failover else None)
        return None

    def while_placement_is_down(self) -> Retry | None:
        now = time.monotonic()
        self._placement_failed_at = self._placement_failed_at or now
        return Retry(_OUTAGE_PAUSE) if now <= self._placement_failed_at + _LONGEST_PLACEMENT_OUTAGE else None

    def _after_database_outage(self) -> Retry | None:
        """Retry if the database has just been away, because Placement and the computes may be recovering."""
        clients = self._clients
        clients.retrying(lambda: clients.aggregates.since(time.monotonic()).result(), self._check_interrupted)
        return self._on_new_state(_OUTAGE_PAUSE) if clients.recovering else None

    def before_refusing(self, no_host: NoHost) -> Retry | None:
        """A refusal stands only on state that is newer than the call, and with no claim in doubt."""
        arrived, now, review = self._arrived, time.monotonic(), self._reconciler.latest
        if self.fresh_since < arrived or review.began < arrived:
            self._clients.retrying(lambda: review.since(arrived).result(), self._check_interrupted)
            self.fresh_since = max(self.fresh_since, arrived)
            return Retry()
        if self._gatherer.wait_for_skipped_cells(no_host.refusal):
            return Retry()
        if retry := self._after_database_outage():
            return retry
        self._claims_in_the_way_since = self._claims_in_the_way_since or now
        waited = now - self._claims_in_the_way_since
        rollback = _LEASES_TO_AWAIT_ROLLBACK * self._lease_seconds if no_host.awaits_rollback else 0
        if not no_host.doubtful or waited >= self._settle_timeout + rollback:
            return None
        return self._on_new_state(min(_CONFLICT_PAUSE + waited / 2, 1))

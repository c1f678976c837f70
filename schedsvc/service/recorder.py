"""Record each decision, as one line in the log and one row in the database."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import wait

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import PLUGIN_ERROR, Score
from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message
from schedsvc.service import metrics
from schedsvc.service.threads import Spool, every, in_background
from schedsvc.store import daemons, database, decisions, journal

LOG = logging.getLogger("schedsvc.decisions")

_PRUNE_EVERY = 600
_LAST_HEARTBEAT_SECONDS = 1


class DebugObserver:
    def __init__(self, message: Message) -> None:
        self._extra = {"context": message.identity()}

    def filtered(self, stage: str, host: str, rejection: Rejection | None) -> None:
        verdict = "passed" if rejection is None else f"rejected, {rejection}"
        LOG.debug("Filtering %s with %s: %s", plain(host), stage, verdict, extra=self._extra)

    def weighed(self, host: str, score: Score) -> None:
        LOG.debug(
            "Weighing %s with %s: raw %g, multiplier %g, weighted %g",
            plain(host),
            score.weigher,
            score.raw,
            score.multiplier,
            score.weighted + 0,
            extra=self._extra,
        )


def observer_for(message: Message) -> DebugObserver | None:
    return DebugObserver(message) if LOG.isEnabledFor(logging.DEBUG) else None


class Recorder:
    def __init__(self, conf: cfg.ConfigOpts, engine: sa.Engine) -> None:
        self._conf = conf
        self._engine = engine
        self._spool: Spool[Entry] = Spool("decision records", self._write, batch=200, batch_wait=0.2)
        self._heartbeat = daemons.Heartbeat(engine, conf.host)
        self._broken_plugins: set[str] = set()
        metrics.watch_losses("records", lambda: self._spool.lost)

    def start_periodic_jobs(self, stopping: threading.Event) -> None:
        every(_PRUNE_EVERY, "pruning of records", self._prune, stopping)
        every(daemons.HEARTBEAT_SECONDS, "heartbeat in our tables", self._heartbeat.beat, stopping)

    def record(self, message: Message, subject: str, entry: Entry) -> None:
        """`subject` says what was to be placed, such as `volume 1234 (10 GB)`."""
        extra, record = {"context": message.identity()}, entry.record
        if entry.chosen is None:
            LOG.info("NoValidHost for %s of %s: %s", entry.operation, subject, entry.cause, extra=extra)
        else:
            how_many_fit = (
                f"; {record.stages[-1].after} of {record.considered} fit" if record and record.stages else ""
            )
            LOG.info(
                "Scheduler successfully scheduled %s of %s on %s%s",
                entry.operation,
                subject,
                plain(entry.chosen),
                how_many_fit,
                extra=extra,
            )
        for stage in record.stages if record else ():
            for miss in stage.reasons:
                if miss.rejection.code == PLUGIN_ERROR and stage.name not in self._broken_plugins:
                    self._broken_plugins.add(stage.name)
                    LOG.warning(
                        "%s failed on %s; its later failures go only to the records", stage.name, miss
                    )
        metrics.count_decision(entry.operation, entry.cause_code)
        self._spool.put(entry)

    def drain(self, timeout: float) -> None:
        """Write the queued records and end the heartbeat, so that `schedsvc db drop` need not wait for it."""
        self._spool.drain(timeout)
        wait([in_background("last heartbeat", self._heartbeat.stop)], _LAST_HEARTBEAT_SECONDS)

    def _write(self, entries: Sequence[Entry]) -> None:
        try:
            decisions.write(self._engine, self._conf.host, entries)
        except sa.exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
            decisions.write(self._engine, self._conf.host, entries)

    def _prune(self) -> None:
        now, options = database.utcnow(), self._conf.schedsvc
        decisions.prune(self._engine, now, options.decision_max_age, options.decision_max_count)
        journal.prune(self._engine, now)

"""Run shadow mode: consume copies of the requests, pass them to a monitor, and store its comparisons."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import Protocol

from oslo_config import cfg

from schedsvc.engine.text import plain
from schedsvc.rpc import rabbit
from schedsvc.rpc.messages import Identity, Message
from schedsvc.rpc.tap import Tap
from schedsvc.service import metrics
from schedsvc.service.process import Process
from schedsvc.shadow.comparison_file import ComparisonFile
from schedsvc.shadow.verdicts import Comparison, Verdict
from schedsvc.store import database

LOG = logging.getLogger(__name__)

MOST_WATCHED = 256
LONGEST_WATCH = 120.0
"""Seconds for which stock's answer is awaited."""
LONGEST_LAG = 5.0
"""A copy that has waited longer is not compared, because the cloud has moved on."""
_STEP_SECONDS = 0.05
_FINISH_SECONDS = 3
_SUMMARY_SECONDS = 600


class Follower(Protocol):
    def __len__(self) -> int:
        """Return how many requests it is tracking."""

    def join(self) -> None:
        """Read the cloud for the first time."""

    def receive(self, message: Message) -> None: ...

    def compare(self) -> Iterator[Comparison]:
        """Compare, in order, the requests for which stock's answer is now known."""


class Shadow:
    def __init__(self, process: Process, conf: cfg.ConfigOpts, topic: str, follower: Follower) -> None:
        self._process, self._conf, self._follower = process, conf, follower
        self._tap = Tap(
            rabbit.open_transport(conf), topic, conf.schedsvc.shadow_queue_length, process.stopping
        )
        self._file = ComparisonFile(conf.schedsvc.shadow_file)
        self._counts: Counter[Verdict] = Counter()
        self._last_error: str | None = None

    def run(self) -> None:
        process, announced, summary_at = self._process, False, time.monotonic() + _SUMMARY_SECONDS
        LOG.info("Starting schedsvc %s as a shadow, which only watches", version("schedsvc"))
        metrics.ready_when("database", lambda: self._last_error is None)
        metrics.ready_when("broker", lambda: self._tap.listening)
        metrics.watch_losses("records", lambda: self._file.lost)
        metrics.listen(self._conf, process.stopping)
        process.with_database(self._follower.join)
        self._tap.start()
        while not process.stopping.is_set():
            self._step()
            if not announced and (announced := self._tap.listening):
                LOG.info("Ready, and keeping comparisons in %s", plain(self._file.path))
                process.announce_ready()
            if process.take_reload_request():
                LOG.warning("A shadow does not reload; restart it to compare another configuration")
            if time.monotonic() > summary_at:
                summary_at += _SUMMARY_SECONDS
                self._summarise()
        deadline = time.monotonic() + _FINISH_SECONDS
        while len(self._follower) and time.monotonic() < deadline:
            self._step()
        self._summarise()
        LOG.info("Stopped")

    def _step(self) -> None:
        metrics.pulse()
        try:
            if len(self._follower) >= MOST_WATCHED:
                time.sleep(_STEP_SECONDS)
            elif message := self._tap.take(_STEP_SECONDS):
                self._follower.receive(message)
            for comparison in self._follower.compare():
                self._store(comparison)
        except Exception as error:
            if self._last_error != (description := database.brief(error)):
                LOG.warning("Shadow cannot read the cloud; retrying: %s", description)
            self._last_error = description
            self._process.stopping.wait(1)
        else:
            self._last_error = None

    def _store(self, comparison: Comparison) -> None:
        verdict = comparison.finding.verdict
        self._counts[verdict] += 1
        metrics.COMPARISONS.labels(verdict).inc()
        self._file.add(comparison)
        choices = f"stock {plain(comparison.stock or 'refused')}, we {plain(comparison.ours or 'refused')}"
        parts = (
            "" if verdict is Verdict.NOT_COMPARED else choices,
            comparison.finding.reason,
            plain(comparison.finding.detail),
        )
        LOG.log(
            logging.WARNING if verdict is Verdict.UNKNOWN else logging.INFO,
            "%s of %s: %s; %s",
            comparison.operation,
            comparison.resource_id,
            verdict,
            "; ".join(filter(None, parts)),
            extra={"context": Identity(request_id=comparison.request_id)},
        )

    def _summarise(self) -> None:
        LOG.info("Since start: %s", ", ".join(f"{self._counts[verdict]} {verdict}" for verdict in Verdict))

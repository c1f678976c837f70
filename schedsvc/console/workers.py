"""Run slow work in other processes, so that it never holds up a page and can be stopped."""

import logging
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import sqlalchemy as sa

from schedsvc.config.loading import ConfigError
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import describe, plain
from schedsvc.insight.explain import NotFound
from schedsvc.insight.inspector import Unavailable
from schedsvc.nova.db.cell_reads import CellUnavailable
from schedsvc.service.threads import DaemonExecutor
from schedsvc.snapshot.cases import CaseError
from schedsvc.store import database

LOG = logging.getLogger(__name__)

T = TypeVar("T")

MAX_WAITING = 8
QUESTION_SECONDS = 120

_NICENESS = 10
_ANSWERS_KEPT = 64
_ANSWER_SECONDS = 60
_FAILURE_SECONDS = 5
_PAGE_WAIT_SECONDS = 2
_MAX_PAGES_WAITING = 3
# Inspectors keep connections and threads, so a worker is replaced now and then.
_CALLS_PER_PROCESS = 20


class Failed(Exception):
    """The work could not be done. The text says why, and is fit to be shown."""


class BadQuestion(Failed):
    """What was asked names nothing that exists, or is not valid."""


class Busy(Exception):
    def __init__(self) -> None:
        super().__init__("too many questions are waiting; try again in a minute")


class Pending(Exception):
    """The answer is not ready. Asking again later gets it."""


def as_failure(error: Exception) -> Failed:
    if isinstance(error, Failed):
        return error
    if isinstance(error, CaseError | InvalidRequest | NotFound):
        return BadQuestion(plain(error, 1500))
    if isinstance(error, sa.exc.SQLAlchemyError):
        return Failed(f"cannot use the database: {database.brief(error)}")
    if isinstance(error, CellUnavailable | ConfigError | Unavailable):
        return Failed(plain(error, 1500))
    LOG.error("The console met an internal error", exc_info=error)
    return Failed(f"internal error: {describe(error)}")


def _serve(parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    warnings.simplefilter("ignore")
    logging.basicConfig(format="schedsvc: %(message)s", level=logging.ERROR)
    try:
        while True:
            work = parent.recv()
            try:
                result = work()
            except Exception as error:
                result = as_failure(error)
            parent.send(result)
    except (EOFError, OSError):
        return  # The console has ended.


class Worker:
    """One process, which starts when it is first needed. Only one thread may call it."""

    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None
        self._calls = 0

    def call(self, work: Callable[[], T], seconds: float) -> T:
        if self._running is None:
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            theirs.close()
            self._running, self._calls = (process, ours), 0
        connection = self._running[1]
        try:
            connection.send(work)
            if not connection.poll(seconds):
                self.stop()
                raise Failed(f"it took more than {seconds:g} s, and was stopped")
            result: T | Failed = connection.recv()
        except (EOFError, OSError):
            self.stop()
            raise Failed("the process that worked on it ended; it may have run out of memory") from None
        self._calls += 1
        if self._calls >= _CALLS_PER_PROCESS:
            self.stop()
        if isinstance(result, Failed):
            raise result
        return result

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].join()


class Questions:
    """A bounded queue of costly questions, answered one at a time. Equal questions share one answer."""

    def __init__(self) -> None:
        self._worker, self._thread = Worker(), DaemonExecutor("questions", 1)
        self._lock = threading.Lock()
        self._answers: OrderedDict[Hashable, Future[Any]] = OrderedDict()
        self._expiry: dict[Hashable, float] = {}
        self._page_slots = threading.Semaphore(_MAX_PAGES_WAITING)
        self._live_again_at = 0.0

    def ask(self, key: Hashable, work: Callable[[], T], is_live: bool = False) -> T:
        """Return the answer, or raise Pending, Busy or Failed. `is_live` work reads the cloud's servers."""
        answer: Future[T] = self._find_or_queue(key, partial(self._answer, key, work, is_live))
        # Pages that wait hold the web server's threads, so only a few may.
        if not answer.done() and self._page_slots.acquire(blocking=False):
            wait([answer], _PAGE_WAIT_SECONDS)
            self._page_slots.release()
        if not answer.done():
            raise Pending
        if error := answer.exception():
            raise error.with_traceback(None)
        return answer.result()

    def _find_or_queue(self, key: Hashable, work: Callable[[], T]) -> Future[T]:
        with self._lock:
            now, done = time.monotonic(), [each for each, answer in self._answers.items() if answer.done()]
            for position, each in enumerate(reversed(done)):
                if position >= _ANSWERS_KEPT or self._expiry[each] < now:
                    del self._answers[each], self._expiry[each]
            if key not in self._answers:
                if sum(not answer.done() for answer in self._answers.values()) >= MAX_WAITING:
                    raise Busy
                self._answers[key] = self._thread.submit(work)
            return self._answers[key]

    def _answer(self, key: Hashable, work: Callable[[], T], is_live: bool) -> T:
        if is_live:
            time.sleep(max(self._live_again_at - time.monotonic(), 0))
        began, kept_for = time.monotonic(), _FAILURE_SECONDS
        try:
            answer = self._worker.call(work, QUESTION_SECONDS)
            kept_for = _ANSWER_SECONDS
            return answer
        finally:
            self._expiry[key] = (ended := time.monotonic()) + kept_for
            if is_live:
                # The cloud gets as long a rest as the question took.
                self._live_again_at = ended + (ended - began)

    def stop(self) -> None:
        self._worker.stop()

"""What replicas note down so that a message which comes back can be judged.

These notes have transactions of their own, because they must outlive a process or a batch that fails.
"""

import logging
import random
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import sqlalchemy as sa
from sqlalchemy import exc

from schedsvc.service import metrics
from schedsvc.store import database, journal

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_PAUSE = 1.0


class Redeliveries:
    """Each method waits out an outage of the database, unless the process is stopping."""

    def __init__(self, engine: sa.Engine, stopping: threading.Event) -> None:
        self._engine = engine
        self._stopping = stopping

    def crashes(self, message_ids: Sequence[str]) -> dict[str, int]:
        """How many processes have died while they held each message on trial."""
        return self._patiently(lambda db: journal.details(db, message_ids, journal.CRASHES)) or {}

    def set_crashes(self, message_ids: Sequence[str], count: int) -> None:
        def write(db: sa.Connection) -> None:
            if count:
                journal.note_all(db, message_ids, journal.CRASHES, database.utcnow(), count)
            else:
                journal.forget(db, message_ids, journal.CRASHES)

        self._patiently(write)

    def doubt(self, message_ids: Sequence[str]) -> None:
        """The casts for these requests may have gone out, even if the requests come back."""
        self._patiently(lambda db: journal.note_all(db, message_ids, journal.MAYBE_SENT, database.utcnow()))

    def _patiently(self, work: Callable[[sa.Connection], T]) -> T | None:
        pause, complained = 0.01, False
        health = metrics.VITALS.database
        while True:
            try:
                with health.waiting("no answer from schedsvc_journal"), self._engine.begin() as db:
                    result = work(db)
            except exc.SQLAlchemyError as error:
                if pause == _LONGEST_PAUSE:
                    metrics.pulse()
                    health.failed(database.brief(error))
                if pause == _LONGEST_PAUSE and not complained:
                    LOG.error("Holding requests until the database is back: %s", database.brief(error))
                    complained = True
            else:
                if complained:
                    health.answered()
                return result
            if self._stopping.wait(random.uniform(pause / 2, pause)):
                return None
            pause = min(2 * pause, _LONGEST_PAUSE)

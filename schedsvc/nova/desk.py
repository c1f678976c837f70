"""Hand work to the deciding thread, where it runs inside the ledger's transaction."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from schedsvc.nova.scheduling.state import State
from schedsvc.nova.settings import Settings
from schedsvc.rpc.messages import Message
from schedsvc.service.loop import Done, Operation, SchedulingLoop
from schedsvc.store.database import utcnow
from schedsvc.store.ledger import Ledger

T = TypeVar("T")


class _Job(Operation[sa.Connection], Generic[T]):
    def __init__(self, name: str, work: Callable[[sa.Connection], T]) -> None:
        super().__init__(Message(name, {}))
        self.future: Future[T] = Future()
        self._work = work

    def run(self, cycle: sa.Connection) -> Done:
        return Done(afterwards=[partial(self.future.set_result, self._work(cycle))])

    def fail(self, cycle: sa.Connection, error: Exception) -> Done:
        return Done()

    def blame(self, error: Exception) -> None:
        super().blame(error)
        if not self.future.done():
            self.future.set_exception(error)


class Desk:
    def __init__(self, engine: sa.Engine, settings: Settings, batch_size: int) -> None:
        self.owner = uuid.uuid4().hex
        self.closing = threading.Event()
        self.ledger = Ledger(engine, lambda *_: None, lambda *_: None, utcnow())
        self.state = State(settings, self.ledger.claims)
        self.worker: SchedulingLoop[sa.Connection] = SchedulingLoop(
            self._begin, lambda _: None, batch_size, self.closing
        )

    @contextmanager
    def _begin(self, _batch: Sequence[Operation[Any]]) -> Iterator[sa.Connection]:
        with self.ledger.transaction() as db:
            yield db

    def start(self, name: str, work: Callable[[sa.Connection], T]) -> Future[T]:
        """The result comes once it is committed. `work` may be run again, so it must change only claims."""
        job = _Job(name, work)
        self.worker.submit(job)
        return job.future

    def do(self, name: str, work: Callable[[], T]) -> T:
        """It waits out an outage of the database."""
        return self.start(name, lambda _: work()).result()

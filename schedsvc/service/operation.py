"""What a front end gives the scheduling loop: an operation for each message, and its results."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from sqlalchemy import exc

from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message, Outgoing, RemoteError
from schedsvc.rpc.server import Receipt
from schedsvc.store import database

LOG = logging.getLogger(__name__)

C = TypeVar("C")
"""A front end's cycle: one batch's transaction, and what the batch's operations share."""
T = TypeVar("T")


@dataclass(slots=True)
class Done:
    """The request has ended. `send` goes to the broker together with the request's acknowledgement."""

    send: list[Outgoing] = field(default_factory=list)
    after_commit: list[Callable[[], None]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Retry:
    """A blocking operation goes back to its gather phase, after a pause of that many seconds."""

    pause: float = 0


class Interrupted(Exception):
    """The broker has taken the request back, or the process is stopping. The broker will redeliver it."""


class PoisonMessage(ValueError):
    """The scheduler has crashed every time that it worked on this message."""


class BaseOperation(ABC, Generic[C]):
    def __init__(self, message: Message, receipt: Receipt | None = None) -> None:
        self.message = message
        self.receipt = receipt
        self.error: Exception | None = None
        """Once this is set, the operation's only remaining phase is `fail`."""
        self.began_at = self.decided_at = 0.0

    @property
    def is_held(self) -> bool:
        """Whether this replica still holds the request. The broker takes it back with a lost connection."""
        return self.receipt is None or self.receipt.valid

    def fail(self, cycle: C, error: Exception) -> Done:
        """Record the failure, and tell the caller. It runs on the scheduling thread, like `schedule`."""
        return Done(self.message.reply_failure(error))

    def set_error(self, error: Exception) -> None:
        expected = isinstance(error, ValueError | RemoteError | exc.DBAPIError)
        LOG.error(
            "Request %s failed: %s",
            plain(self.message.method),
            database.brief(error),
            exc_info=None if expected else error,
            extra={"context": self.message.identity()},
        )
        self.error = error


class Operation(BaseOperation[C]):
    """A request that needs only the ledger's transaction, and so runs only on the scheduling thread."""

    def __init__(self, message: Message, receipt: Receipt | None = None) -> None:
        super().__init__(message, receipt)
        self.repeated = message.redelivered
        """An earlier run may have committed, though it has sent nothing."""
        self.series: Hashable = None
        """For a fanout: a later one with the same value replaces it, as a newer report does an older."""
        self.needs_decoding = False
        self.sql_errors = 0
        self.disconnects = 0
        """How many runs in a row lost their connection although the database was up."""
        self.backoff = 0.0
        """The seconds for which a database error last delayed it. While it is not 0, it runs alone."""

    @abstractmethod
    def schedule(self, cycle: C) -> Done:
        """Decide and write, but send nothing: it may run again, and only its last transaction counts.

        It may raise `Wait`, and what it has written until then is still committed.
        """


class BlockingOperation(BaseOperation[C]):
    """A request that also calls other services. It does so on its own thread, outside the transaction."""

    def __init__(self, message: Message, receipt: Receipt | None = None) -> None:
        super().__init__(message, receipt)
        self.heartbeat_at = message.arrived
        """When the caller was last told that we are still working on it."""

    @abstractmethod
    def gather(self) -> Done | None:
        """Read what the decision needs. It returns `Done` if the request needs no decision."""

    @abstractmethod
    def schedule(self, cycle: C) -> None:
        """Decide and reserve, on the scheduling thread. The rules of `Operation.schedule` apply."""

    @abstractmethod
    def bind(self) -> Done | Retry:
        """Act on the decision, which has been committed."""

    @abstractmethod
    def recover(self, error: Exception) -> Done | Retry:
        """Deal with an error from any of those phases. It raises if the request is to fail."""


class Ping(Operation[C]):
    """It goes through the whole loop, so an answer shows that the database works too."""

    def schedule(self, cycle: C) -> Done:
        return Done(self.message.reply("pong"))


class Job(Operation[C], Generic[C, T]):
    """The scheduler's own work in the ledger's transaction. `result` is set once that has committed."""

    def __init__(self, name: str, work: Callable[[C], T]) -> None:
        super().__init__(Message(name, {}))
        self.result: Future[T] = Future()
        self._work = work

    def schedule(self, cycle: C) -> Done:
        return Done(after_commit=[partial(self.result.set_result, self._work(cycle))])

    def fail(self, cycle: C, error: Exception) -> Done:
        self._end_with(error)
        return Done()

    def set_error(self, error: Exception) -> None:
        super().set_error(error)
        self._end_with(error)

    def _end_with(self, error: Exception) -> None:
        if not self.result.done():
            self.result.set_exception(error)

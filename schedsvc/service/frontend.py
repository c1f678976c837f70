"""What the runner needs from each front end: Cinder's, Nova's and the standalone one."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager
from functools import partial
from typing import Generic

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.rpc.memory import MemoryServer
from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.rpc.rabbit import Transport
from schedsvc.rpc.server import Receipt, Receiver, Server
from schedsvc.service.operation import BaseOperation, BlockingOperation, C, Done, Operation, Ping
from schedsvc.service.operation_queue import OperationQueue
from schedsvc.service.plugin_state import Policies
from schedsvc.service.process import Process
from schedsvc.service.recorder import Recorder
from schedsvc.service.redeliveries import Redeliveries
from schedsvc.service.threads import every
from schedsvc.store.ledger import Ledger

PING = "oslo_rpc_server_ping"

OperationType = Callable[[Message, Receipt | None], Operation[C] | BlockingOperation[C]]


class Frontend(ABC, Generic[C]):
    """Its constructor checks the whole configuration, and connects to nothing."""

    topic: str
    rpc_version: str
    methods: Mapping[str, OperationType[C]]
    other_methods: OperationType[C] = Ping
    """It answers oslo.messaging's ping, and it carries the error for a method that does not exist."""
    transport: Transport
    ledger: Ledger

    def __init__(self, conf: cfg.ConfigOpts, engine: sa.Engine) -> None:
        """`engine` is for the database that has our tables."""
        self.conf = conf
        self.engine = engine
        self.queue: OperationQueue[C] = OperationQueue()
        self.stopping = threading.Event()
        self.closing = threading.Event()
        """Set after `stopping`, once the requests under way have had their time to finish."""
        self.recorder = Recorder(conf, engine)
        self.redeliveries = Redeliveries(engine, self.closing)

    def make_server(self, receiver: Receiver) -> Server | MemoryServer:
        server = partial(Server, self.transport, self.topic, self.conf.host, self.conf.schedsvc.prefetch)
        return server(receiver, self.on_doubt, self.on_undeliverable)

    @abstractmethod
    def policies(self) -> Policies:
        """Return the filters and weighers now in force. Any thread may call this."""

    @abstractmethod
    def log_settings(self) -> None: ...

    @abstractmethod
    def export_metrics(self) -> None: ...

    def check_accounts(self) -> None:
        """Raise ConfigError if another service refuses our account. Nothing has been written yet."""
        return

    @abstractmethod
    def start(self, process: Process) -> None:
        """Read the cloud and start the periodic jobs. Our tables exist, and no request has arrived yet."""

    def on_disconnected(self) -> None:
        """Called again and again while the broker is not connected."""
        return

    @abstractmethod
    def on_connected(self, first: bool) -> None: ...

    def on_reload(self) -> None:
        """Read again whatever stock reads from the database on SIGHUP."""
        return

    @abstractmethod
    def reconfigure(self, conf: cfg.ConfigOpts) -> None:
        """Apply the files as they now are. It must change nothing if it raises ConfigError."""

    def drain(self, seconds: float) -> None:
        """Write out the records and notifications that are still queued."""
        self.recorder.drain(seconds)

    def transact_every(
        self,
        seconds: float,
        name: str,
        work: Callable[[C], object],
        needed: Callable[[], bool] = lambda: True,
    ) -> None:
        """Run a periodic job in the ledger's transaction. One run ends before the next is queued."""
        every(seconds, name, lambda: needed() and wait([self.queue.transact(name, work)]), self.stopping)

    def operation_for(
        self, message: Message, receipt: Receipt | None
    ) -> Operation[C] | BlockingOperation[C] | Done:
        """Look at the method's name only. It returns `Done` for a message that needs no scheduling."""
        return (self._method_of(message) or self.other_methods)(message, receipt)

    def check_method(self, message: Message) -> None:
        if self._method_of(message):
            message.check_version(self.rpc_version)
        elif not (message.method == PING and self.conf.rpc_ping_enabled):
            raise message.no_such_method()

    def _method_of(self, message: Message) -> OperationType[C] | None:
        return self.methods.get(message.method) if message.namespace is None else None

    @abstractmethod
    def decode(self, operation: BaseOperation[C]) -> None:
        """Read the arguments, with no I/O on this thread. An error sends the operation to `fail`."""

    @abstractmethod
    def begin(self, batch: Sequence[Operation[C]]) -> AbstractContextManager[C]:
        """Open the ledger's transaction for a batch. It commits on leaving."""

    def on_doubt(self, message_ids: Sequence[str]) -> None:
        """The broker failed just after the casts of these requests, which it may redeliver all the same."""
        return

    def on_undeliverable(self, cast: Outgoing) -> None:
        """A cast of ours has reached no queue, and has been given up."""
        return

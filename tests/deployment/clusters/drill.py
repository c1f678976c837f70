"""One burst of requests at two replicas, during which database and broker nodes are killed."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import sqlalchemy as sa

from tests.lab.basics import wait_for
from tests.lab.galera import Galera

REPLICAS = ("scheduler", "scheduler2")
KILLS = ("database node", "broker node", "queue leader", "database node and broker node")
_PLACED_BEFORE_KILL = 5
_BROKER_NODE_DOWN_SECONDS = 45


@dataclass
class Batch:
    """The part of the burst that one kill hits.

    Most of its requests have ample room. The `contested` ones compete for `room` places, which are too few.
    """

    number: int
    requests: list[str]
    contested: set[str]
    room: int
    placed: set[str] = field(default_factory=set)

    @property
    def placeable(self):
        return len(self.requests) - len(self.contested) + self.room

    def wrongly_failed(self, failed):
        """A failure is right only for a contested request, and only if the others filled the room."""
        losers = (failed & self.contested) - self.placed
        unused_room = max(0, self.room - len(self.contested & self.placed))
        return len((failed & set(self.requests)) - losers) + min(len(losers), unused_room)


@dataclass
class Audit:
    lost: int = 0
    doubled: int = 0
    overcommitted: int = 0
    wrongly_failed: int = 0
    leaked: int = 0


def through_outages(what, work):
    """Repeat a step of the test's own until the database lets it through. Gives its result."""
    return wait_for(what, lambda: [work()], timeout=300, step=0.25, ignore=sa.exc.DBAPIError)[0]


@contextlib.contextmanager
def _paused(processes):
    for process in processes:
        os.killpg(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGCONT)


class Drill:
    """`cloud` is a VolumeCloud or a ServerCloud."""

    def __init__(self, cloud, database, brokers):
        self._cloud, self._database, self._brokers = cloud, database, brokers

    def run(self):
        """Gives the batch that each of KILLS hit, once every request has been sent."""
        batches = {}
        # A call holds its thread until it is answered, so a lost one must not hold up the next batch.
        with ThreadPoolExecutor(self._cloud.threads) as senders:
            sent = []
            for number, kill in enumerate(KILLS):
                victims = self._victims(kill)
                batch = batches[kill] = self._cloud.new_batch(number)
                sent += self._start_sending(batch, senders)
                self._kill(victims, batch)
                self._replace(victims, batch)
            for each in sent:
                each.result()
        return batches

    def _victims(self, kill):
        """The nodes whose death the replicas will feel most."""
        url, queue = self._cloud.transport_url, self._cloud.queue
        leader = self._brokers.leader(url, queue)
        consumers = self._brokers.consumers(url, queue)
        if kill == "queue leader":
            return [leader]
        if kill == "broker node":
            return [max((node for node in consumers if node is not leader), key=consumers.get)]
        database = self._database
        if isinstance(database, Galera):
            database.restore()
            database = database.busiest_node()
        return [database] if kill == "database node" else [database, max(consumers, key=consumers.get)]

    def _start_sending(self, batch, senders):
        """The replicas are paused until half the batch is queued, so that the kill finds them busy."""
        half = len(batch.requests) // 2
        with _paused(self._cloud.replicas):
            sent = [senders.submit(self._cloud.send, batch, each) for each in batch.requests[:half]]
            self._cloud.await_queued(sent)
        return sent + [senders.submit(self._cloud.send, batch, each) for each in batch.requests[half:]]

    def _kill(self, victims, batch):
        wait_for(
            "the first placements",
            lambda: len(batch.placed) >= _PLACED_BEFORE_KILL,
            timeout=300,
            step=0.005,
            alive=self._cloud.replicas,
        )
        assert len(batch.placed) < batch.placeable, "the batch was over before the kill"
        for victim in victims:
            victim.process.kill()

    def _replace(self, victims, batch):
        """A lone database server restarts at once. A Galera node stays down until the next is to die."""
        if self._database in victims:
            self._database.start()
        if any(victim in self._brokers.nodes for victim in victims):
            with contextlib.suppress(TimeoutError):
                wait_for("the batch", lambda: len(batch.placed) >= batch.placeable, _BROKER_NODE_DOWN_SECONDS)
            self._brokers.restore()

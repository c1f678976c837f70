"""What happens to a production cloud meanwhile. One event follows every few operations."""

import math
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import sqlalchemy as sa

from tests.lab.basics import wait_for
from tests.lab.databases import sql
from tests.lab.nova import audit
from tests.lab.nova.repeats import CallCopies
from tests.lab.nova.services import HttpError

OPERATIONS_PER_EVENT = 12
SHARE_OF_CALLS_REPEATED = 0.15


class Fence:
    """The project's aggregate, and the times for which each host was out of it."""

    def __init__(self, tenant):
        self._nova, self._hosts = tenant.nova, sorted(tenant.cloud.cell_of)
        aggregate = tenant.aggregate(self._hosts, filter_tenant_id=tenant.cloud.project)
        self._action = f"/os-aggregates/{aggregate}/action"
        self._periods, self._outside = [], None

    def move(self, dice):
        self.lift()
        self._outside = dice.choice(self._hosts)
        self._nova("POST", self._action, {"remove_host": {"host": self._outside}})
        self._periods.append([self._outside, time.monotonic(), math.inf])

    def lift(self):
        if self._outside:
            self._periods[-1][2] = time.monotonic()
            self._nova("POST", self._action, {"add_host": {"host": self._outside}})
        self._outside = None

    def fenced_throughout(self, host, start, end):
        return any(name == host and since < start and end < until for name, since, until in self._periods)


class Events:
    def __init__(self, workload, fence, mariadb, seed):
        self.counts, self.over_capacity = Counter(), set()
        self._workload, self._cloud, self._fence, self._mariadb = workload, workload.cloud, fence, mariadb
        self._seed, self._dice = seed, random.Random(seed)

    def run(self):
        kinds = {
            "compute restarts": (self._restart_compute, 2),
            "hosts lost and evacuated": (self._lose_host, 1),
            "state resets": (self._reset_state, 5),
            "cell tables locked": (self._lock_cell, 2),
            "database pauses": (self._pause_database, 1),
            "aggregate changes": (lambda: self._fence.move(self._dice), 6),
        }
        turns = []
        while not self._workload.done:
            if self._workload.operations.total() < OPERATIONS_PER_EVENT * (self._happened() + 1):
                time.sleep(0.3)
                continue
            if not turns:
                turns = [name for name, (_, weight) in kinds.items() for _ in range(weight)]
                self._dice.shuffle(turns)
            self.counts[name := turns.pop()] += 1
            kinds[name][0]()
        self._fence.lift()

    def _happened(self):
        return self.counts.total() - self.counts["calls repeated"]

    def watch_capacity(self):
        while not self._workload.done:
            self.over_capacity |= audit.providers_over_capacity(self._cloud)
            time.sleep(1)

    def repeat_calls(self):
        """Publish some calls again, at once or much later, as a conductor does that missed a confirm."""
        dice, due = random.Random(self._seed), []
        with CallCopies(self._cloud.mq[1]) as copies:
            while not self._workload.done:
                if (call := copies.poll()) and dice.random() < SHARE_OF_CALLS_REPEATED:
                    due.append((time.monotonic() + dice.choice([0, 0, 1, 5, 20, 45]), call))
                for entry in [entry for entry in due if entry[0] <= time.monotonic()]:
                    due.remove(entry)
                    copies.republish(entry[1])
                    self.counts["calls repeated"] += 1

    def _restart_compute(self):
        self._cloud.restart_compute(self._dice.choice(sorted(self._cloud.cell_of)))

    def _lose_host(self):
        cloud, workload = self._cloud, self._workload
        name = self._dice.choice(sorted(cloud.cell_of))
        cloud.lab[name].kill()
        workload.tenant.set_service(name, forced_down=True)
        query = "SELECT uuid FROM instances WHERE host = :name AND deleted = 0 AND task_state IS NULL"
        stranded = {uuid for (uuid,) in sql(cloud.db[f"cell{cloud.cell_of[name]}"], query, name=name)}
        workload.to_evacuate |= stranded
        with suppress(TimeoutError):
            wait_for("evacuations", lambda: workload.done or not stranded & workload.to_evacuate, 45)
        workload.to_evacuate -= stranded

        def back_in_service():
            try:
                return workload.tenant.set_service(name, forced_down=False)
            except HttpError:
                # Nova refuses until the compute has cleaned up after each evacuation, as it does at start.
                cloud.restart_compute(name)

        cloud.restart_compute(name)
        wait_for("the host's return", back_in_service, 600)

    def _reset_state(self):
        with suppress(TimeoutError):
            busy = wait_for("an operation under way", lambda: sorted(self._workload.busy.copy()), 5)
            self._workload.reset_state(self._dice.choice(busy))

    def _lock_cell(self):
        engine = sa.create_engine(self._cloud.db[self._dice.choice(audit.CELLS)], poolclass=sa.NullPool)
        with engine.connect() as db:
            db.exec_driver_sql("LOCK TABLES instances WRITE, compute_nodes WRITE")
            time.sleep(self._dice.uniform(4, 8))

    def _pause_database(self):
        self._mariadb.process.signal(signal.SIGSTOP)
        try:
            time.sleep(6)
        finally:
            self._mariadb.process.signal(signal.SIGCONT)

"""Two compute schedulers and a real Placement on simulated hosts, with the test playing the conductor."""

import contextlib
import time
from collections import defaultdict
from functools import partial

import oslo_messaging

from tests.deployment.clusters.drill import KILLS, REPLICAS, Audit, Batch, through_outages
from tests.lab.basics import wait_for, write_ini
from tests.lab.nova.conductor import Conductor, NoValidHost
from tests.lab.nova.sim import Sim

BATCH_SIZE, CONTESTED_EVERY, SLOTS, HOSTS = 64, 4, 8, 40
_ROLLBACK_SECONDS = 120


class ServerCloud:
    """Each batch's contested servers ask for a zone that has one host."""

    queue = "scheduler"
    threads = BATCH_SIZE * len(KILLS)

    def __init__(self, lab, nova_env, database, brokers, rabbit_options, stock):
        self._sim = sim = Sim(lab, nova_env, database, brokers)
        self.transport_url = sim.mq
        sim.reset(HOSTS, slots=SLOTS)
        hosts = list(sim.nodes)
        for number in range(len(KILLS)):
            sim.aggregate([hosts.pop()], availability_zone=f"small{number}")
        sim.aggregate(hosts, availability_zone="ample")
        command = [nova_env / "bin/nova-scheduler"] if stock else None
        self.replicas = [
            sim.start_scheduler(rabbit_options(name), name=name, argv=command) for name in REPLICAS
        ]
        # The queue manager would need a lock path among the global options of the test process.
        unmanaged = {"oslo_messaging_rabbit": {"use_queue_manager": False}}
        self._conductor = Conductor(
            sim.mq, write_ini(lab.folder / "conductor.conf", rabbit_options("conductor"), unmanaged)
        )
        self._chosen, self._failed, self._timed_out = {}, set(), set()

    def close(self):
        self._conductor.close()
        self._sim.close()

    def new_batch(self, number):
        servers = through_outages("new servers", partial(self._sim.announce, BATCH_SIZE))
        return Batch(number, servers, set(servers[::CONTESTED_EVERY]), SLOTS)

    def send(self, batch, server):
        zone = f"small{batch.number}" if server in batch.contested else "ample"
        try:
            self._chosen[server] = self._conductor.select(server, availability_zone=zone).host
        except oslo_messaging.MessagingTimeout:
            self._timed_out.add(server)
        except (NoValidHost, oslo_messaging.RemoteError, RuntimeError, ValueError):
            self._failed.add(server)
        else:
            batch.placed.add(server)
            return
        through_outages("a server's move to cell0", partial(self._sim.bury, server))

    def await_queued(self, sending):
        """The broker does not count what it has pushed to a paused replica, so look at the callers."""
        wait_for("the calls to start", lambda: all(each.running() or each.done() for each in sending))
        time.sleep(1)

    def _claimed(self):
        return through_outages("the allocations", self._sim.claimed)

    def settle(self):
        """Waits long enough for our daemon to roll back a write whose result it never heard."""
        with contextlib.suppress(TimeoutError):
            wait_for("rollbacks", lambda: self._claimed().keys() <= self._chosen.keys(), _ROLLBACK_SECONDS, 1)

    def _beyond_capacity(self):
        """The servers that were given a host after its last slot had gone."""
        by_host = defaultdict(list)
        for server, host in self._chosen.items():
            by_host[host].append(server)
        return {server for servers in by_host.values() for server in servers[SLOTS:]}

    def audit(self, batch):
        """A server that was given a host but has no allocation on it counts as lost."""
        claimed = self._claimed()
        held = {server: claimed.get(server, []) for server in batch.requests}
        chosen = {server: self._chosen[server] for server in batch.placed}
        return Audit(
            lost=len(self._timed_out & held.keys()) + sum(host not in held[s] for s, host in chosen.items()),
            doubled=sum(len(hosts) > 1 for hosts in held.values()),
            overcommitted=len(self._beyond_capacity() & batch.placed),
            wrongly_failed=batch.wrongly_failed(self._failed),
            leaked=sum(bool(hosts) for server, hosts in held.items() if server not in chosen),
        )

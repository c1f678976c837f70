"""select_destinations, end to end, on simulated hosts behind a real Placement. Every answer is checked."""

import itertools
import random
import statistics
import sys
import time
import timeit
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from tests.bench.figures import Load, Run, skewed
from tests.lab.basics import wait_for
from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost, context
from tests.lab.nova.specs import flavor

IN_FLIGHT = 32
SIZES = [{"vcpus": cpus, "memory_mb": 2048 * cpus * fat, "root_gb": disk}
         for cpus in (1, 2, 4, 8, 16) for fat, disk in ((1, 20), (2, 20), (1, 80), (2, 40))]  # fmt: skip


class Workload:
    def __init__(self, sim):
        self.sim, self.placed, self.groups = sim, {}, {}
        self._dice, self._living = random.Random(1), deque()
        self._reporting, self._reported, self._began = itertools.cycle(sim.nodes), 0, None

    def timed(self, work, in_flight, seconds):
        """`work` returns the time that its call took. None starts after `seconds`."""
        before, began = self._requests_to_placement(), time.perf_counter()

        def loop(_):
            latencies = [work()]
            while time.perf_counter() < began + seconds:
                latencies.append(work())
            return latencies

        with ThreadPoolExecutor(in_flight) as pool:
            latencies = list(itertools.chain(*pool.map(loop, range(in_flight))))
        took = time.perf_counter() - began
        return Load(latencies, took, {"requests to Placement": self._requests_to_placement() - before})

    def _requests_to_placement(self):
        return self.sim.lab["placement"].log().count(" status: ")

    def boot(self, size=None, **fields):
        sent = time.perf_counter()
        chosen = self.sim.conductor.select(flavor=flavor(**size or {}), **fields)
        took = time.perf_counter() - sent
        self.placed[chosen.server] = [chosen.host]
        self.sim.land(chosen, *(size or {}).values())
        return took, chosen

    def usual(self):
        return self.boot()[0]

    def realistic(self):
        """20 flavors with skewed use, 5% refusals, 10% in groups, a delete for every third boot."""
        self._report_each_minute()
        draw, sent = self._dice.random(), time.perf_counter()
        if draw < 0.05:
            with pytest.raises(NoValidHost):
                self.sim.conductor.select(flavor=flavor(vcpus=4096))
            return time.perf_counter() - sent
        group = (
            None if draw > 0.15 else specs.new_id() if draw < 0.06 or not self.groups else [*self.groups][-1]
        )
        fields = group and {
            "instance_group": specs.group("anti-affinity", group, self.groups.setdefault(group, []))
        }
        took, chosen = self.boot(skewed(self._dice, SIZES), **fields or {})
        (self.groups[group] if group else self._living).append(chosen.server)
        if self._dice.random() < 1 / 3 and self._living:
            self._delete(self._living.popleft())
        return took

    def _delete(self, server):
        (host,) = self.placed.pop(server)
        self.sim.placement("DELETE", f"/allocations/{server}")
        self.sim.sql("cell1", "UPDATE instances SET deleted = id WHERE uuid = :server", server=server)
        news = self.sim.conductor.client.prepare(fanout=True, version="4.2")
        news.cast(context(), "delete_instance_info", host_name=host, instance_uuid=server)

    def _report_each_minute(self):
        self._began = self._began or time.perf_counter()
        while self._reported < (time.perf_counter() - self._began) / 60 * len(self.sim.nodes):
            self._reported += 1
            self.sim.update("compute_nodes", next(self._reporting), current_workload=0)

    def check(self):
        assert self.sim.claimed() == self.placed
        for members in self.groups.values():
            assert max(Counter(self.placed[each][0] for each in members).values()) == 1


def announce_servers(sim):
    """As computes do. Until stock has heard it twice, it asks the cell about every host."""
    news = sim.conductor.client.prepare(fanout=True, version="4.2")
    for _ in range(2):
        for host, servers in sim.residents.items():
            news.cast(context(), "sync_instance_info", host_name=host, instance_uuids=servers)


def wait_until_idle(process):
    def ticks():
        stats = [path.read_text().rpartition(")")[2].split() for path in family(process)]
        return sum(int(fields[11]) + int(fields[12]) for fields in stats)

    def idle():
        before = ticks()
        time.sleep(1)
        return ticks() - before < 5

    wait_for("the scheduler to go idle", idle, 1200)


def family(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [Path(f"/proc/{pid}/stat") for pid in (process.pid, *children)]


def measure(sim, hosts, name, argv):
    sim.reset(hosts, slots=64, occupied=10 if hosts <= 1000 else 4)
    process = sim.start_scheduler(argv=argv)
    if name == "stock":
        wait_until_idle(process)
        announce_servers(sim)
    wait_until_idle(process)
    load, at_once = Workload(sim), 4 if name == "stock" else IN_FLIGHT
    first, serial = load.timed(load.usual, 1, 0), load.timed(load.usual, 1, 15)
    burst = load.timed(load.usual, at_once, 20)
    pages = max(int(path.read_text().rpartition(")")[2].split()[21]) for path in family(process))
    run = Run(first, serial, burst, pages / 256)
    if name == "schedsvc":
        run.realistic = load.timed(load.realistic, IN_FLIGHT, 30)
        for number in (1, 2, 3) if hosts == 1000 else ():
            if number > 1:
                sim.start_scheduler(name=f"scheduler{number}")
            load.timed(load.usual, IN_FLIGHT, 2)
            run.replicas.append(load.timed(load.usual, IN_FLIGHT, 10))
    load.check()
    return run


def show_ways_to_confirm(sim):
    provider = sim.nodes["sim1"]
    ways = {
        "generation": f"/resource_providers/{provider}",
        "traits": f"/resource_providers/{provider}/traits",
        "in_tree query": f"/allocation_candidates?resources=VCPU:1&in_tree={provider}",
        "list of the disabled": "/resource_providers?required=COMPUTE_STATUS_DISABLED",
        "list of all": "/resource_providers",
    }
    times = {
        way: statistics.median(timeit.repeat(partial(sim.placement, "GET", path), number=1, repeat=15))
        for way, path in ways.items()
    }
    print("Placement, ms:", ", ".join(f"{way} {1000 * took:.1f}" for way, took in times.items()))


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("hosts", [1000, 10_000])
def test_servers(sim, report, hosts):
    commands = {
        "floor": [sys.executable, Path(__file__).with_name("floors.py"), "compute"],
        "schedsvc": None,
        "stock": [sim.env / "bin/nova-scheduler"],
    }
    report(f"{hosts:,} hosts", {name: measure(sim, hosts, name, argv) for name, argv in commands.items()})
    show_ways_to_confirm(sim)

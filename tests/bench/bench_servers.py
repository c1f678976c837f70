"""select_destinations, end to end, on simulated hosts behind a real Placement. Every answer is checked."""

import itertools
import os
import random
import statistics
import sys
import time
import timeit
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest

from tests.bench.figures import IN_FLIGHT, NAMES, TURNS, Load, Run, skewed
from tests.lab.basics import wait_for, write_ini
from tests.lab.nova import specs
from tests.lab.nova.conductor import Conductor, NoValidHost, context
from tests.lab.nova.services import wait_for_consumer
from tests.lab.nova.specs import flavor

SIZES = [{"vcpus": cpus, "memory_mb": 2048 * cpus * fat, "root_gb": disk}
         for cpus in (1, 2, 4, 8, 16) for fat, disk in ((1, 20), (2, 20), (1, 80), (2, 40))]  # fmt: skip


class Workload:
    def __init__(self, sim, conductor):
        self.sim, self.conductor, self.placed, self.groups = sim, conductor, {}, {}
        self._dice, self._living = random.Random(1), deque()
        self._reporting, self._reported, self._began = itertools.cycle(sim.nodes), 0, None

    def timed(self, work, in_flight, seconds):
        """`work` returns the time that its call took. None starts after `seconds`."""
        before, began = self._requests_to_placement(), time.perf_counter()
        self._began, self._reported = began, 0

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

    def boot(self, size=None, extra_specs=None, **fields):
        sent = time.perf_counter()
        chosen = self.conductor.select(flavor=flavor(extra_specs, **size or {}), **fields)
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
                self.conductor.select(flavor=flavor(vcpus=4096))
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
        news = self.conductor.client.prepare(fanout=True, version="4.2")
        news.cast(context(), "delete_instance_info", host_name=host, instance_uuid=server)

    def _report_each_minute(self):
        while self._reported < (time.perf_counter() - self._began) / 60 * len(self.sim.nodes):
            self._reported += 1
            self.sim.update("compute_nodes", next(self._reporting), current_workload=0)

    def check_groups(self):
        for members in self.groups.values():
            assert max(Counter(self.placed[each][0] for each in members).values()) == 1


def announce_servers(sim, conductor):
    """As computes do. Until stock has heard it twice, it asks the cell about every host."""
    news = conductor.client.prepare(fanout=True, version="4.2")
    for _ in range(2):
        for host, servers in sim.residents.items():
            news.cast(context(), "sync_instance_info", host_name=host, instance_uuids=servers)


def cpu_seconds(process):
    stats = [path.read_text().rpartition(")")[2].split() for path in family(process)]
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(process):
    def idle():
        before = cpu_seconds(process)
        time.sleep(1)
        return cpu_seconds(process) - before < 0.05

    wait_for(f"{process.name} to go idle", idle, 1200)


def family(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [Path(f"/proc/{pid}/stat") for pid in (process.pid, *children)]


def start(sim, stack, name, *layers):
    """On the same hosts as the others, but on a virtual host of its own."""
    if name == "schedsvc":
        return sim.start_scheduler(*layers), Workload(sim, sim.conductor)
    url = sim.rabbitmq.create(name)
    own = {"DEFAULT": {"host": name, "transport_url": url}}
    conf = write_ini(sim.lab.folder / f"{name}.conf", sim.options(), own, *layers)
    floor = [sys.executable, Path(__file__).with_name("floors.py"), "compute"]
    process = sim.lab.spawn(
        name, [*(floor if name == "floor" else [sim.env / "bin/nova-scheduler"]), "--config-file", conf]
    )
    stack.callback(process.kill)
    conductor = stack.enter_context(closing(Conductor(url)))
    wait_for_consumer(process, url, "scheduler")
    if name == "stock":
        wait_until_idle(process)
        announce_servers(sim, conductor)
    wait_until_idle(process)
    return process, Workload(sim, conductor)


def one_at_a_time(loads):
    """A shared machine's speed drifts, so the floor and schedsvc get a few seconds each in turn."""
    turns = [[load.timed(load.usual, 1, 2) for load in loads] for _ in range(TURNS)]
    return map(Load.joined, zip(*turns, strict=True))


def with_replicas(sim, load):
    """One replica, two and three, in turns."""

    def burst(replicas):
        others = [sim.start_scheduler(name=f"scheduler{number}") for number in range(2, replicas + 1)]
        load.timed(load.usual, IN_FLIGHT, 2)
        timed = load.timed(load.usual, IN_FLIGHT, 8)
        for each in others:
            each.stop()
        return timed

    turns = [[burst(replicas) for replicas in (1, 2, 3)] for _ in range(4)]
    return list(map(Load.joined, zip(*turns, strict=True)))


def rss_mib(process):
    return max(int(path.read_text().rpartition(")")[2].split()[21]) for path in family(process)) / 256


def measure(sim, stack, hosts):
    processes, loads = zip(*(start(sim, stack, name) for name in NAMES), strict=True)
    stock, floor, ours = loads
    first, alone = [stock.timed(stock.usual, 1, 0)], [stock.timed(stock.usual, 1, 15)]
    first += [load.timed(load.usual, 1, 0) for load in (floor, ours)]
    alone += one_at_a_time([floor, ours])
    bursts = [ours.timed(ours.usual, IN_FLIGHT, 30)]
    wait_until_idle(sim.lab["placement"])
    bursts[:0] = [stock.timed(stock.usual, 4, 20), floor.timed(floor.usual, IN_FLIGHT, 15)]
    figures = zip(first, alone, bursts, map(rss_mib, processes), strict=True)
    runs = dict(zip(NAMES, itertools.starmap(Run, figures), strict=True))
    # In turns with the floor, and for long enough to include a refresh of the cached providers.
    turns = [
        (ours.timed(ours.realistic, IN_FLIGHT, 20), floor.timed(floor.usual, IN_FLIGHT, 7)) for _ in range(4)
    ]
    runs["schedsvc"].realistic, runs["floor"].realistic = map(Load.joined, zip(*turns, strict=True))
    runs["schedsvc"].rss_mib = max(runs["schedsvc"].rss_mib, rss_mib(processes[-1]))
    runs["schedsvc"].replicas = with_replicas(sim, ours) if hosts == 1000 else []
    assert sim.claimed() == stock.placed | floor.placed | ours.placed
    ours.check_groups()
    return runs


def show_ways_to_confirm(sim):
    provider = sim.nodes["sim1"]
    ways = {
        "generation": f"/resource_providers/{provider}",
        "aggregates": f"/resource_providers/{provider}/aggregates",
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
    sim.reset(hosts, slots=64, occupied=10 if hosts <= 1000 else 4)
    with ExitStack() as stack:
        report(f"{hosts:,} hosts", measure(sim, stack, hosts))
    show_ways_to_confirm(sim)

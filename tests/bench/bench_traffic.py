"""Boots as clouds really get them: sparse and varied, or beside a call that takes seconds."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.bench.bench_servers import Workload, cpu_seconds, rss_mib, start, wait_until_idle
from tests.bench.figures import NAMES, Load
from tests.compute.hardware import objects
from tests.lab.nova import gpus, specs
from tests.lab.nova.conductor import NoValidHost

PAIRS, PAUSE = 24, 1.5
IDLE_SECONDS = 180
IMAGE_TYPES = {"scheduler": {"query_placement_for_image_type_support": True}}
STACKING = {"filter_scheduler": {f"{name}_weight_multiplier": -1 for name in ("ram", "cpu", "disk")}}
STACKING["filter_scheduler"]["io_ops_weight_multiplier"] = 0


def varied_requests(dice):
    """Each has its own size and project. Boot volumes, zones, traits and image formats vary too."""
    while True:
        vcpus = dice.choice([1, 2, 4, 8, 16])
        size = {"vcpus": vcpus, "memory_mb": vcpus * dice.choice([1024, 2048, 4096])}
        trait = dice.choice([None, None, "HW_NIC_SRIOV", "STORAGE_DISK_SSD"])
        yield {
            "size": {**size, "root_gb": dice.choice([10, 20, 40, 80])},
            "extra_specs": trait and {f"trait:{trait}": "required"},
            "is_bfv": dice.random() < 0.4,
            "availability_zone": dice.choice([None, None, "a", "b", "c"]),
            "image": specs.image(dice.choice(["raw", "qcow2"])),
            "project_id": specs.new_id().replace("-", ""),
        }


def varied_cloud(sim, hosts):
    sim.reset(hosts, slots=64, occupied=10 if hosts <= 1000 else 4)
    names = list(sim.nodes)
    for number, zone in enumerate("abc"):
        sim.aggregate(names[number::3], availability_zone=zone)
    sim.add_traits(names, "COMPUTE_IMAGE_TYPE_RAW", "COMPUTE_IMAGE_TYPE_QCOW2")
    sim.add_traits(names[: hosts * 4 // 5], "HW_NIC_SRIOV")
    sim.add_traits(names[hosts // 2 :], "STORAGE_DISK_SSD")


def in_turns(loads, requests):
    """Every scheduler gets the same requests, each after a pause, and each is first as often."""
    times = {name: [] for name in loads}
    for number, request in zip(range(PAIRS), requests, strict=False):
        for name in sorted(loads, reverse=bool(number % 2)):
            time.sleep(PAUSE)
            times[name].append(loads[name].boot(**request)[0])
    return {name: Load(each, sum(each)) for name, each in times.items()}


def new_against_repeated(load):
    """Each request forbids a trait that none before it has, so it is the first of its shape."""
    unused = [name for name in load.sim.placement("GET", "/traits")["traits"] if name.startswith("HW_GPU_")]
    times = []
    for trait in sorted(unused)[:12]:
        request = {"extra_specs": {f"trait:{trait}": "forbidden"}}
        times.append([(time.sleep(0.3), load.boot(**request)[0])[1] for _ in range(2)])
    first, again = map(statistics.median, zip(*times, strict=True))
    return f"a new shape: {1000 * first:.0f} ms, {first / again:.2f}x a repeated one"


def idle_load(sim, process):
    def meters():
        statements = int(sim.sql("api", "SHOW GLOBAL STATUS LIKE 'Com_select'")[0][1])
        requests = sim.lab["placement"].log().count(" status: ")
        return cpu_seconds(process), cpu_seconds(sim.lab["placement"]), requests, statements

    time.sleep(40)  # The last server's reservation ends.
    before = meters()
    time.sleep(IDLE_SECONDS)
    own, placement, requests, selects = (
        (now - then) * 60 / IDLE_SECONDS for now, then in zip(meters(), before, strict=True)
    )
    return (
        f"idle, in a minute: {own:.2f} s of CPU, {placement:.2f} s of Placement's, "
        f"{requests:.0f} requests to Placement, {selects:.0f} SELECTs with Placement's"
    )


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("hosts", [1000, 10_000])
def test_sparse_and_varied(sim, hosts):
    varied_cloud(sim, hosts)
    with ExitStack() as stack:
        started = {name: start(sim, stack, name, IMAGE_TYPES) for name in NAMES}
        loads = {name: load for name, (_, load) in started.items()}
        for load in loads.values():
            load.usual()
        times = in_turns(loads, varied_requests(random.Random(1)))
        print(f"\nSparse, varied boots on {hosts:,} hosts")
        for name, load in times.items():
            figures = f"p50 {load.p50_ms:.1f} ms, worst {1000 * max(load.latencies):.0f} ms"
            print(f"{name:10}{figures}, {rss_mib(started[name][0]):.0f} MiB")
        stock, floor, ours = (times[name].p50_ms for name in NAMES)
        print(f"{stock / ours:.1f} times as fast as stock; {ours / floor:.2f}x the floor")
        print(new_against_repeated(loads["schedsvc"]))
        assert sim.claimed() == {server: at for load in loads.values() for server, at in load.placed.items()}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("hosts", [1000, 10_000])
def test_idle(sim, hosts):
    varied_cloud(sim, hosts)
    process = sim.start_scheduler()
    Workload(sim, sim.conductor).usual()
    print(f"\n{hosts:,} hosts, {idle_load(sim, process)}")


def five_hundred_servers(sim):
    sim.reset(2000, occupied=2)
    return {}, 500, {}


def five_hundred_stacked(sim):
    sim.reset(2000, slots=4, occupied=2)
    return STACKING, 500, {}


def four_gpus(sim):
    sim.reset(48)
    gpus.add(sim)
    return gpus.OPTIONS, 1, gpus.request(4)


def four_gpus_refused(sim):
    """No host has the NUMA cells, which only shows once all 80,640 candidates have been listed."""
    options, count, fields = four_gpus(sim)
    return options, count, {**fields, "numa_topology": objects.guest((1, 0, 2048), (1, 0, 2048))}


def fifty_with_numa(sim):
    sim.reset(1000)
    cells = objects.topology(*(objects.cell(number, shared=16, memory=32768) for number in (0, 1)))
    sim.sql("cell1", "UPDATE compute_nodes SET numa_topology = :cells", cells=cells)
    return gpus.OPTIONS, 50, {"numa_topology": objects.guest((2, 0, 4096))}


@pytest.fixture
def two_workers(sim):
    """As in any cloud, a slow query leaves Placement a process for the others."""
    sim.start_placement(workers=2, threads=1)
    yield
    sim.start_placement()


@pytest.mark.timeout(3600)
@pytest.mark.usefixtures("two_workers")
@pytest.mark.parametrize(
    "scenario", [five_hundred_servers, five_hundred_stacked, four_gpus, four_gpus_refused, fifty_with_numa]
)
def test_beside_a_large_call(sim, scenario):
    options, count, fields = scenario(sim)
    wait_until_idle(sim.start_scheduler(options))
    load, placed = Workload(sim, sim.conductor), []
    usual = statistics.median((time.sleep(0.25), load.usual())[1] for _ in range(9))

    def large_call():
        with suppress(NoValidHost):
            placed.extend(sim.conductor.select_many(count, **fields))

    began, waits = time.perf_counter(), []
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(large_call)
        while not call.done():
            waits.append(load.usual())
            time.sleep(0.25)
        call.result()
    print(
        f"\n{scenario.__name__} took {time.perf_counter() - began:.1f} s. Of {len(waits)} plain boots, "
        f"usually {1000 * usual:.0f} ms, the median took {statistics.median(waits) / usual:.1f}x and "
        f"the worst {max(waits) / usual:.1f}x"
    )
    assert len(placed) == (0 if scenario is four_gpus_refused else count)
    assert sim.claimed() == load.placed | {each.server: [each.host] for each in placed}

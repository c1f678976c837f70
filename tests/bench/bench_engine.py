"""The engine alone, with the default plugins and every host considered."""

import random
import time
import tracemalloc
from dataclasses import replace
from datetime import datetime

import pytest

from schedsvc.compute.host import Host
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.request import ComputeRequest, Flavor
from schedsvc.compute.selector import HostSelector
from schedsvc.config import compute, volume
from schedsvc.frontends.case_files import configuration
from schedsvc.volume.pool import Service
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report
from schedsvc.volume.request import VolumeRequest
from schedsvc.volume.selector import PoolSelector
from tests.bench.bench_volumes import backends


def volumes(count, conf):
    policy, pool_cache, reports = volume.load_policy(conf), PoolCache("20.0"), backends(count)
    for name, pools in reports.items():
        pool_cache.set_report(name, Report({"pools": pools}, datetime(2000, 1, 1)))
    pool_cache.set_services(Service(n, name, f"az{n % 2 + 1}") for n, name in enumerate(reports))
    request = VolumeRequest(1, availability_zones=("az1",), extra_specs={"tier": "ssd"})

    def decide(_):
        pool = PoolSelector(policy, pool_cache.fleet.hosts()).place(request).host
        assert (pool.capabilities["tier"], pool.availability_zone) == ("ssd", "az1")
        pool_cache.set_claimed(pool.name, pool.claimed_gb + 1)

    return decide


def servers(count, conf):
    policy, host_cache, dice = (
        compute.load_policy(conf),
        HostCache(compute.hardware_settings(conf)),
        random.Random(1),
    )
    for number in range(count):
        name, used = f"h{number}", dice.randint(0, 10)
        free = {"free_ram_mb": 4096 * (64 - used), "free_disk_mb": 20480 * (64 - used), "num_instances": used}
        host_cache.put(
            Host(name, name, name, vcpus=128, vcpus_used=2 * used, hypervisor_version=8002000, **free)
        )
    request, planner = ComputeRequest(Flavor("small", 2, 4096, 20)), HostSelector(policy, host_cache)

    def decide(number):
        (pick,) = planner.select(replace(request, seed=number), [str(number)], alternates=2).picks
        assert (pick.record.considered, len(pick.alternates)) == (count, 2)
        host_cache.assume(pick.chosen.host.name, number, AssumedUsage.of(pick.request))

    return decide


def measure(build, count):
    """Decisions for each second of CPU, and MiB."""
    with configuration({}) as conf:
        build(10, conf)
        tracemalloc.start()
        decide = build(count, conf)
        decide(0)
        mib = tracemalloc.get_traced_memory()[0] / 2**20
        tracemalloc.stop()
    began, done = time.process_time(), 0
    while time.process_time() < began + 2:
        decide(done := done + 1)
    return done / (time.process_time() - began), mib


@pytest.mark.parametrize("build", [volumes, servers])
def test_engine(build):
    (rate, mib), (large_rate, large_mib) = measure(build, 10_000), measure(build, 100_000)
    print(f"\nEngine, {build.__name__}: {rate:.0f} decisions per CPU second and {mib:.0f} MiB at 10,000")
    print(
        f"ten times the fleet takes {rate / large_rate:.1f}x the time and {large_mib / mib:.1f}x the memory"
    )

"""What packing costs the engine, and what a replay adds to it, on varied requests and varied hosts."""

import math
import random
import time
from pathlib import Path

import pytest

from schedsvc.compute.host_cache import AssumedUsage
from schedsvc.compute.selector import HostSelector
from schedsvc.frontends import offline
from schedsvc.replay.run import Replay, fleet_of
from schedsvc.snapshot.history import Ask, Row
from schedsvc.volume.selector import PoolSelector
from tests.cli.samples import host
from tests.lab.cinder.messages import pool

PACKING = str(Path(__file__).parents[2] / "etc/packing.conf")
REQUESTS = 6000
TURNS = 12
IN_FLIGHT = 20


def servers(count, dice):
    """Hardly any two hosts have the same free room, which is the worst case for packing's cache."""
    hosts = [
        host(f"h{n}", 128, 524288, vcpus_used=dice.randint(0, 120), free_ram_mb=512 * dice.randint(8, 1000))
        for n in range(count)
    ]
    sizes = [(2**power, 2**power * ratio) for power in range(5) for ratio in (1024, 2048, 4096, 8192)]
    return {"service": "compute", "hosts": hosts}, [Ask(vcpus=c, memory_mb=m, root_gb=10) for c, m in sizes]


def volumes(count, dice):
    pools = [pool(f"p{n}", dice.randint(1000, 20000), tier=("ssd", "hdd")[n % 2]) for n in range(count)]
    hosts = [{"host": f"n{n}@b", "capabilities": {"pools": pools[n : n + 10]}} for n in range(0, count, 10)]
    asks = [Ask(size=2**n, extra_specs=f'{{"tier": "{tier}"}}') for n in range(10) for tier in ("ssd", "hdd")]
    return {"service": "volume", "hosts": hosts}, asks


def engine_steps(fleet, rows):
    """Decide and consume, as the daemon does, without the stand-in for Placement."""
    sandbox, prepared = fleet.sandbox, {ask: fleet.prepare(ask).request for ask in {row.ask for row in rows}}
    in_flight = []
    for number, row in enumerate(rows):
        if sandbox.kind == "volume":
            request = prepared[row.ask].request
            chosen = PoolSelector(sandbox.policy, sandbox.pool_cache.fleet.hosts()).place(request).host
            sandbox.add_volume(chosen.name, request.size, 1)
        else:
            selector, request = HostSelector(sandbox.policy, sandbox.host_cache), prepared[row.ask]
            (pick,) = selector.select(request, [str(number)], alternates=2).picks
            sandbox.host_cache.assume(pick.chosen.host.name, number, AssumedUsage.of(request))
            in_flight.append((pick.chosen.host.name, number))
            if len(in_flight) > IN_FLIGHT:
                sandbox.host_cache.forget(*in_flight.pop(0))
        sandbox.policy.observe(request)
        yield


@pytest.mark.parametrize("count", [1000, 10_000])
@pytest.mark.parametrize("draw", [servers, volumes])
def test_packing_and_replay(draw, count):
    snapshot, asks = draw(count, dice := random.Random(1))
    chosen = dice.choices(asks, [1 / rank for rank in range(1, len(asks) + 1)], k=REQUESTS)
    rows = [Row(n, n + 500 if n % 2 else math.inf, ask) for n, ask in enumerate(chosen)]

    def fleet(*files):
        sandbox = offline.sandbox(snapshot, files)
        sandbox.assume_inventories()
        return fleet_of(sandbox, {})

    engines = {"default": engine_steps(fleet(), rows), "packing": engine_steps(fleet(PACKING), rows)}
    seconds = dict.fromkeys(engines, 0)
    # They take turns, so that a change in the machine's speed affects both.
    for _ in range(TURNS):
        for name, steps in engines.items():
            began = time.process_time()
            for _ in range(REQUESTS // TURNS):
                next(steps)
            seconds[name] += time.process_time() - began
    print(f"\n{count:,} hosts, {draw.__name__}: {REQUESTS / seconds['default']:.0f} decisions per CPU second")
    print(f"with packing: {seconds['default'] / seconds['packing']:.2f}x that")
    for name, files in (("default", ()), ("packing", (PACKING,))):
        replay, began = Replay(fleet(*files), rows, 0, 0), time.process_time()
        assert replay.run(name)[0].placed == REQUESTS
        rate = seconds["default"] / (time.process_time() - began)
        print(
            f"replay, {name}: {rate:.2f}x that, {rate * seconds[name] / seconds['default']:.2f}x its engine"
        )

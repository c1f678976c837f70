"""A large call is planned outside the transaction and written in slices. It still gets all hosts or none."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.compute.hardware import objects
from tests.lab.faults import STRUCK, Fault, faulty
from tests.lab.nova import gpus, specs
from tests.lab.nova.conductor import NoValidHost
from tests.nova.queries import in_flight, record

STACKING = {"filter_scheduler": {"weight_classes": "RAMWeigher", "ram_weight_multiplier": -1}}
WRITE = "schedsvc.nova.placement.client:Placement.write"


@pytest.fixture
def background():
    with ThreadPoolExecutor(2) as pool:
        yield pool.submit


def fill(sim, host, servers):
    resources = {"MEMORY_MB": specs.RAM * servers}
    body = {"allocations": {sim.nodes[host]: {"resources": resources}}, "consumer_generation": None}
    sim.placement(
        "PUT", f"/allocations/{(other := specs.new_id())}", body | {"project_id": "p", "user_id": "u"}
    )
    return {other: [host]}


def paused_after_the_first_slice(sim, background, count):
    process = sim.start_scheduler(STACKING, argv=faulty("schedsvc-nova", Fault(WRITE, "after", "pause")))
    call = background(sim.conductor.select_many, sim.announce(count))
    process.wait_for_log(STRUCK)
    assert 0 < len(sim.claimed()) < count
    return process, call


@pytest.mark.parametrize(
    "hosts", [6, pytest.param(5, marks=pytest.mark.drill)], ids=["room elsewhere", "no room"]
)
def test_when_a_later_slice_is_refused_the_earlier_ones_are_removed(sim, background, hosts):
    sim.reset(hosts, slots=4)
    process, call = paused_after_the_first_slice(sim, background, 20)
    taken = fill(sim, "sim4", 4)
    process.signal(signal.SIGCONT)
    if hosts == 5:
        with pytest.raises(NoValidHost):
            call.result(120)
    chosen = {each.server: [each.host] for each in call.result(120)} if hosts == 6 else {}
    assert (sim.claimed(), in_flight(sim)) == (taken | chosen, sorted(chosen))
    assert len(chosen) == (20 if hosts == 6 else 0)


@pytest.mark.parametrize("change", [None, pytest.param("a reserved host fills", marks=pytest.mark.drill)])
def test_another_replica_finishes_a_call_that_was_killed_between_slices(sim, background, change):
    sim.reset(8, slots=4)
    process, call = paused_after_the_first_slice(sim, background, 20)
    process.kill()
    first, taken = sim.claimed(), fill(sim, "sim4", 4) if change else {}
    sim.start_scheduler(name="scheduler2")
    chosen = {each.server: [each.host] for each in call.result(300)}
    assert (len(chosen), sim.claimed()) == (20, chosen | taken)
    if not change:
        assert first.items() < chosen.items()
        assert Counter(host for (host,) in chosen.values()) == {f"sim{n}": 4 for n in range(1, 6)}


@pytest.mark.drill
def test_a_call_that_is_stopped_between_slices_keeps_its_hosts(sim, background):
    sim.reset(8, slots=16)
    process, call = paused_after_the_first_slice(sim, background, 100)
    process.signal(signal.SIGTERM)
    process.signal(signal.SIGCONT)
    assert process.wait() == 0
    first = sim.claimed()
    sim.start_scheduler()
    chosen = {each.server: [each.host] for each in call.result(120)}
    assert (len(chosen), sim.claimed(), first.items() < chosen.items()) == (100, chosen, True)


def boots_beside(sim, call, most):
    others = []
    while not call.done() and len(others) < most:
        others.append(sim.conductor.select())
    return others


@pytest.mark.drill
def test_boots_beside_a_large_call_take_the_rest_and_no_host_is_overfilled(sim, background):
    sim.reset(110, slots=4)
    sim.start_scheduler(STACKING)
    call = background(sim.conductor.select_many, 400)
    others = boots_beside(sim, call, 40)
    chosen = {each.server: [each.host] for each in [*call.result(300), *others]}
    assert (len(chosen), sim.claimed()) == (400 + len(others), chosen)
    assert max(Counter(host for (host,) in chosen.values()).values()) == 4
    assert len(others) > 5, "they must have been answered while the large call was under way"


@pytest.mark.drill
def test_boots_go_on_while_every_way_to_choose_gpus_is_tried(sim, background):
    sim.reset(8, slots=64)
    gpus.add(sim)
    sim.start_scheduler(gpus.OPTIONS)
    (server,), layout = sim.announce(), objects.guest((1, 0, 2048), (1, 0, 2048))
    call = background(sim.conductor.select, server, **gpus.request(4), numa_topology=layout)
    others = boots_beside(sim, call, 300)
    with pytest.raises(NoValidHost):
        call.result(300)
    assert (record(sim, server)["code"], len(others) > 5) == ("no_numa_topology", True)
    held = [sim.placement.held(sim.conductor.select(**gpus.request(4)).server) for _ in range(16)]
    taken = [provider for each in held for provider, amounts in each.items() if gpus.RESOURCE in amounts]
    assert len(taken) == len(set(taken)) == 64

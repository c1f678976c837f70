"""The daemon dies, or loses Placement or its database, in the middle of a call."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import oslo_messaging
import pytest

from tests.lab.basics import HOST, wait_for
from tests.lab.broker import queue_state
from tests.lab.faults import Fault, faulty
from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost, context
from tests.lab.nova.sim import CELLS, instance_row
from tests.lab.relay import Relay
from tests.nova.queries import in_flight, record

LINK = "schedsvc.rpc.rabbit:RequestLink"
STEPS = {
    "received": Fault("schedsvc.service.loop:SchedulingLoop.receive"),
    "decoded": Fault("schedsvc.nova.request:decode", "after"),
    "decided": Fault("schedsvc.nova.reservations.changes:RequestReservations.choose", "after"),
    "reserved": Fault("schedsvc.nova.placement.writer:AllocationWriter.claim"),
    "claimed": Fault("schedsvc.nova.placement.client:Placement.write", "after"),
    "granted": Fault("schedsvc.nova.scheduling.operation:SelectDestinations._reply"),
    "published": Fault(f"{LINK}.publish", "after"),
    "acknowledged": Fault(f"{LINK}.acknowledge", "after"),
    "sent": Fault(f"{LINK}.commit", "after"),
}
QUICK = ("reserved", "claimed", "published")
# A scheduler that chose afresh would now choose otherwise.
STACKING = {"filter_scheduler": {"weight_classes": "RAMWeigher", "ram_weight_multiplier": -1}}


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)


def doom(sim, step):
    return sim.start_scheduler(argv=faulty("schedsvc-nova", STEPS[step]))


@pytest.mark.parametrize(
    "step", [s if s in QUICK else pytest.param(s, marks=pytest.mark.drill) for s in STEPS]
)
def test_a_kill_at_any_step_ends_in_one_answer_and_one_claim_each(sim, background, step):
    sim.reset(3)
    doomed, servers = doom(sim, step), sim.announce(3)
    call = background(sim.conductor.select_many, servers)
    assert doomed.wait() == -signal.SIGKILL
    sim.start_scheduler(STACKING, name="scheduler2")
    chosen = call.result(120)
    assert sim.claimed() == {each.server: [each.host] for each in chosen}
    undecided = step in ("received", "decoded", "decided")
    assert [each.host for each in chosen] == (["sim1"] * 3 if undecided else ["sim1", "sim2", "sim3"])
    assert (in_flight(sim), queue_state(sim.mq, "scheduler")[0]) == (sorted(servers), 0)


@pytest.mark.parametrize("change", ["disabled", pytest.param("trait", marks=pytest.mark.drill)])
def test_a_host_that_was_reserved_but_never_confirmed_is_checked_on_redelivery(sim, background, change):
    sim.reset(3)
    doomed, (server,) = doom(sim, "reserved"), sim.announce()
    call = background(sim.conductor.select, server)
    doomed.wait()
    if change == "disabled":
        sim.update("services", "sim1", disabled=1)
    else:
        sim.placement.remove(sim.nodes["sim1"], "traits", "OWNER_NOVA")
    sim.start_scheduler()
    assert (call.result(120).host, sim.claimed()) == ("sim2", {server: ["sim2"]})


@pytest.mark.parametrize("step", [pytest.param("reserved", marks=pytest.mark.drill), "claimed"])
def test_a_redelivered_evacuation_neither_doubles_nor_loses_the_source(sim, background, step):
    sim.reset(3)
    sim.start_scheduler()
    server = sim.conductor.select().server
    sim.insert("cell1", "instances", instance_row(server, "sim1", task_state="rebuilding"))
    doomed = doom(sim, step)
    call = background(
        sim.conductor.select, server, ignore_hosts=["sim1"], requested_destination=specs.destination(CELLS[1])
    )
    doomed.wait()
    sim.start_scheduler()
    assert (call.result(120).host, sim.claimed()) == ("sim2", {server: ["sim1", "sim2"]})


@pytest.mark.parametrize("step", [pytest.param("decoded", marks=pytest.mark.drill), "claimed", "granted"])
def test_a_call_whose_caller_has_given_up_leaves_nothing(sim, background, step):
    sim.reset(2)
    doomed, (server,) = doom(sim, step), sim.announce()
    call = background(sim.conductor.select, server)
    doomed.wait()
    sim.bury(server)
    sim.start_scheduler()
    wait_for("the call to end", call.done)
    wait_for("its claim and its reservation to go", lambda: not (sim.claimed() or in_flight(sim)))
    if step != "granted":
        assert record(sim, server)["code"] == "caller_gave_up"


def test_a_late_call_for_a_server_that_is_running_changes_nothing(sim):
    sim.reset(2)
    sim.start_scheduler()
    chosen = sim.conductor.select()
    sim.land(chosen)
    for move in ({}, {"ignore_hosts": [chosen.host]}):
        with pytest.raises(NoValidHost, match="too late"):
            sim.conductor.select(chosen.server, who=context(timestamp="2020-01-01T00:00:00.000000"), **move)
    assert sim.claimed() == {chosen.server: [chosen.host]}


def test_a_fault_of_ours_after_reserving_leaves_nothing(sim):
    sim.reset(2)
    sim.start_scheduler(
        argv=faulty(
            "schedsvc-nova",
            Fault("schedsvc.nova.scheduling.confirm:hosts_are_unchanged", action="disconnect"),
        )
    )
    with pytest.raises(RuntimeError, match="see its log"):
        sim.conductor.select_many(2)
    assert (sim.claimed(), in_flight(sim)) == ({}, [])
    assert len(sim.conductor.select_many(2)) == 2


def test_a_claim_whose_answer_is_lost_is_found_to_have_worked(sim):
    sim.reset(2)
    lost = Fault("schedsvc.nova.placement.client:Placement.write", "after", "disconnect")
    sim.start_scheduler(argv=faulty("schedsvc-nova", lost))
    chosen = sim.conductor.select()
    assert sim.claimed() == {chosen.server: [chosen.host]}


def test_a_call_outlasts_a_short_outage_of_placement_during_its_write(sim, background):
    sim.reset(2)
    with Relay(HOST, sim.placement_port) as relay:
        sim.start_scheduler({"placement": {"endpoint_override": relay.in_place_of_target(sim.placement_url)}})
        relay.mode = "drop after a write"
        call = background(sim.conductor.select, *sim.announce())
        wait_for("the write", sim.claimed)
        time.sleep(2)
        relay.mode = "pass"
        chosen = call.result(60)
    assert sim.claimed() == {chosen.server: [chosen.host]}
    assert record(sim, chosen.server)["leaders"]


def test_a_call_outlasts_errors_of_placements_database(sim, background):
    sim.reset(1)
    sim.start_scheduler()
    before = sim.lab["placement"].log().count("status: 500")
    sim.sql("placement", "RENAME TABLE inventories TO inventories_away")
    try:
        call = background(sim.conductor.select)
        sim.lab["placement"].wait_for_log("status: 500", before + 2)
    finally:
        sim.sql("placement", "RENAME TABLE inventories_away TO inventories")
    assert call.result(60).host == "sim1"


@pytest.mark.drill
def test_a_claim_that_placement_wrote_just_before_an_outage_is_taken_back(sim):
    sim.reset(2)
    with Relay(HOST, sim.placement_port) as relay:
        through = {"endpoint_override": relay.in_place_of_target(sim.placement_url), "timeout": 5}
        sim.start_scheduler({"placement": through})
        relay.mode = "drop after a write"
        with pytest.raises(NoValidHost):
            sim.conductor.select(*sim.announce())
        wait_for("the write", sim.claimed)
        relay.mode = "pass"
        assert sim.conductor.select().host == "sim2"
        wait_for("the claim to be taken back", lambda: list(sim.claimed().values()) == [["sim2"]])


@pytest.mark.drill
@pytest.mark.parametrize("seconds", [15, 75])
def test_calls_outlast_an_outage_of_the_database(sim, background, seconds):
    sim.reset(4)
    sim.start_scheduler()
    sim.conductor.select()
    servers = sim.announce(10)
    with sim.mariadb.away():
        calls = [background(sim.conductor.select, server) for server in servers]
        time.sleep(seconds)
        assert not any(call.done() for call in calls)
    chosen = {call.result(120).server: [call.result().host] for call in calls}
    assert chosen.items() <= sim.claimed().items()


def test_heartbeats_keep_a_caller_waiting_while_placement_is_slow(sim, background):
    sim.reset(1)
    with Relay(HOST, sim.placement_port) as relay:
        sim.start_scheduler({"placement": {"endpoint_override": relay.in_place_of_target(sim.placement_url)}})
        relay.mode = "hang"
        call = background(sim.conductor.select, options={"call_monitor_timeout": 5})
        time.sleep(7)
        relay.mode = "pass"
        assert call.result(60).host == "sim1"


@pytest.mark.drill
def test_a_call_that_always_kills_is_set_aside_and_its_neighbours_are_not(sim, background):
    sim.reset(4)
    sim.start_scheduler().stop()
    poison, *others = sim.announce(6)
    calls = [background(sim.conductor.select, server) for server in (*others[:2], poison, *others[2:])]
    wait_for("a backlog", lambda: queue_state(sim.mq, "scheduler")[0] == 6)
    deadly = Fault("schedsvc.nova.request:decode", "after", matching=poison)
    scheduler = sim.lab.spawn(
        "scheduler", [*faulty("schedsvc-nova", deadly), "--config-file", sim.scheduler_conf]
    )
    deaths = 0
    while wait_for("a death or the end", lambda: not scheduler.running or all(c.done() for c in calls)):
        if scheduler.running:
            break
        deaths += 1
        assert deaths <= 4
        scheduler.start()
    with pytest.raises((ValueError, oslo_messaging.RemoteError), match="crashed the scheduler"):
        calls.pop(2).result()
    assert sim.claimed() == {call.result().server: [call.result().host] for call in calls}

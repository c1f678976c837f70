"""Once a reply may have left, an allocation is removed only on proof that nothing can use it."""

import json
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.lab.basics import wait_for
from tests.lab.faults import STRUCK, Fault, faulty
from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost, context
from tests.lab.nova.repeats import CallCopies
from tests.lab.nova.sim import CELLS, instance_row, now
from tests.nova.queries import RESERVATIONS, candidate_queries, in_flight, kept_allocations

# A scheduler that chose afresh would now choose otherwise.
STACKING = {"filter_scheduler": {"weight_classes": "RAMWeigher", "ram_weight_multiplier": -1}}
IGNORED = "Ignoring a repeated select_destinations call"


def fleet(sim, *options):
    command = [Path(sys.executable).with_name("schedsvc"), "fleet", "--config-file", sim.scheduler_conf]
    return subprocess.run([*command, *options], capture_output=True, text=True, check=True).stdout


def set_state(sim, server, **columns):
    assignments = ", ".join(f"{column} = :{column}" for column in columns)
    sim.sql("cell1", f"UPDATE instances SET {assignments} WHERE uuid = :server", server=server, **columns)


class Evacuation:
    """The rows that the API and the conductor write for one."""

    def __init__(self, sim, server):
        self._sim, self.server, self.who = sim, server, context()
        set_state(sim, server, task_state="rebuilding")
        action = {"instance_uuid": server, "action": "evacuate", "request_id": self.who["request_id"]}
        sim.insert("cell1", "instance_actions", {**action, "deleted": 0})
        ((self._id,),) = sim.sql("cell1", "SELECT MAX(id) FROM instance_actions")
        sim.insert("cell1", "instance_actions_events", {"action_id": self._id, "event": "rebuild_server"})

    def call(self, host=None):
        where = specs.destination(CELLS[1], host=host)
        return self._sim.conductor.select(
            self.server, who=self.who, ignore_hosts=["sim1"], requested_destination=where
        )

    def end(self, result, details=None):
        self._sim.sql(
            "cell1",
            "UPDATE instance_actions_events SET finish_time = :now, result = :result, details = :details "
            "WHERE action_id = :id",
            now=now(),
            result=result,
            details=details,
            id=self._id,
        )


def running_on_sim1(sim):
    sim.land(chosen := sim.conductor.select(*sim.announce(cell=1), force_hosts=["sim1"]))
    return chosen.server


def test_a_build_in_error_keeps_its_allocation_until_it_is_built_deleted_or_freed(sim):
    sim.reset(3)
    scheduler = sim.start_scheduler()
    built, deleted, freed = chosen = sim.conductor.select_many(sim.announce(3, cell=1))
    sim.insert("cell1", "instances", *(instance_row(each.server, None, vm_state="error") for each in chosen))
    wait_for("all three to be kept", lambda: len(kept_allocations(sim)) == 3)
    assert sim.claimed() == {each.server: [each.host] for each in chosen}
    assert f"Keeping the allocation of server {built.server} on {built.host}" in scheduler.log()

    listed = {
        each["server"]: each for each in json.loads(fleet(sim, "--json"))["compute"]["kept_allocations"]
    }
    assert listed[freed.server]["reason"] == "its build did not finish: the server is ERROR with no host"
    assert shlex.split(command := listed[freed.server]["command"]) == [
        *["openstack", "resource", "provider", "allocation", "unset"],
        *["--provider", sim.nodes[freed.host], freed.server],
    ]
    assert command in fleet(sim)

    set_state(sim, built.server, vm_state="active", host=built.host, node=built.host)
    set_state(sim, deleted.server, deleted=1)
    sim.placement("DELETE", f"/allocations/{freed.server}")
    wait_for("none to be kept", lambda: not kept_allocations(sim))
    assert sim.claimed() == {built.server: [built.host]}


def test_an_evacuations_claim_goes_only_if_its_conductor_timed_out(sim):
    sim.reset(3)
    sim.start_scheduler()
    late, timed_out, reset, retried = (Evacuation(sim, running_on_sim1(sim)) for _ in range(4))

    late.end("Error", "MessagingTimeout")
    with pytest.raises(NoValidHost, match="too late"):
        late.call()
    assert sim.claimed()[late.server] == ["sim1"]

    for each in (timed_out, reset, retried):
        each.call("sim2")
    # The conductor had its answer, and the compute may still be at work after a reset-state.
    reset.end("Success")
    set_state(sim, reset.server, task_state=None, vm_state="error")
    # A second evacuation, which the scheduler was not asked about, may be using the first one's claim.
    Evacuation(sim, retried.server)
    for each in (retried, timed_out):
        each.end("Error", "MessagingTimeout")
    wait_for("the claim to go", lambda: sim.claimed()[timed_out.server] == ["sim1"])
    set_state(sim, retried.server, task_state=None, vm_state="error")
    wait_for("the others to be kept", lambda: kept_allocations(sim).keys() == {reset.server, retried.server})
    assert sim.claimed()[reset.server] == sim.claimed()[retried.server] == ["sim1", "sim2"]


def test_a_removal_that_placement_refuses_is_listed_and_holds_up_no_other(sim):
    sim.reset(2)
    sim.start_scheduler()
    evacuation = Evacuation(sim, running_on_sim1(sim))
    evacuation.call()
    # Placement checks the source's allocation anew in every write.
    sim.sql("placement", "UPDATE inventories SET max_unit = 1 WHERE resource_provider_id = 1")
    evacuation.end("Error", "MessagingTimeout")
    assert "Placement refuses" in wait_for("it to be kept", lambda: kept_allocations(sim))[evacuation.server]
    buried = sim.conductor.select(*sim.announce(), force_hosts=["sim2"]).server
    sim.bury(buried)
    wait_for("the later removal", lambda: buried not in sim.claimed())
    sim.sql("placement", "UPDATE inventories SET max_unit = total")
    wait_for("the first removal", lambda: sim.claimed() == {evacuation.server: ["sim1"]})


def test_a_removal_that_meets_a_concurrent_update_is_tried_again_before_it_is_listed(sim):
    def conflicts():
        return sim.lab["placement"].log().count('"POST /allocations" status: 409')

    sim.reset(1)
    sim.start_scheduler()
    buried, before = sim.conductor.select(*sim.announce()).server, conflicts()
    other_writer = "UPDATE resource_providers SET generation = generation + 1"
    sim.sql("placement", f"CREATE TRIGGER conflict BEFORE DELETE ON allocations FOR EACH ROW {other_writer}")
    try:
        sim.bury(buried)
        assert "concurrently" in wait_for("it to be kept", lambda: kept_allocations(sim))[buried]
        assert conflicts() - before >= 3
    finally:
        sim.sql("placement", "DROP TRIGGER conflict")


def forget_reservations(sim, *servers):
    """As happens half a minute after a server lands. No scheduler may be running."""
    for server in servers:
        sim.sql("api", "DELETE FROM schedsvc_claims WHERE resource_id = :server", server=server)


@pytest.mark.parametrize("repeat", [CallCopies.republish, CallCopies.redeliver])
def test_a_repeated_multi_create_changes_no_allocation(sim, repeat, caplog):
    caplog.set_level("INFO", "oslo_messaging")
    sim.reset(4)
    sim.start_scheduler()
    with CallCopies(sim.mq) as copies:
        landed, *building = sim.conductor.select_many(sim.announce(3, cell=1))
        call, before = copies.next(), sim.claimed()
        sim.land(landed)
        for each in building:
            sim.insert("cell1", "instances", instance_row(each.server, None, vm_state="building"))
        sim.stop_schedulers()
        forget_reservations(sim, landed.server)
        sim.start_scheduler(STACKING)
        repeat(copies, call)
        wait_for("a second reply", lambda: "No calling threads waiting" in caplog.text)
        assert (sim.claimed(), in_flight(sim)) == (before, sorted(each.server for each in building))

        sim.stop_schedulers()
        forget_reservations(sim, *before)
        scheduler = sim.start_scheduler(STACKING)
        repeat(copies, call)
        scheduler.wait_for_log(f"{IGNORED} for server {landed.server}: it was answered before")
    assert (sim.claimed(), sim.sql("api", RESERVATIONS)) == (before, [])


def test_a_repeat_of_a_call_that_another_scheduler_answered_changes_nothing(sim):
    sim.reset(2)
    sim.start_scheduler()
    with CallCopies(sim.mq) as copies:
        chosen = sim.conductor.select(*sim.announce(), requested_destination=specs.destination(host="sim2"))
        sim.stop_schedulers()
        forget_reservations(sim, chosen.server)
        sim.sql("api", "DELETE FROM schedsvc_journal")
        scheduler = sim.start_scheduler()
        copies.republish(copies.next())
        scheduler.wait_for_log("have allocations from another call or another scheduler")
    assert (sim.claimed(), sim.sql("api", RESERVATIONS)) == ({chosen.server: ["sim2"]}, [])


def test_two_copies_of_a_call_at_once_get_one_answer_even_on_a_full_cloud(sim):
    sim.reset(2, slots=1)
    slow = Fault("schedsvc.nova.placement.client:Placement.write", "after", "pause")
    first = sim.start_scheduler(argv=faulty("schedsvc-nova", slow))
    with CallCopies(sim.mq) as copies, ThreadPoolExecutor(1) as pool:
        servers = sim.announce(2)
        call = pool.submit(sim.conductor.select_many, servers)
        first.wait_for_log(STRUCK)
        queries = candidate_queries(sim)
        sim.start_scheduler(name="scheduler2")
        copy = copies.next()
        # The broker hands them out in turn, so the second replica gets one.
        for _ in range(2):
            copies.republish(copy)
        wait_for("its look at Placement", lambda: candidate_queries(sim) > queries)
        time.sleep(1)
        assert not call.done()
        first.signal(signal.SIGCONT)
        assert sim.claimed() == {each.server: [each.host] for each in call.result(60)}
    assert in_flight(sim) == sorted(servers)

"""What Nova and Cinder would refuse is left out of a plan, with the reason."""

import json

import pytest

from schedsvc.planner import capacity
from tests.compute.hardware import objects
from tests.planner.planning import cloud_of, drain
from tests.planner.small_clouds import (
    cpu,
    group,
    host,
    pools,
    server,
    snapshot,
    special,
    stuck,
    volume,
    waves,
)

TPM = {"hw:tpm_version": "2.0"}


def outcome(document, **permissions):
    """Return how the server `s` leaves `a`, or why it cannot."""
    plan = drain(document, "a", **permissions)
    assert all(each.reason and each.fix for each in plan.stuck)
    return stuck(plan).get("s") or plan.moves[0].method


@pytest.mark.parametrize(
    ("details", "live", "with_cold"),
    [
        ({"status": "ACTIVE"}, "live", "live"),
        ({"status": "paused"}, "live", "live"),
        ({"status": "SHUTOFF"}, "wrong_state", "cold"),
        *(({"status": state}, "wrong_state", "wrong_state") for state in ("error", "suspended", "resized")),
        ({"task_state": "image_snapshot"}, "busy", "busy"),
        ({"locked": "true"}, "locked", "locked"),
        ({"flavor": special({"hw:mem_encryption": "true"})}, "memory_encryption", "cold"),
        ({"image_properties": {"hw_mem_encryption": "true"}}, "memory_encryption", "cold"),
        ({"flavor": special(TPM)}, "vtpm", "cold"),
        ({"flavor": special({**TPM, "hw:tpm_secret_security": "host"})}, "live", "live"),
        ({"flavor": special({"hw:pmem": "4GB"})}, "persistent_memory", "cold"),
        ({"flavor": special({"resources:VGPU": "1"})}, "vgpu", "cold"),
        ({"flavor": special({"accel:device_profile": "fpga"})}, "accelerator", "accelerator"),
        ({"vnic_types": ["accelerator-direct"]}, "accelerator", "accelerator"),
        ({"has_shares": True}, "share", "cold"),
        ({"flavor": "gone", "status": "active"}, "invalid_request", "invalid_request"),
    ],
)
def test_the_server_decides_how_it_can_move(details, live, with_cold):
    document = snapshot(host("a", server("s")), host("b"))
    document["hosts"][0]["instances"][0].update(details)
    assert (outcome(document), outcome(document, cold=True)) == (live, with_cold)


def test_a_locked_server_moves_when_asked():
    (move,) = drain(snapshot(host("a", server("s", locked=True)), host("b")), "a", locked=True).moves
    assert (move.method, move.locked) == ("live", True)


@pytest.mark.parametrize(
    ("alias", "expected"),
    [({}, "pci_device"), ({"live_migratable": "true"}, "live")],
    ids=["plain", "migratable"],
)
def test_a_device_must_be_live_migratable(alias, expected):
    conf = {"pci": {"alias": [json.dumps({"name": "nic", "product_id": "1520", **alias})]}}
    with_device = server("s", special({"pci_passthrough:alias": "nic:1"}))
    destination = host("b", pci_stats=objects.pools(objects.pool(1, **alias)))
    document = snapshot(host("a", with_device), host("without"), destination, conf=conf)
    assert outcome(document) == expected
    assert waves(drain(document, "a", cold=True)) == [["s>b"]]


@pytest.mark.parametrize(
    ("source", "destination", "live", "with_cold"),
    [
        ({"cell": "1"}, {"cell": "2"}, "in_another_cell", "in_another_cell"),
        ({"hypervisor_type": "QEMU"}, {"hypervisor_type": "zvm"}, "wrong_hypervisor", "wrong_hypervisor"),
        ({"hypervisor_version": 9}, {"hypervisor_version": 8}, "hypervisor_too_old", "cold"),
        ({"hypervisor_version": 8}, {"hypervisor_version": 9}, "live", "live"),
        ({"cpu_info": cpu("avx")}, {"cpu_info": cpu()}, "cpu_incompatible", "cold"),
        ({"cpu_info": cpu()}, {"cpu_info": cpu("avx")}, "live", "live"),
        ({"cpu_info": cpu()}, {"cpu_info": cpu(vendor="AMD")}, "cpu_incompatible", "cold"),
        ({"service": {"up": False}}, {}, "source_down", "source_down"),
        ({"service": {"disabled": True}}, {}, "live", "live"),
        ({}, {"service": {"disabled": True}}, "no_other_host", "no_other_host"),
        ({}, {"vcpus": 1}, "too_large", "too_large"),
        ({"hypervisor_type": "ironic"}, {"hypervisor_type": "ironic"}, "bare_metal", "bare_metal"),
    ],
)
def test_the_two_hosts_decide_how_it_can_move(source, destination, live, with_cold):
    document = snapshot(host("a", server("s"), **source), host("b", **destination))
    assert (outcome(document), outcome(document, cold=True)) == (live, with_cold)


def test_a_named_cpu_model_and_the_workaround_lift_those_checks():
    hosts = host("a", server("s", cpu_model="Nehalem"), cpu_info=cpu("avx"), hypervisor_version=9)
    conf = {"workarounds": {"skip_hypervisor_version_check_on_lm": True}}
    assert outcome(snapshot(hosts, host("b", cpu_info=cpu(), hypervisor_version=8), conf=conf)) == "live"


@pytest.mark.parametrize(("asked", "expected"), [("east", "wrong_zone"), (None, "live")])
def test_only_a_zone_that_was_asked_for_binds(asked, expected):
    document = snapshot(host("a", server("s", availability_zone=asked), zone="east"), host("b", zone="west"))
    assert outcome(document) == expected


@pytest.mark.parametrize(
    ("groups", "hints", "expected"),
    [
        ([group("anti-affinity", "s", "t")], {}, "group_is_full_here"),
        ([group("anti-affinity", "s", "t", max_server_per_host=2)], {}, "live"),
        ([group("soft-anti-affinity", "s", "t")], {}, "live"),
        ([group("affinity", "s")], {}, "affinity_group"),
        ([group("affinity", "s", "t")], {}, "live"),
        ([], {"different_host": "t"}, "has_hinted_server"),
        ([], {"same_host": ["t"]}, "live"),
        ([], {"same_host": ["deleted"]}, "lacks_hinted_server"),
    ],
)
def test_groups_and_hints(groups, hints, expected):
    hosts = host("a", server("s", scheduler_hints=hints)), host("b", server("t", locked=True))
    conf = {"filter_scheduler": {"enabled_filters": "SameHostFilter,DifferentHostFilter"}}
    assert outcome(snapshot(*hosts, groups=groups, conf=conf)) == expected


def test_hosts_reserved_for_a_project_take_only_its_servers():
    reserved = host("b", aggregates=[{"name": "x", "metadata": {"filter_tenant_id": "q,r"}}])
    conf = {"filter_scheduler": {"enabled_filters": "AggregateMultiTenancyIsolation"}}
    plan = drain(snapshot(host("a", server("s"), server("t", project_id="r")), reserved, conf=conf), "a")
    assert (waves(plan), stuck(plan)) == ([["t>b"]], {"s": "reserved_for_other_projects"})


def tree(name, *others, servers=()):
    own = {"VCPU": {"capacity": 8, "used": 2 * len(servers)}, "MEMORY_MB": {"capacity": 10**6}}
    totals = {key: value for other in others for key, value in other["resources"].items() if key != "DISK_GB"}
    providers = [{"uuid": name, "resources": own}, *others]
    placement = {
        "resources": {**own, **{key: {"capacity": 4, "used": 2} for key in totals}},
        "providers": providers,
    }
    return host(name, *servers, placement=placement, hypervisor_version=9_000_000)


def test_a_request_group_needs_one_provider_with_room():
    def gpus(name, *used):
        return [
            {"uuid": f"{name}{n}", "resources": {"VGPU": {"capacity": 2, "used": u}}}
            for n, u in enumerate(used)
        ]

    diskless = {**special({"resources:VGPU": "2"}), "root_gb": 0}
    source, split = tree("a", *gpus("a", 2, 0), servers=[server("s", diskless)]), tree("b", *gpus("b", 1, 1))
    assert outcome(snapshot(source, split)) == "not_enough_room"
    assert waves(drain(snapshot(source, split, tree("c", *gpus("c", 0, 2))), "a")) == [["s>c"]]


def test_a_shared_disk_is_counted_once_and_twice_for_a_server_that_is_moving():
    disk = {
        "uuid": "nfs",
        "traits": ["MISC_SHARES_VIA_AGGREGATE"],
        "resources": {"DISK_GB": {"capacity": 3, "used": 2}},
    }
    document = snapshot(tree("a", disk, servers=[server("s"), server("t")]), tree("b", disk), tree("c", disk))
    (room,) = capacity.report(cloud_of(document), ["c1"]).flavors
    assert (room.fit, room.runs_out) == (1, "DISK_GB")
    plan = drain(document, "a")
    assert ([len(wave.moves) for wave in plan.waves], plan.stuck) == ([1, 1], [])


def test_a_server_with_a_vtpm_makes_its_host_unsafe_and_a_stopped_one_does_not():
    hosts = (
        host("a", server("s", special(TPM))),
        host("b", server("t", status="stopped", locked=True)),
        host("c"),
    )
    (loss,) = capacity.report(cloud_of(snapshot(*hosts), evacuating=True), []).unsafe_host_reasons
    assert (loss.name, loss.example, loss.code) == ("a", "s", "vtpm")


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"status": "in-use", "attachments": 1, "migration_status": "error"}, "volume"),
        ({"snapshots": 1}, "has_snapshots"),
        ({"group_id": "g"}, "in_group"),
        ({"replication_status": "enabled"}, "replicated"),
        ({"migration_status": "target:x"}, "busy"),
        ({"status": "error"}, "wrong_state"),
        ({"attachments": 2}, "multiattached"),
        ({"availability_zone": "other"}, "wrong_zone"),
        ({"size": 101}, "not_enough_space"),
    ],
)
def test_what_pins_a_volume(details, expected):
    assert outcome(pools({"a@x#p": 200, "b@x#p": 100}, {"s": volume("a@x#p", **details)})) == expected


@pytest.mark.parametrize(
    ("code", "expected"), [("service_disabled", "volume"), ("service_down", "source_down")]
)
def test_a_backend_that_is_out_of_service_keeps_its_volumes(code, expected):
    absent = [{"host": "a@x", "code": code}]
    assert outcome(pools({"a@x#p": 100, "b@x#p": 100}, {"s": volume("a@x#p")}, absent=absent)) == expected


def test_a_host_in_a_disabled_cell_is_no_destination():
    document = snapshot(host("a", server("s")), host("b"), absent=[{"host": "b", "code": "cell_disabled"}])
    assert outcome(document) == "no_other_host"

"""Nova's refusals name their true cause, on simulated hosts behind a real Placement."""

import random
import re
from collections import defaultdict

import pytest
from oslo_config import cfg

from schedsvc.nova import options
from schedsvc.nova.inspector.dry_run import DryRunner
from tests.cli.conftest import schedsvc  # noqa: F401
from tests.cli.test_metrics import scrape
from tests.compute.causes import planted
from tests.lab.basics import free_port, wait_for, write_ini
from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost
from tests.lab.nova.sim import instance_row
from tests.lab.nova.specs import RAM, VCPUS, flavor, new_id
from tests.nova.queries import record
from tests.nova.test_selecting import refusal

GOLD = {"aggregate_instance_extra_specs:tier": "gold"}


def allocate(sim, name, provider=None, **amounts):
    body = {"allocations": {provider or sim.nodes[name]: {"resources": amounts}}, "consumer_generation": None}
    consumer = {**body, "project_id": specs.PROJECT, "user_id": specs.USER}
    sim.placement("POST", "/allocations", {(server := new_id()): consumer})
    return server


def disable(sim, name):
    sim.update("services", name, disabled=1, disabled_reason=planted.REASON)
    sim.placement.add(sim.nodes[name], "traits", "COMPUTE_STATUS_DISABLED")


def test_what_stops_the_only_gold_host_is_in_the_record_the_log_the_metric_and_explain(sim, schedsvc):  # noqa: F811
    sim.reset(4, slots=4)
    sim.aggregate(["sim1"], tier="gold", availability_zone="az2")
    sim.aggregate(["sim2", "sim3", "sim4"], availability_zone="az1")
    scheduler = sim.start_scheduler({"schedsvc": {"metrics_port": (port := free_port())}})

    def explain(*argv):
        shown = schedsvc("explain", "--config-file", sim.scheduler_conf, *argv)
        print(shown.out, shown.err)
        return shown

    def check(code, words, **fields):
        message, entry = refusal(sim, **fields)
        assert (entry["code"], words in entry["cause"]) == (code, True), entry["cause"]
        assert message in ("", "There are not enough hosts available.")
        assert not re.search("resources=|key missing", entry["cause"])
        scheduler.wait_for_log(words)
        assert scrape(port)["schedsvc_decisions_total", code, "boot", "refused"] >= 1

    check("wrong_zone", "sim1 is in zone az2", flavor=flavor(GOLD), availability_zone="az1")
    check("too_large", "can never fit: sim1 can give at most 8 VCPU", flavor=flavor(GOLD, vcpus=9))
    check("too_large", f"can give at most {4 * RAM} MEMORY_MB", flavor=flavor(memory_mb=5 * RAM))
    for amount in (8, 8, 8, 6):
        allocate(sim, "sim1", VCPU=amount)
    check(
        "not_enough_room",
        "full for now (not enough room): sim1 has 2 of 32 VCPU free",
        flavor=flavor(GOLD, vcpus=4),
    )
    disable(sim, "sim1")
    check("service_disabled", "sim1 is disabled (new fans)", flavor=flavor(GOLD))

    (server,) = sim.announce()
    sim.insert("cell0", "instances", instance_row(server, None, display_name="web one"))
    with pytest.raises(NoValidHost):
        sim.conductor.select(server, flavor=flavor(GOLD))
    record(sim, server)
    text = explain("web one").text
    assert f"Project: {specs.PROJECT}" in text
    assert "NoValidHost: service disabled: sim1 is disabled (new fans); the other 3 hosts do not suit" in text
    assert "3 Placement -1 service disabled (new fans) (on sim1)" in text
    assert [(cause["count"], cause["title"]) for cause in explain("--json").json["causes"]] == [
        (2, "service disabled"),
        (1, "Placement: wrong zone: wanted 'az1'"),
        (1, "too large, can never fit: VCPU"),
        (1, "too large, can never fit: MEMORY_MB"),
        (1, "full for now (not enough room): VCPU"),
    ]
    explain()
    record(sim, placed := sim.conductor.select().server)
    assert "Placement: service disabled (new fans)" in explain(placed, "--host", "sim1").text


def test_groups_devices_shared_disks_and_the_tenants_reason(sim):
    sim.reset(3, slots=2)
    sim.start_scheduler({"schedsvc": {"reason_in_fault": True}})

    def check(code, words, reason, **fields):
        message, entry = refusal(sim, **fields)
        assert (entry["code"], words in entry["cause"]) == (code, True), entry["cause"]
        assert reason in message
        assert not re.search(r"sim|\d", message)
        return entry["cause"]

    with pytest.raises(
        NoValidHost, match=r"not enough hosts available\. The suitable hosts are full for now"
    ):
        sim.conductor.select_many(7)
    (cause,) = wait_for(
        "it", lambda: set(sim.sql("api", "SELECT JSON_VALUE(record, '$.cause') FROM schedsvc_decisions"))
    )
    assert cause[0].startswith("there is room for 6 of 7; then full for now (not enough room): sim1 has 0 of")

    members = {name: new_id() for name in sim.nodes}
    for name, member in members.items():
        sim.insert("cell1", "instances", instance_row(member, name))
    apart = specs.group("anti-affinity", group := new_id(), members.values())
    words = f"sim1 already has member {members['sim1']} of the anti-affinity group sim ({group})"
    check("group_is_full_here", words, "anti-affinity", instance_group=apart)

    card = sim.placement.make_provider("card", {"VGPU": 1}, sim.nodes["sim2"])
    allocate(sim, "sim2", card, VGPU=1)
    allocate(sim, "sim2", MEMORY_MB=2 * RAM)
    with_card = flavor({"resources:VGPU": "1", "resources:MEMORY_MB": "0"})
    check("not_enough_room", "sim2 has 0 of 1 VGPU free", "full for now", flavor=with_card)
    check("resource_missing", "has no inventory of FPGA", "features", flavor=flavor({"resources:FPGA": "1"}))

    together = specs.group("affinity", group, [members["sim2"]], ["sim2"])
    cause = check(
        "not_enough_room", f"sim2 has 0 of {2 * RAM} MEMORY_MB free", "full", instance_group=together
    )
    assert f"affinity group sim ({group}), which has member {members['sim2']} on sim2" in cause

    def only_sim3(**sizes):
        return {"force_hosts": ["sim3"], "flavor": flavor(**sizes)}

    node, disk = sim.nodes["sim3"], sim.placement.make_provider("nfs", {"DISK_GB": 100})
    sim.placement.change(node, "inventories", lambda now: {k: v for k, v in now.items() if k != "DISK_GB"})
    sim.placement.add(disk, "traits", "MISC_SHARES_VIA_AGGREGATE")
    sim.placement.add(disk, "aggregates", sim.aggregate(["sim3"])[1])
    allocate(sim, "sim3", disk, DISK_GB=30)
    check("not_enough_room", "sim3 has 70 of 100 DISK_GB free", "full", **only_sim3(root_gb=80))
    sim.placement.change(node, "inventories", lambda now: {**now, "VCPU": {**now["VCPU"], "max_unit": VCPUS}})
    check("too_large", f"sim3 can give at most {VCPUS} VCPU", "too large", **only_sim3(vcpus=VCPUS + 1))

    zone = sim.aggregate(["sim1"], availability_zone="east")[1]
    sim.placement.remove(sim.nodes["sim1"], "aggregates", zone)
    check("aggregate_not_in_placement", "in Nova, but not in Placement", "later", availability_zone="east")


def _build(sim, cloud):
    """Write the cloud into the simulator's databases, and return the request's fields."""
    sim.reset(len(cloud.nodes))
    sim.sql("placement", "DELETE FROM inventories")
    classes = dict(sim.sql("placement", "SELECT name, id FROM resource_classes"))
    traits = dict(sim.sql("placement", "SELECT name, id FROM traits WHERE name RLIKE 'GOLD|STATUS_DISABLED'"))
    rows, members = defaultdict(list), []
    aggregates = {("availability_zone", planted.ZONE): 1}
    for number, node in enumerate(cloud.nodes, 1):
        name = node.name = f"sim{number}"
        provider, inventories = {"resource_provider_id": number}, planted.inventories(cloud, node)
        for resource, (total, used) in inventories.items():
            of_class = {**provider, "resource_class_id": classes[resource]}
            units = {"min_unit": 1, "step_size": 1, "reserved": 0, "allocation_ratio": 1}
            rows["placement", "inventories"].append({**of_class, **units, "total": total, "max_unit": total})
            rows["placement", "allocations"].append({**of_class, "consumer_id": new_id(), "used": used})
        totals = dict(
            zip(
                ("vcpus", "memory_mb", "local_gb"), (total for total, _ in inventories.values()), strict=False
            )
        )
        sim.update("compute_nodes", name, **totals)
        host_traits = [planted.GOLD_TRAIT] * (node.tier == "gold") + ["COMPUTE_STATUS_DISABLED"] * (
            node.state == "disabled"
        )
        rows["placement", "resource_provider_traits"] += [
            {**provider, "trait_id": traits[trait]} for trait in host_traits
        ]
        if node.state == "disabled":
            sim.update("services", name, disabled=1, disabled_reason=planted.REASON)
        elif node.state == "down":
            sim.update("services", name, report_count=0, last_seen_up="2020-01-01")
        for pair in planted.metadata(node):
            aggregate = {"aggregate_id": aggregates.setdefault(pair, len(aggregates) + 1)}
            rows["api", "aggregate_hosts"].append({**aggregate, "host": name})
            rows["placement", "resource_provider_aggregates"].append({**aggregate, **provider})
        if node.has_group_member:
            members.append(new_id())
            rows["cell1", "instances"].append(instance_row(members[-1], name))
    for (key, value), number in aggregates.items():
        sim.insert("api", "aggregates", {**(row := {"id": number, "uuid": new_id()}), "name": value})
        sim.insert("placement", "placement_aggregates", row)
        rows["api", "aggregate_metadata"].append({"aggregate_id": number, "key": key, "value": value})
    for (database, table), table_rows in rows.items():
        if table_rows:
            sim.insert(database, table, *table_rows)
    sizes = {"vcpus": planted.VCPUS, "memory_mb": planted.RAM, "root_gb": planted.DISK}
    return {
        "flavor": flavor(planted.extra_specs(cloud), **sizes),
        "availability_zone": cloud.zone,
        "instance_group": specs.group("anti-affinity", members=members),
    }


@pytest.mark.timeout(3000)
@pytest.mark.parametrize("clouds", [16, pytest.param(1000, marks=pytest.mark.long)])
def test_planted_causes(sim, tmp_path, clouds):
    sim.placement("PUT", f"/traits/{planted.GOLD_TRAIT}")
    sim.placement("PUT", f"/resource_classes/{planted.GOLD_CLASS}")
    wrong = []
    for seed in range(clouds):
        fields = _build(sim, cloud := planted.plant(seed))
        filters = random.Random(seed).sample(planted.SERVER_FILTERS, len(planted.SERVER_FILTERS))
        file = write_ini(
            tmp_path / "nova.conf",
            sim.options(),
            {"filter_scheduler": {"enabled_filters": ",".join(filters)}},
        )
        options.register(conf := cfg.ConfigOpts())
        conf([], default_config_files=[file], default_config_dirs=[], use_env=False)
        runner = DryRunner(conf)
        decision = runner.try_request(specs.spec([new_id()], **fields)).refusal.record
        for engine in (runner.clients.api, *(cell.engine for cell in runner.clients.cells.all())):
            engine.dispose()
        if not cloud.is_diagnosed_by(
            decision.code, decision.cause(), planted.SERVER_CODES, planted.SERVER_WORDS
        ):
            wrong.append(f"seed {seed}, {cloud.cause}: {decision.cause()}")
    print(f"right in {clouds - len(wrong)} of {clouds}")
    assert len(wrong) <= clouds // 100, "\n".join(wrong[:20])

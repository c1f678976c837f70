"""What a call gets back, on simulated hosts behind a real Placement."""

import re

import oslo_messaging
import pytest

from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost, context
from tests.lab.nova.sim import CELLS, instance_row
from tests.lab.nova.specs import RAM, flavor, new_id
from tests.nova.queries import in_flight, record

USUAL = {"DISK_GB": specs.DISK, "MEMORY_MB": RAM, "VCPU": specs.VCPUS}


def refusal(sim, **fields):
    """What the tenant is told, and the record."""
    server = new_id()
    with pytest.raises(NoValidHost) as raised:
        sim.conductor.select(server, **fields)
    assert sim.placement.held(server) == {}
    return str(raised.value).removeprefix("No valid host was found. ").strip(), record(sim, server)


def test_a_selection_has_its_claim_and_alternates_from_the_same_cell(sim):
    sim.reset(6, cells=2)
    sim.aggregate(["sim2"], availability_zone="east")
    sim.update("compute_nodes", "sim2", free_ram_mb=10**6)
    scheduler = sim.start_scheduler()
    chosen = sim.conductor.select()
    node = sim.nodes["sim2"]
    assert chosen.candidate == {"allocations": {node: {"resources": USUAL}}, "mappings": {"": [node]}}
    assert {
        key: value for key, value in chosen.fields.items() if key not in ("allocation_request", "limits")
    } == {
        "service_host": "sim2",
        "nodename": "sim2",
        "compute_node_uuid": node,
        "cell_uuid": CELLS[2],
        "availability_zone": "east",
        "allocation_request_version": "1.36",
    }
    assert [(each["service_host"], each["availability_zone"]) for each in chosen.alternates] == [
        ("sim4", "nova"),
        ("sim6", "nova"),
    ]
    assert sim.claimed() == {chosen.server: ["sim2"]}
    owner = sim.placement("GET", f"/allocations/{chosen.server}")
    assert (owner["project_id"], owner["user_id"]) == (specs.PROJECT, specs.USER)
    scheduler.wait_for_log(f"Scheduler successfully scheduled boot of server {chosen.server}")


def test_a_multi_create_is_all_or_nothing_and_fills_every_slot(sim):
    sim.reset(3, slots=2)
    sim.start_scheduler()
    with pytest.raises(NoValidHost, match="not enough hosts"):
        sim.conductor.select_many(7)
    assert (sim.claimed(), in_flight(sim)) == ({}, [])
    assert [each.host for each in sim.conductor.select_many(6)] == ["sim1", "sim2", "sim3"] * 2
    assert len(sim.claimed()) == 6


def test_an_outage_a_misspelt_trait_and_a_full_cloud_are_three_causes(sim):
    sim.reset(2, slots=2)
    sim.placement.add(sim.nodes["sim1"], "traits", "CUSTOM_GOLD")
    sim.placement("PUT", "/traits/CUSTOM_SILVER")
    scheduler = sim.start_scheduler()
    told, full = refusal(sim, flavor=flavor(memory_mb=3 * RAM))
    assert (told, full["code"]) == ("", "too_large")
    told, misspelt = refusal(sim, flavor=flavor({"trait:CUSTOM_GLOD": "required"}))
    assert (told, misspelt["code"]) == ("", "placement_refused")
    assert misspelt["hints"] == ["Placement has no trait CUSTOM_GLOD; it has CUSTOM_GOLD."]
    _, absent = refusal(sim, flavor=flavor({"trait:CUSTOM_SILVER": "required"}))
    assert "sim1 lacks the trait CUSTOM_SILVER [Placement; 1 more like it]" in absent["cause"]
    sim.conductor.select()
    sim.lab["placement"].kill()
    with pytest.raises(NoValidHost):
        sim.conductor.select(server := new_id())
    assert record(sim, server)["code"] == "placement_unreachable"
    assert server not in in_flight(sim)
    for cause in (
        f"can give at most {2 * RAM} MEMORY_MB",
        "No such trait(s): CUSTOM_GLOD",
        "Placement is unreachable",
    ):
        assert any("NoValidHost" in line and cause in line for line in scheduler.log().splitlines())
    sim.restart_placement()
    assert sim.conductor.select().server in sim.claimed()


def test_named_hosts_cells_and_rebuilds(sim):
    sim.reset(4, cells=2)
    sim.sql("api", "UPDATE cell_mappings SET disabled = 1 WHERE name = 'cell2'")
    sim.update("services", "sim3", disabled=1, disabled_reason="new fans")
    sim.start_scheduler()
    select = sim.conductor.select
    assert select(force_hosts=["SIM3"]).host == "sim3"
    assert select(force_nodes=["sim3"]).host == "sim3"
    _, disabled = refusal(sim, requested_destination=specs.destination(host="sim3", node=None))
    assert "sim3 is disabled (new fans)" in disabled["cause"]
    assert refusal(sim, force_hosts=["nowhere"])[0] == "No such host - host: nowhere node: None"
    (left_out,) = refusal(sim, force_hosts=["sim2"])[1]["stages"][0]["reasons"]
    assert (left_out["code"], left_out["subject"], left_out["count"]) == ("cell_disabled", "cell2", 2)
    assert select(requested_destination=specs.destination(CELLS[2]), ignore_hosts=["sim2"]).host == "sim4"
    rebuild = {
        "scheduler_hints": {"_nova_check_type": ["rebuild"]},
        "force_hosts": ["sim3"],
        "force_nodes": ["sim3"],
    }
    rebuilt = select(**rebuild, flavor=flavor(vcpus=10**6))
    assert (rebuilt.host, rebuilt.candidate, rebuilt.fields["allocation_request_version"]) == (
        "sim3",
        None,
        None,
    )
    assert rebuilt.server not in sim.claimed()
    assert (
        "ImagePropertiesFilter"
        in refusal(sim, **rebuild, image=specs.image(hw_architecture="s390x"))[1]["cause"]
    )


def test_a_move_prefers_its_cell_and_an_evacuation_keeps_its_source(sim):
    sim.reset(4, cells=2)
    sim.start_scheduler()
    anywhere = specs.destination(CELLS[2], allow_cross_cell_move=True)
    assert sim.conductor.select(requested_destination=anywhere, ignore_hosts=["sim2"]).host == "sim4"
    assert sim.conductor.select(requested_destination=anywhere, ignore_hosts=["sim2", "sim4"]).host == "sim1"
    first = sim.conductor.select(force_hosts=["sim1"])
    sim.insert("cell1", "instances", instance_row(first.server, "sim1", task_state="rebuilding"))
    moved = sim.conductor.select(
        first.server, requested_destination=specs.destination(CELLS[1]), ignore_hosts=["sim1"]
    )
    assert (moved.host, sim.claimed()[first.server]) == ("sim3", ["sim1", "sim3"])
    assert list(moved.candidate["allocations"]) == [sim.nodes["sim3"]]


def test_child_providers_keep_their_mappings(sim):
    sim.reset(2)
    nics = [
        sim.placement.make_provider(f"nic{n}", {"NET_BW_EGR_KILOBIT_PER_SEC": 10}, sim.nodes["sim2"])
        for n in "01"
    ]
    sim.start_scheduler()
    port = [specs.request_group("port-1", {"NET_BW_EGR_KILOBIT_PER_SEC": 6})]
    chosen = [sim.conductor.select(requested_resources=port) for _ in nics]
    assert sorted(each.candidate["mappings"]["port-1"] for each in chosen) == sorted([nic] for nic in nics)
    for each in chosen:
        assert set(sim.placement.held(each.server)) == {
            sim.nodes["sim2"],
            *each.candidate["mappings"]["port-1"],
        }
    assert refusal(sim, requested_resources=port)[1]["code"] == "not_enough_room"


def test_the_network_prefilters_ask_neutron(sim):
    sim.reset(3)
    segment, (_, aggregate) = (
        sim.placement.make_provider("segment", {"IPV4_ADDRESS": 9}),
        sim.aggregate(["sim2", "sim3"]),
    )
    sim.placement.add(segment, "aggregates", aggregate)
    sim.placement.add(sim.nodes["sim3"], "traits", "COMPUTE_REMOTE_MANAGED_PORTS")
    port = {
        "id": "p",
        "network_id": "n",
        "fixed_ips": [{"subnet_id": "s"}],
        "binding:vnic_type": "remote-managed",
    }
    subnet = {"id": "s", "network_id": "n", "segment_id": segment}
    sim.neutron.entries.update(ports=[port], subnets=[subnet], extensions=[{"alias": "segment"}])
    sim.start_scheduler({"scheduler": {"query_placement_for_routed_network_aggregates": True}})
    assert sim.conductor.select(requested_networks=specs.networks({"network_id": "n"})).host == "sim2"
    assert sim.conductor.select(requested_networks=specs.networks({"port_id": "p"})).host == "sim3"
    assert {("/v2.0/ports/p", specs.TOKEN), ("/v2.0/subnets/s", "service")} <= set(sim.neutron.tokens)
    assert (
        refusal(sim, requested_networks=specs.networks({"port_id": "gone"}))[1]["code"]
        == "neutron_unavailable"
    )
    sim.placement.remove(segment, "aggregates", aggregate)
    told, _ = refusal(sim, requested_networks=specs.networks({"network_id": "n"}))
    assert told == "Scheduling failed: Aggregates not found for the network n"


def test_departure_a_malformed_request_or_host_row_affects_only_itself(sim):
    sim.reset(4)
    sim.update("compute_nodes", "sim1", stats="{not json")
    sim.update("compute_nodes", "sim2", free_disk_gb=None)
    sim.sql("cell1", "DELETE FROM services WHERE host = 'sim3'")
    scheduler = sim.start_scheduler({"filter_scheduler": {"enabled_filters": "ComputeFilter,JsonFilter"}})
    with pytest.raises(ValueError, match=r"flavor\.vcpus must be a whole number of at least 0, not 'many'"):
        sim.conductor.select(server := new_id(), flavor=flavor(vcpus="many"))
    assert record(sim, server)["code"] == "invalid_request"
    with pytest.raises(ValueError, match="instance_uuids must be a list of different UUIDs"):
        sim.conductor.select("../providers")
    assert "the query is not JSON" in refusal(sim, scheduler_hints={"query": ["[oops"]})[1]["cause"]
    chosen = sim.conductor.select()
    assert (chosen.host, chosen.alternates, sim.claimed()) == ("sim4", [], {chosen.server: ["sim4"]})
    absent = {each["host"]: each["code"] for each in record(sim, chosen.server)["absent"]}
    assert absent == {"sim1": "bad_host_row", "sim2": "no_report_yet", "sim3": "no_service_row"}
    assert scheduler.log().count("Excluding host sim1") == 1
    sim.update("compute_nodes", "sim1", stats="{}")
    assert sim.conductor.select(ignore_hosts=["sim4"]).host == "sim1"


def test_departure_every_host_is_considered_whatever_the_limit(sim):
    sim.reset(30)
    sim.start_scheduler({"scheduler": {"max_placement_results": 5}})
    for name in ("sim1", "sim17", "sim30"):
        assert sim.conductor.select(flavor=flavor({"capabilities:host": name})).host == name


def test_the_rest_of_the_rpc_api(sim):
    sim.reset(2)
    scheduler = sim.start_scheduler({"DEFAULT": {"rpc_ping_enabled": True}})
    client, who = sim.conductor.client, context()
    assert client.prepare(namespace="baseapi", version="1.0").call(who, "ping", arg=[1]) == {
        "service": "scheduler",
        "arg": [1],
    }
    assert client.prepare(server="scheduler", version="1.0").call(who, "oslo_rpc_server_ping") == "pong"
    for version, method, error in (
        ("4.6", "select_destinations", "UnsupportedVersion"),
        ("4.0", "x", "NoSuchMethod"),
    ):
        with pytest.raises(oslo_messaging.RemoteError, match=error):
            client.prepare(version=version).call(who, method)
    fanouts = ("update_aggregates", "delete_aggregate", "update_instance_info", "delete_instance_info")
    for method in (*fanouts, "sync_instance_info", "unheard_of"):
        client.prepare(fanout=True, version="4.2").cast(who, method, host_name="sim1")
    scheduler.wait_for_log("Request unheard_of failed")
    assert len(re.findall(r"Request \w+ failed", scheduler.log())) == 3
    older = {"instance_type": flavor()["nova_object.data"], "instance_properties": {"uuid": new_id()}}
    reply = sim.conductor.call(
        options={"version": "4.0"}, request_spec={**older, "num_instances": 2}, filter_properties={}
    )
    assert reply == [{"host": name, "nodename": name, "limits": {}} for name in ("sim1", "sim2")]
    assert sim.claimed() == {}

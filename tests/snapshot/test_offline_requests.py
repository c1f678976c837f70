"""Offline, a server request gets the daemon's Placement query, and a caveat for what is not modelled."""

import json

import pytest

from schedsvc.frontends import offline
from tests.cli.samples import compute_case, flavor, host, volume_case
from tests.lab.cinder.messages import pool

CARD = {"vendor_id": "10de", "product_id": "1db4"}


def host_with_inventory(name, traits=(), metadata=None, **capacities):
    sizes = {"VCPU": 8, "MEMORY_MB": 16384, "DISK_GB": 100, **capacities}
    resources = {key: {"capacity": size} for key, size in sizes.items() if size}
    aggregates = [{"name": str(metadata), "metadata": metadata}] if metadata else []
    return host(name, placement={"resources": resources, "traits": list(traits)}, aggregates=aggregates)


@pytest.fixture
def decide(schedsvc, saved):
    return lambda *hosts, **more: schedsvc("decide", "--json", saved(compute_case(*hosts, **more))).json


@pytest.fixture
def placed(schedsvc, saved):
    def simulate(case, *argv):
        (run,) = schedsvc("simulate", saved(case), *argv, "--json").json["runs"]
        return {each["name"]: each["placed"] for each in run["hosts"] if each["placed"]}

    return simulate


@pytest.mark.parametrize(
    ("switch", "request_", "passing"),
    [
        (None, {}, ["gold", "plain", "qcow2", "tenants"]),
        ("limit_tenants_to_placement_aggregate", {"project_id": "p"}, ["tenants"]),
        ("enable_isolated_aggregate_filtering", {}, ["plain", "qcow2", "tenants"]),
        ("query_placement_for_image_type_support", {"image": {"disk_format": "qcow2"}}, ["qcow2"]),
    ],
)
def test_the_prefilters_apply(decide, switch, request_, passing):
    hosts = [
        host_with_inventory("plain"),
        host_with_inventory("tenants", metadata={"filter_tenant_id": "p"}),
        host_with_inventory("gold", ["CUSTOM_GOLD"], {"trait:CUSTOM_GOLD": "required"}),
        host_with_inventory("qcow2", ["COMPUTE_IMAGE_TYPE_QCOW2"]),
        host_with_inventory("disabled", ["COMPUTE_STATUS_DISABLED"]),
    ]
    assert (
        decide(*hosts, request=request_, conf={"scheduler": {switch: True} if switch else {}})["passing"]
        == passing
    )


def test_a_prefilter_can_refuse(decide):
    switches = dict.fromkeys(
        ["limit_tenants_to_placement_aggregate", "placement_aggregate_required_for_tenants"], True
    )
    assert (
        decide(host("a"), request={"project_id": "p"}, conf={"scheduler": switches})["code"]
        == "no_aggregate_for_project"
    )


@pytest.mark.parametrize(
    ("models", "passing"), [([], ["a", "b"]), (["CRB"], ["b"]), (["TIS"], []), (["TIS", "CRB"], ["b"])]
)
def test_on_2024_a_vtpm_needs_its_model_once_a_host_reports_one(decide, models, passing):
    reported = {"a": ["2_0"], "b": ["2_0", *models]}
    hosts = [
        host_with_inventory(name, [f"COMPUTE_SECURITY_TPM_{each}" for each in traits])
        | {"service": {"version": 67}}
        for name, traits in reported.items()
    ]
    with_crb = flavor(**{"hw:tpm_version": "2.0", "hw:tpm_model": "tpm-crb"})
    assert decide(*hosts, request={"flavor": with_crb})["passing"] == passing


def test_dedicated_cpus_fall_back_on_hosts_that_report_them_as_vcpu(placed):
    case = compute_case(host_with_inventory("new", VCPU=0, PCPU=4), host_with_inventory("old", VCPU=6))
    case["request"]["flavor"] = flavor(**{"hw:cpu_policy": "dedicated"})
    assert placed(case) == {"new": 2, "old": 3}
    assert placed({**case, "conf": {"workarounds": {"disable_fallback_pcpu_query": True}}}) == {"new": 2}


def test_devices_that_placement_tracks_are_used_up(placed):
    conf = {"pci": {"alias": [{"name": "gpu", **CARD}]}, "filter_scheduler": {"pci_in_placement": True}}
    case = compute_case(host_with_inventory("a", CUSTOM_PCI_10DE_1DB4=5), host_with_inventory("b"), conf=conf)
    case["request"]["flavor"] = flavor(**{"pci_passthrough:alias": "gpu:2"})
    assert placed(case) == {"a": 2}


def test_no_server_is_larger_than_its_host_whatever_the_ratio(placed):
    case = compute_case(host("small", vcpus=4, cpu_allocation_ratio=16.0), host("large", vcpus=8))
    assert placed(case, "--vcpus", 8, "--ram", 512) == {"large": 1}


def test_a_zone_stays_a_zone_when_its_hosts_are_left_out(placed):
    case = compute_case(
        *(host_with_inventory(name, metadata={"availability_zone": name}) for name in ("east", "west"))
    )
    assert placed(case, "--vcpus", 4, "--ram", 1, "--zone", "east") == {"east": 2}
    assert placed(case, "--vcpus", 4, "--ram", 1, "--zone", "east", "--without", "east") == {}
    assert placed({**case, "conf": {"DEFAULT": {"default_schedule_zone": "west"}}}) == {"west": 4}


def test_the_images_of_existing_and_simulated_servers_are_weighed(placed):
    weigher = {"weight_classes": "ImagePropertiesWeigher", "image_props_weight_multiplier": -1}
    running = [{"uuid": "s", "image_properties": {"vmware_ostype": "debian"}}]
    case = compute_case(host("a", instances=running), host("b"), conf={"filter_scheduler": weigher})
    argv = ("--vcpus", 1, "--ram", 1, "--image-property", "os_distro=debian", "--count")
    assert placed(case, *argv, 1) == {"b": 1}
    assert placed(case, *argv, 5) == {"a": 2, "b": 3}


def test_an_export_reads_back_whole():
    long = "[" + ", ".join(repr(f"value-{n}-" + "x" * 20) for n in range(6)) + "]"
    servers = [
        {"uuid": name, "flavor_id": 1, "image_properties": {"os_distro": name}} for name in ("s1", "s2")
    ]
    nodes = [host("ironic", hypervisor_hostname=f"n{n}", instances=[each]) for n, each in enumerate(servers)]
    absent = [{"host": "gone", "code": "bad_host_row", "subject": "stats", "wanted": "'JSON'", "found": long}]
    first = offline.sandbox(compute_case(*nodes, absent=absent))
    exported = json.loads(json.dumps(first.export()))
    assert [each["instances"] for each in exported["hosts"]] == [[servers[0]], [servers[1]]]
    assert offline.sandbox({"service": "compute", **exported}).export() == first.export()
    assert first.excluded()["gone"].operands()["found"] == long


@pytest.mark.parametrize(
    ("entry", "request_", "expected"),
    [
        (
            host_with_inventory("a"),
            {"flavor": flavor(**{"pci_passthrough:alias": "gpu:1"})},
            "alias gpu is not in [pci] alias",
        ),
        (
            host_with_inventory("a"),
            {"flavor": flavor(**{"accel:device_profile": "fpga"})},
            "Cyborg profile fpga",
        ),
        (
            host_with_inventory("a", VGPU=1),
            {"flavor": flavor(**{"resources1:VGPU": "1"})},
            "not to its separate providers",
        ),
        (host_with_inventory("a", DISK_GB=0), {}, "share a disk that never fills"),
        (host_with_inventory("a"), {"requested_networks": [{"network_id": "n"}]}, "Neutron was not asked"),
        (
            host_with_inventory("a"),
            {"image": {"properties": {"hw_architechture": "x"}}},
            "Did you mean hw_architecture?",
        ),
        (
            host_with_inventory("a", metadata={"availability_zone": "a"}),
            {"availability_zone": "b"},
            "takes any host",
        ),
        (host("a"), {"flavor": flavor(**{"trait:CUSTOM_GOLD": "required"})}, "not checked for CUSTOM_GOLD"),
    ],
)
def test_what_is_not_modelled_gets_a_caveat(decide, entry, request_, expected):
    (caveat,) = decide(entry, request=request_)["caveats"]
    assert expected in caveat


def test_a_plain_request_has_no_caveat(decide):
    assert decide(host_with_inventory("a"), host("b"))["caveats"] == []


def test_what_is_not_modelled_for_a_volume_gets_a_caveat(schedsvc, saved):
    case = volume_case(
        pool(filter_function="qos.iops < 5"), conf={"DEFAULT": {"scheduler_default_filters": "DriverFilter"}}
    )
    case["request"]["availability_zone"] = "elsewhere"
    text = schedsvc("decide", saved(case)).text
    assert "Note: AvailabilityZoneFilter is not enabled" in text
    assert "Note: The type's QoS specs were not read" in text

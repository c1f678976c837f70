"""Boot servers on real compute services, which report cells and devices and repeat each fit."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from schedsvc.cli.main import main
from schedsvc.planner import capacity
from tests.compute.hardware.objects import GIB, HUGE_KB, cell, pages, topology
from tests.lab.basics import write_ini
from tests.lab.databases import sql
from tests.lab.nova.cloud import FILTERS
from tests.lab.nova.services import Api
from tests.lab.nova.tenant import Tenant, host, unique
from tests.planner.planning import cloud_of, drain

pytestmark = pytest.mark.drill

CARD = {"vendor_id": "8086", "product_id": "1520"}
PCI = {
    "alias": json.dumps({"name": "card", "device_type": "type-PCI", **CARD}),
    "device_spec": json.dumps(CARD),
    "report_in_placement": True,
}
PINNED = {"hw:cpu_policy": "dedicated"}


def _card(slot, numa_node):
    where = {"address": f"0000:0{slot}:00.0", "numa_node": numa_node, "parent_addr": None}
    return {**CARD, **where, "dev_type": "type-PCI", "label": "card", "status": "available"}


HARDWARE = {
    "with-pages": {
        "numa_topology": topology(
            cell(0, dedicated=8), cell(1, dedicated=8, mempages=[pages(4, GIB), pages(HUGE_KB, 2 * GIB)])
        ),
        "devices": [],
    },
    "with-cards": {
        "numa_topology": topology(cell(0, shared=4), cell(1, dedicated=16)),
        "devices": [_card(1, 0), _card(2, 0), _card(3, 1)],
    },
}


def _service_user(cloud):
    """Create a service user, because Placement lets only that role move allocations to a device."""
    keystone, login = Api(cloud.login["auth_url"], cloud.token), {"name": unique(), "password": unique()}
    user = keystone("POST", "/users", {"user": {**login, "domain_id": "default"}})["user"]["id"]
    for role in keystone("GET", "/roles")["roles"]:
        keystone("PUT", f"/projects/{cloud.project}/users/{user}/roles/{role['id']}")
    return {"username": login["name"], "password": login["password"]}


@pytest.fixture(scope="module")
def cloud(nova_cloud):
    hardware_file = nova_cloud.lab.folder / "hardware.json"
    hardware_file.write_text(json.dumps(HARDWARE))
    argv = [nova_cloud.env / "bin/python", "-I", Path(__file__).with_name("compute.py"), hardware_file]
    options = {"pci": PCI, "placement": _service_user(nova_cloud)}
    nova_cloud.add_computes(dict.fromkeys(HARDWARE, 1), options, argv=argv)
    # With no alternates, a wrong choice is an error and not a retry.
    filters = {"enabled_filters": f"{FILTERS},NUMATopologyFilter,PciPassthroughFilter"}
    nova_cloud.start_scheduler({"filter_scheduler": filters, "scheduler": {"max_attempts": 1}})
    yield nova_cloud
    nova_cloud.remove_computes(*HARDWARE)


def _cards_of(cloud, server):
    query = "SELECT address FROM pci_devices WHERE instance_uuid = :server AND status = 'allocated'"
    return [address for (address,) in sql(cloud.db["cell1"], query, server=server["id"])]


@pytest.fixture
def predict(cloud, tmp_path):
    """Return a function that gives, by host, where `try` and `simulate` put five servers of a flavor."""

    def schedsvc(*argv):
        command = [Path(sys.executable).with_name("schedsvc"), *argv, "--json"]
        return json.loads(subprocess.run(command, capture_output=True).stdout)

    def ask(flavor, in_placement=False):
        api = {"pci": {"alias": PCI["alias"]}, "filter_scheduler": {"pci_in_placement": in_placement}}
        files = [
            "--config-file",
            cloud.scheduler_conf,
            "--config-file",
            write_ini(tmp_path / "api.conf", api),
        ]
        request, snapshot = ["--flavor", flavor, "--count", "5"], tmp_path / "snapshot.json"
        schedsvc("snapshot", *files, "-o", snapshot)
        (run,) = schedsvc("simulate", snapshot, *request)["runs"]
        tried = schedsvc("try", *files, *request)["by_host"]
        assert tried == {row["name"]: row["placed"] for row in run["hosts"] if row["placed"]}
        return tried

    return ask


def test_pinned_huge_page_servers_boot_on_the_only_host_that_fits(cloud, predict):
    with Tenant(cloud) as tenant:
        flavor = tenant.flavor({**PINNED, "hw:mem_page_size": "2MB"}, vcpus=2, ram=GIB)
        assert predict(flavor) == {"with-pages": 2}
        tenant.refused(3, flavorRef=flavor)
        servers = tenant.boot_many(2, flavorRef=flavor)
        assert [host(server) for server in servers] == ["with-pages"] * 2
        (node,) = cloud.nova("GET", f"/servers/{servers[0]['id']}/topology")["nodes"]
        assert (node["host_node"], len(node["cpu_pinning"])) == (1, 2)
        tenant.refused(flavorRef=flavor)


@pytest.mark.parametrize("in_placement", [False, True])
def test_pci_servers_boot_on_the_only_host_that_fits(cloud, predict, in_placement):
    cloud.start_api({"pci": PCI, "filter_scheduler": {"pci_in_placement": in_placement}})
    with Tenant(cloud) as tenant:
        wanted = {"pci_passthrough:alias": "card:1"}
        near_its_card = tenant.flavor({**wanted, **PINNED, "hw:pci_numa_affinity_policy": "required"})
        assert predict(near_its_card, in_placement) == {"with-cards": 1}
        pinned = tenant.boot(flavorRef=near_its_card)
        assert (host(pinned), _cards_of(cloud, pinned)) == ("with-cards", ["0000:03:00.0"])
        assert ("with-cards_0000:03:00.0" in tenant.held(pinned)) or not in_placement
        tenant.refused(flavorRef=near_its_card)

        anywhere = tenant.flavor(wanted)
        tenant.refused(3, flavorRef=anywhere)
        servers = tenant.boot_many(2, flavorRef=anywhere)
        assert sorted(card for server in servers for card in _cards_of(cloud, server)) == [
            "0000:01:00.0",
            "0000:02:00.0",
        ]


@pytest.mark.parametrize(
    ("specs", "in_placement", "fit", "stuck"),
    [
        ({**PINNED, "hw:mem_page_size": "2MB"}, False, 2, "not_enough_pages"),
        (
            {"pci_passthrough:alias": "card:1", **PINNED, "hw:pci_numa_affinity_policy": "required"},
            True,
            1,
            "pci_device",
        ),
    ],
)
def test_a_plan_frees_the_cells_and_devices_that_nova_gave_a_server(
    cloud, tmp_path, specs, in_placement, fit, stuck
):
    cloud.start_api(api := {"pci": PCI, "filter_scheduler": {"pci_in_placement": in_placement}})
    files = [
        f"--config-file={path}" for path in (cloud.scheduler_conf, write_ini(tmp_path / "api.conf", api))
    ]
    with Tenant(cloud) as tenant:
        servers = tenant.boot_many(fit, flavorRef=tenant.flavor(specs, vcpus=2, ram=GIB))
        assert main(["snapshot", *files, "-o", str(tmp_path / "cloud.json")]) == 0
    snapshot, flavor = (
        json.loads((tmp_path / "cloud.json").read_text()),
        servers[0]["flavor"]["original_name"],
    )
    assert [each.code for each in drain(snapshot, host(servers[0])).stuck] == [stuck] * fit
    planned = cloud_of(snapshot)
    assert [room.fit for room in capacity.report(planned, [flavor]).flavors] == [0]
    for resident, home in planned.home.items():
        planned.remove(resident, home)
    assert [room.fit for room in capacity.report(planned, [flavor]).flavors] == [fit]

"""The commands on a real Nova, with requests made through its API."""

import json

import pytest

from tests.lab.basics import wait_for
from tests.lab.nova import services
from tests.lab.nova.cloud import CELL_OF, PASSWORD
from tests.lab.nova.tenant import host


@pytest.fixture
def ask(schedsvc, tenant):
    return lambda command, *argv: schedsvc(command, "--config-file", tenant.cloud.scheduler_conf, *argv)


@pytest.fixture
def explain(ask):
    def explained(server):
        attempts = wait_for(
            "the record", lambda: ask("explain", server["id"], "--json").json.get("attempts"), step=0.3
        )
        return attempts[-1], ask("explain", server["id"][:13]).text

    return explained


def test_an_oversized_flavor(tenant, ask, explain):
    server = tenant.refused(name="test-too-large", flavorRef=tenant.flavor(ram=10_000_000))
    attempt, text = explain(server)
    assert ask("explain", "test-too-large", "--json").json["id"] == server["id"]
    assert attempt["code"] == "too_large"
    assert "MEMORY_MB even when empty, and the request needs 10000000" in text


def test_a_misspelt_trait(tenant, explain):
    tenant.placement("PUT", "/traits/CUSTOM_FAST_DISK")
    attempt, text = explain(tenant.refused(flavorRef=tenant.flavor({"trait:CUSTOM_FAST_DSIK": "required"})))
    assert attempt["code"] == "placement_refused"
    assert "Placement has no trait CUSTOM_FAST_DSIK; it has CUSTOM_FAST_DISK." in text


def test_an_aggregate_mismatch(tenant, ask, explain):
    tenant.aggregate(["compute2"], disks="nvme")
    server = tenant.refused(flavorRef=tenant.flavor({"aggregate_instance_extra_specs:disks": "nmve"}))
    _, text = explain(server)
    assert "aggregate mismatch (disks): wanted 'nmve', found 'nvme' (on compute2)" in text
    assert "hosts offer 'nvme'. Did you mean 'nvme'?" in text
    for name in ("compute1", "compute3", "compute4"):
        assert "aggregate key missing (disks)" in ask("explain", server["id"], "--host", name).text


def test_a_full_anti_affinity_group(tenant, ask, explain):
    hints = tenant.group("anti-affinity")
    member, *_ = tenant.boot_many(len(CELL_OF), hints=hints)
    attempt, text = explain(tenant.refused(hints=hints))
    assert attempt["code"] == "group_is_full_here"
    assert "blocked by anti-affinity: compute" in text
    assert f"({hints['group']}), which allows 1 on a host" in text
    assert "current state" not in text
    assert ask("try", "--like", member["id"], "--json").json["code"] == "group_is_full_here"


def test_placement_down(tenant, ask, explain):
    placement = tenant.cloud.lab["placement"]
    placement.kill()
    try:
        (server,) = tenant.attempt()
        attempt, text = explain(server)
        checked, fleet = ask("check", "--json"), ask("fleet")
    finally:
        services.wait_for_http(placement.start(), tenant.cloud.ports["placement"])
    assert attempt["code"] == "placement_unreachable"
    assert "Placement is unreachable" in text
    assert [each["topic"] for each in checked.json["checks"] if each["verdict"] == "fail"] == ["placement"]
    assert "4 hosts" in fleet.text
    assert "showing the hosts' own figures" in fleet.err


def test_try_and_decide_agree_with_the_daemon_until_the_cloud_is_full(tenant, ask, schedsvc, tmp_path):
    def free_memory():
        hosts = ask("fleet", "--json").json["compute"]["hosts"]
        return {h["name"]: r["free"] for h in hosts for r in h["resources"] if r["resource"] == "MEMORY_MB"}

    before, case = free_memory(), tmp_path / "now.json"
    tenant.aggregate(["compute2", "compute4"], disks="nvme")
    ram = int(before["compute2"] * 0.6)
    flavor = tenant.flavor({"aggregate_instance_extra_specs:disks": "nvme"}, ram=ram)
    counted = ask("try", "--flavor", flavor, "--count", 10, "--json")
    assert (counted.status, counted.json["by_host"]) == (1, {"compute2": 1, "compute4": 1})
    assert tenant.consumers() == []
    servers = []
    for _ in range(3):
        ask("snapshot", "--flavor", flavor, "-o", case)
        if not servers:
            assert schedsvc("simulate", case, "--json").json["runs"][0]["placed"] == 2
        predicted = ask("try", "--flavor", flavor, "--json"), schedsvc("decide", "--json", case)
        servers += tenant.attempt(flavorRef=flavor)
        assert {each.json["chosen"] for each in predicted} == {host(servers[-1])}
    assert sorted(map(str, map(host, servers))) == ["None", "compute2", "compute4"]
    assert free_memory() == {name: free - ram * (name in map(host, servers)) for name, free in before.items()}
    assert {each["uuid"] for h in json.loads(case.read_text())["hosts"] for each in h["instances"]} == {
        each["id"] for each in servers[:2]
    }
    assert not [secret for secret in (PASSWORD, "rabbit://", "mysql") if secret in case.read_text()]


def test_try_reads_the_image_from_glance(tenant, ask):
    tenant.give(tenant.cloud.providers()["compute3"], "traits", "HW_CPU_X86_SSE42")
    needy = tenant.image(**{"trait:HW_CPU_X86_SSE42": "required"})
    assert ask("try", "--flavor", tenant.small, "--image", needy, "--json").json["passing"] == ["compute3"]
    foreign = ask("try", "--flavor", tenant.small, "--image", tenant.image(architecture="s390x"), "--json")
    assert foreign.json["code"] == "platform_not_supported"
    assert (
        "Glance shows no images for 'nothing'"
        in ask("try", "--flavor", tenant.small, "--image", "nothing").err
    )


def test_check_passes_and_refresh_has_nothing_to_ask(ask):
    checked = ask("check")
    assert checked.status == 0
    for words in (
        "the queue scheduler has 1 listening",
        "read the hosts of cell1, cell2",
        "can take work: 4",
    ):
        assert words in checked.text
    assert ask("refresh", "--json").json == {"asked": False, "reported": [], "silent": []}

"""Every kind of request, through the compute API of a real two-cell cloud."""

from collections import Counter

from tests.lab.basics import wait_for
from tests.lab.nova.cloud import CELL_OF
from tests.lab.nova.specs import new_id
from tests.lab.nova.tenant import host
from tests.nova.queries import in_flight, record

TAPE = {"aggregate_instance_extra_specs:disk": "tape"}


def check_moved(tenant, before, after, vcpus=1):
    assert host(after) != host(before)
    assert {name: amounts["VCPU"] for name, amounts in tenant.held(after).items()} == {host(after): vcpus}


def test_a_multi_create_spreads_over_both_cells_and_its_reservations_end(tenant, nova_cloud):
    servers = tenant.boot_many(len(CELL_OF))
    assert sorted(map(host, servers)) == sorted(CELL_OF)
    for server in servers:
        assert tenant.held(server) == {host(server): {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}}
        assert record(nova_cloud, server["id"])["chosen"] == host(server)
    wait_for("the reservations to end", lambda: not in_flight(nova_cloud))
    service = nova_cloud.service("controller", "nova-scheduler")
    assert (service["state"], service["zone"]) == ("up", "internal")


def test_zones_aggregates_and_named_hosts(tenant):
    tenant.aggregate(["compute4"], availability_zone="zone-b")
    tenant.aggregate(["compute3"], disk="hdd, ssd")
    server = tenant.boot(availability_zone="zone-b")
    assert (host(server), server["OS-EXT-AZ:availability_zone"]) == ("compute4", "zone-b")
    assert (
        host(tenant.boot(flavorRef=tenant.flavor({"aggregate_instance_extra_specs:disk": "ssd"})))
        == "compute3"
    )
    unmatched = tenant.flavor(TAPE)
    assert host(tenant.boot(flavorRef=unmatched, availability_zone="nova:compute2")) == "compute2"
    assert host(tenant.boot(host="compute1")) == "compute1"
    fault = tenant.fault(tenant.refused(flavorRef=unmatched, host="compute2"))
    assert fault == "No valid host was found. There are not enough hosts available."


def test_groups_and_hints_hold_across_cells_without_fanouts(tenant):
    group = tenant.group("anti-affinity")
    tenant.refused(len(CELL_OF) + 1, hints=group)
    far = tenant.boot(hints=group, host="compute4")
    assert sorted(map(host, tenant.boot_many(3, hints=group))) == ["compute1", "compute2", "compute3"]
    tenant.refused(hints=group)
    assert host(tenant.boot(hints={"same_host": [far["id"]]})) == "compute4"
    together = tenant.group("affinity")
    assert (
        len({host(each) for each in (*tenant.boot_many(2, hints=together), tenant.boot(hints=together))}) == 1
    )


def test_boots_at_once_into_one_group_need_no_retry(tenant):
    group = tenant.group("anti-affinity", rules={"max_server_per_host": 2})
    for _ in range(8):
        tenant.submit(hints=group)
    servers = tenant.settled("name=^test-", 8)
    assert Counter(map(host, servers)) == dict.fromkeys(CELL_OF, 2)


def test_resize_and_cold_and_live_migration_stay_in_the_cell(tenant, nova_cloud):
    first = tenant.boot(availability_zone="nova:compute1")
    tenant.act(first, "VERIFY_RESIZE", resize={"flavorRef": tenant.flavor(vcpus=2)})
    resized = tenant.act(first, "ACTIVE", confirmResize=None)
    check_moved(tenant, first, resized, vcpus=2)
    check_moved(tenant, resized, tenant.act(first, "VERIFY_RESIZE", migrate=None), vcpus=2)
    assert list(tenant.held(tenant.act(first, "ACTIVE", revertResize=None))) == [host(resized)]
    live = tenant.act(first, "ACTIVE", **{"os-migrateLive": {"host": None, "block_migration": "auto"}})
    check_moved(tenant, resized, live, vcpus=2)
    assert CELL_OF[host(resized)] == CELL_OF[host(live)] == 1
    wait_for("the reservations to end", lambda: not in_flight(nova_cloud))


def test_a_migration_leaves_the_cell_when_it_must(tenant, nova_cloud):
    nova_cloud.neutron.entries["extensions"] = [
        {"alias": "binding-extended", "name": "Port Bindings Extended"}
    ]
    tenant.callback(nova_cloud.neutron.reset)
    server = tenant.boot(availability_zone="nova:compute4")
    tenant.act(server, "VERIFY_RESIZE", migrate=None)
    check_moved(tenant, server, tenant.act(server, "ACTIVE", confirmResize=None))


def test_rebuild_and_unshelve(tenant):
    server, image = tenant.boot(availability_zone="nova:compute2"), tenant.image()
    before, rebuilt = tenant.held(server), tenant.act(server, "ACTIVE", rebuild={"imageRef": image})
    assert (host(rebuilt), rebuilt["image"]["id"], tenant.held(rebuilt)) == ("compute2", image, before)
    tenant.act(server, "SHELVED_OFFLOADED", shelve=None)
    wait_for("the allocation to go", lambda: not tenant.held(server))
    back = tenant.act(server, "ACTIVE", unshelve=None)
    assert list(tenant.held(back)) == [host(back)]
    tenant.act(server, "ERROR", rebuild={"imageRef": tenant.image(hw_architecture="aarch64")})
    assert tenant.fault(server).startswith("No valid host was found.")
    assert list(tenant.held(back)) == [host(back)]


def test_an_evacuated_server_holds_both_hosts_until_its_source_returns(tenant, nova_cloud):
    server = tenant.boot(availability_zone="nova:compute3")
    nova_cloud.lab["compute3"].kill()
    try:
        tenant.set_service("compute3", forced_down=True)
        tenant.refused(host="compute3")
        tenant.act(server, "ACTIVE", evacuate={})
        after = wait_for("its new host", lambda: host(now := tenant.show(server)) != "compute3" and now)
        assert set(tenant.held(after)) == {"compute3", host(after)}
    finally:
        nova_cloud.restart_compute("compute3")
        wait_for("its return", lambda: tenant.set_service("compute3", forced_down=False), ignore=Exception)
    check_moved(tenant, server, after)


def test_child_and_sharing_providers(tenant, nova_cloud):
    providers = nova_cloud.providers()
    # A compute remembers its children, and fails later builds if one is deleted behind its back.
    tenant.callback(nova_cloud.restart_compute, "compute2")
    card = tenant.provider({"CUSTOM_FPGA": 1}, parent=providers["compute2"])
    shared, aggregate = tenant.provider({"DISK_GB": 10_000_000}), new_id()
    tenant.give(shared, "traits", "MISC_SHARES_VIA_AGGREGATE")
    for provider in (shared, providers["compute1"]):
        tenant.give(provider, "aggregates", aggregate)
    with_card = tenant.flavor({"resources_card:CUSTOM_FPGA": "1"})
    server = tenant.boot(flavorRef=with_card)
    assert (host(server), tenant.placement.held(server["id"])[card]) == ("compute2", {"CUSTOM_FPGA": 1})
    tenant.refused(flavorRef=with_card)
    server = tenant.boot(flavorRef=tenant.flavor({"resources:DISK_GB": "2000000"}))
    assert (host(server), tenant.placement.held(server["id"])[shared]) == ("compute1", {"DISK_GB": 2_000_000})

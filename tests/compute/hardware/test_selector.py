"""The NUMA and PCI plugins under HostSelector, with several servers, servers in flight and bad data."""

import json

import pytest

from schedsvc.compute import hardware
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from tests.compute.compute_cases import select
from tests.compute.hardware import ours
from tests.compute.hardware.objects import (
    GIB,
    HUGE_KB,
    cell,
    device,
    devices,
    envelope,
    guest,
    pages,
    pool,
    pools,
    topology,
)

BOTH = ["NUMATopologyFilter", "PciPassthroughFilter"]
SIZES = {"vcpus": 8, "memory_mb": 8192, "free_ram_mb": 8192, "local_gb": 10, "free_disk_gb": 10}
GOOD_CELLS = topology(cell(0, shared=4, dedicated=4))


def placed(hosts, count=1, filters=BOTH, pack=False, **request):
    case = {
        "conf": {
            "filter_scheduler": {"enabled_filters": filters},
            "compute": {hardware.PACK.dest: pack},
        },
        "hosts": [{"host": name, **SIZES, **fields} for name, fields in hosts.items()],
        "request": {"flavor": {"vcpus": 1, "memory_mb": 64}, **request},
    }
    return select(case, [f"server-{number}" for number in range(count)])


def chosen(choices):
    return sorted(pick.chosen.host.name for pick in choices.picks)


def reasons(choices):
    record = choices.refusal or choices.picks[0].record
    return {miss.host: str(miss.rejection) for stage in record.stages for miss in stage.reasons}


def _with_huge_pages(gigabytes):
    return topology(cell(0, shared=8, mempages=[pages(4, GIB), pages(HUGE_KB, gigabytes * GIB)]))


@pytest.mark.parametrize(
    ("column", "for_two", "for_one", "wanted"),
    [
        (
            "numa_topology",
            topology(cell(0, dedicated=3), cell(1, dedicated=3)),
            topology(cell(0, dedicated=5)),
            {"numa_topology": guest((0, 2, GIB), policy="dedicated", emulator="isolate")},
        ),
        (
            "numa_topology",
            _with_huge_pages(4),
            _with_huge_pages(3),
            {"numa_topology": guest((1, 0, 2 * GIB), pagesize=HUGE_KB)},
        ),
        ("pci_stats", pools(pool(3), pool(1)), pools(pool(3)), {"pci_requests": devices(device(2))}),
    ],
    ids=["cpus", "pages", "devices"],
)
def test_later_servers_see_what_earlier_ones_took(column, for_two, for_one, wanted):
    hosts = {"big": {column: for_two}, "small": {column: for_one}}
    assert chosen(placed(hosts, 3, **wanted)) == ["big", "big", "small"]
    assert placed(hosts, 4, **wanted).refusal is not None


@pytest.mark.parametrize(("pack", "free"), [(True, [0, 4]), (False, [2, 2])])
def test_servers_in_flight_pack_or_spread_over_cells(pack, free):
    cells = topology(cell(0, dedicated=4), cell(1, dedicated=4))
    case = ours.make_case(cells, guest=guest((0, 2, GIB), policy="dedicated"), pack=pack)
    host = ours.consumed(case, ours.consumed(case))
    assert [host_cell.dedicated_free for host_cell in hardware.hardware_of(host).cells] == free


def test_assumed_usage_survives_a_new_report_until_it_is_forgotten():
    case = ours.make_case(GOOD_CELLS, guest=guest((0, 4, GIB), policy="dedicated"))
    host_cache = HostCache(ours.settings_of(case))
    host_cache.put(ours.host_of(case))
    host_cache.assume("host", "key", AssumedUsage.of(ours.request_of(case)))
    host_cache.put(ours.host_of(case))
    assert ours.numa_verdict(case, host_cache.fleet.get("host")).code == "not_enough_dedicated_cpus"
    host_cache.forget("host", "key")
    assert ours.numa_verdict(case, host_cache.fleet.get("host")).limits


def test_the_weigher_keeps_hosts_with_many_devices_for_later():
    hosts = {"many": {"pci_stats": pools(pool(8))}, "few": {"pci_stats": pools(pool(1))}, "none": {}}
    assert chosen(placed(hosts)) == ["none"]
    assert chosen(placed(hosts, pci_requests=devices(device()))) == ["few"]


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        ("numa_topology", "{cut short", "bad numa topology (JSONDecodeError"),
        ("numa_topology", "[]", "is not a NUMATopology object"),
        ("numa_topology", "[" * 100_000, "RecursionError"),
        (
            "numa_topology",
            topology(cell(0, shared=4, memory_usage="lots")),
            "memory_usage must be a whole number, not 'lots'",
        ),
        ("numa_topology", topology(cell(0, shared=4, siblings=7)), "siblings must be a list, not 7"),
        ("numa_topology", topology(cell(0, shared=4), cell(0, shared=4)), "two cells have the same id"),
        ("numa_topology", topology(*map(cell, range(257))), "more than the limit of 256"),
        (
            "numa_topology",
            json.dumps({"cells": [{"id": 0, "cpus": "0-99999999999"}]}),
            "cpus must be a list of CPUs such as",
        ),
        (
            "pci_stats",
            pools(pool("some")),
            "bad pci stats (BadField: count must be a whole number of at least 0, not 'some'",
        ),
        ("pci_stats", pools(pool(-1)), "count must be a whole number of at least 0, not -1"),
        ("pci_stats", "7", "bad pci stats"),
        ("pci_stats", pools(envelope("NUMACell")), "is not a PciDevicePool object"),
    ],
    ids=lambda value: value[:24],
)
@pytest.mark.parametrize("wanted", [{}, {"numa_topology": guest((1, 0, GIB))}], ids=["plain", "numa"])
def test_a_corrupt_host_alone_is_excluded_with_the_cause(column, text, cause, wanted):
    good = {"numa_topology": GOOD_CELLS}
    choices = placed({"bad": {**good, column: text}, "good": good}, **wanted)
    assert [host.name for host in choices.passing] == ["good"]
    assert cause in reasons(choices)["bad"]


def test_the_weigher_excludes_a_host_whose_devices_cannot_be_read():
    choices = placed({"bad": {"pci_stats": "7"}, "good": {}}, filters=["ComputeFilter"])
    assert chosen(choices) == ["good"]
    assert "bad pci stats" in reasons(choices)["bad"]


def test_a_host_too_old_to_report_dedicated_cpus_takes_only_shared_guests():
    hosts = {
        "old": {"numa_topology": json.dumps({"cells": [{"id": 0, "cpus": "0-3", "mem": {"total": GIB}}]})}
    }
    assert chosen(placed(hosts, numa_topology=guest((4, 0, GIB)))) == ["old"]
    refused = placed(hosts, numa_topology=guest((0, 1, GIB), policy="dedicated"))
    assert reasons(refused) == {"old": "not enough dedicated cpus (in one cell): wanted 1, found 0"}


def test_an_old_topology_with_pinned_cpus_in_cpuset_is_pinned():
    old = guest((4, 0, GIB), policy="dedicated")
    del old["nova_object.data"]["cells"][0]["nova_object.data"]["pcpuset"]
    hosts = {
        "shared": {"numa_topology": topology(cell(0, shared=8))},
        "pinned": {"numa_topology": GOOD_CELLS},
    }
    assert [host.name for host in placed(hosts, numa_topology=old).passing] == ["pinned"]


@pytest.mark.parametrize(
    "wanted",
    [
        {"numa_topology": {"cells": []}},
        {"numa_topology": guest((1, 0, GIB), policy="borrowed")},
        {"pci_requests": devices(device("two"))},
        {"pci_requests": devices(device(policy="nearby"))},
    ],
)
def test_an_invalid_request_is_reported_as_such_and_consumes_nothing(wanted):
    choices = placed({"host": {"numa_topology": GOOD_CELLS}}, **wanted)
    assert choices.refusal.blames_request
    assert f"{next(iter(wanted))} cannot be read" in reasons(choices)["host"]
    case = ours.make_case(GOOD_CELLS, spec=wanted)
    assert ours.consumed(case) == ours.host_of(case)

"""Each NUMA or PCI rejection gives its reason, and the search reaches it quickly."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedsvc.compute.numa import search
from schedsvc.compute.numa.search import CellSearch, Constraint
from schedsvc.engine.contracts import Accept
from tests.compute.hardware import benchmark
from tests.compute.hardware.objects import (
    GIB,
    HUGE_KB,
    cell,
    device,
    devices,
    guest,
    networks,
    pages,
    pool,
    pools,
    topology,
)
from tests.compute.hardware.oracle import ask_stock
from tests.compute.hardware.ours import candidates_left, make_case, numa_verdict, pci_verdict

PINNED = guest((0, 4, GIB), policy="dedicated")
TWO_CELLS = topology(cell(0, dedicated=8), cell(1, dedicated=2, network_metadata=networks("red"), socket=1))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (make_case(guest=PINNED), "no numa topology"),
        (
            make_case(topology(cell(0, dedicated=1), cell(1, dedicated=4, pinned=[0])), guest=PINNED),
            "not enough dedicated cpus (in one cell): wanted 4, found 3",
        ),
        (
            make_case(TWO_CELLS, guest=guest(*[(0, 4, GIB)] * 2, policy="dedicated")),
            "not enough numa cells (with room): wanted 2, found 1",
        ),
        (
            make_case(
                topology(cell(0, shared=4, mempages=[pages(4, GIB), pages(HUGE_KB, 4 * GIB, 3 * GIB)])),
                guest=guest((2, 0, 2 * GIB), pagesize=HUGE_KB),
            ),
            "not enough pages (MB of 2048 KiB pages in one cell): wanted 2048, found 1024",
        ),
        (
            make_case(TWO_CELLS, guest=guest((0, 2, GIB), policy="dedicated", thread_policy="require")),
            "cpus cannot be pinned (thread policy require)",
        ),
        (
            make_case(topology(cell(0, shared=4, cpu_usage=3)), guest=guest((2, 0, GIB))),
            "cell cpus oversubscribed (vCPUs): wanted 2, found 1",
        ),
        (
            make_case(TWO_CELLS, guest=PINNED, networks=networks("red")),
            "network on another cell (physnet red)",
        ),
        (
            make_case(TWO_CELLS, pools(pool(2, 1)), guest=PINNED, devices=devices(device(policy="socket"))),
            "pci devices on another cell (alias nic)",
        ),
    ],
)
def test_a_rejection_names_what_is_lacking(case, message):
    assert str(numa_verdict(case)) == message


def test_physical_functions_are_not_counted_unless_requested():
    case = make_case(None, pools(pool(1), pool(4, dev_type="type-PF")), devices=devices(device(2)))
    assert str(pci_verdict(case)) == "not enough pci devices (alias nic): wanted 2, found 1"


def test_candidates_whose_devices_are_on_another_cell_are_dropped():
    group = device()["nova_object.data"]["request_id"] + "-0"
    case = make_case(
        TWO_CELLS,
        pools(pool(1, 0, rp_uuid="near"), pool(1, 1, rp_uuid="far")),
        guest=PINNED,
        devices=devices(device()),
        mappings=[{group: [provider]} for provider in ("far", "near", "gone")],
    )
    assert candidates_left(case, pci_verdict(case)) == [0, 1]
    assert candidates_left(case, numa_verdict(case)) == [1]


def test_a_host_passes_only_if_the_guest_fits_and_the_compute_will_find_the_fit(nova_env):
    three_small = topology(*(cell(number, dedicated=2) for number in range(3)))
    no_room = make_case(three_small, guest=guest((0, 1, GIB), (0, 1, GIB), (0, 4, GIB), policy="dedicated"))
    # The first cell resolves "any" to huge pages, but has no CPUs.
    huge_without_cpus = cell(0, mempages=[pages(4, GIB), pages(HUGE_KB, GIB)])
    missed = make_case(topology(huge_without_cpus, cell(1, shared=4)), guest=guest((2, 0, GIB), pagesize=-3))
    stock_on_no_room, stock_on_missed = ask_stock(nova_env, [no_room, missed])

    assert stock_on_no_room["numa"] == [0]
    assert str(numa_verdict(no_room)) == "not enough dedicated cpus (in one cell): wanted 4, found 2"
    assert stock_on_missed["numa"] == []
    assert numa_verdict(missed).code == "compute_would_miss_the_fit"


@pytest.mark.parametrize(
    ("name", "fits"), list(zip(benchmark.CASES, [True, False, True, False, False], strict=True))
)
def test_large_hosts_need_few_dead_ends(monkeypatch, name, fits):
    monkeypatch.setattr(search, "MAX_DEAD_ENDS", 16)
    verdict = numa_verdict(benchmark.CASES[name])
    assert isinstance(verdict, Accept) == fits
    assert fits or verdict.code != "numa_search_abandoned"


def test_a_search_that_goes_on_too_long_rejects_the_host(monkeypatch):
    """Each request alone could be satisfied, so no constraint rules a set of cells out."""
    monkeypatch.setattr(search, "MAX_DEAD_ENDS", 100)
    case = make_case(
        topology(*(cell(number, shared=4) for number in range(16))),
        pools(*(pool(1, number) for number in range(16))),
        guest=guest(*[(1, 0, GIB)] * 8),
        devices=devices(device(5, policy="required"), device(5, policy="required", number=1)),
    )
    assert numa_verdict(case).code == "numa_search_abandoned"


@given(st.data())
def test_the_search_finds_the_first_permutation_that_works(data):
    count = data.draw(st.integers(1, 6))
    eligible = data.draw(st.lists(st.integers(0, 2**count - 1), min_size=1, max_size=4))
    per_cell = data.draw(st.lists(st.integers(0, 2), min_size=count, max_size=count))
    wanted, parity = data.draw(st.integers(0, 4)), data.draw(st.integers(0, 1))

    def total(cells):
        return sum(per_cell[index] for index in cells)

    working = (
        list(cells)
        for cells in itertools.permutations(range(count), len(eligible))
        if all(mask >> index & 1 for mask, index in zip(eligible, cells, strict=True))
        and total(cells) >= wanted
        and total(cells) % 2 == parity
    )
    cell_search = CellSearch(
        eligible,
        [Constraint(wanted, per_cell)],
        lambda taken: total(search.indexes_in(taken)) % 2 == parity,
        per_cell,
    )
    assert cell_search.solve() == next(working, None)

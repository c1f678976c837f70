"""Nova's code and ours agree on random hosts and requests."""

from collections import Counter

import pytest

from schedsvc.compute.pci.weigher import PCIWeigher
from tests.compute.hardware import ours
from tests.compute.hardware.oracle import ask_stock
from tests.compute.hardware.random_cases import random_case

# These seeds reach rare paths in stock's search.
RARE_SEEDS = (1001707, 1002805, 1004039, 1017729)


def _comparable(envelope):
    """Return the object without its lists of changed fields, and with physnets as a set."""
    fields = {
        name: _comparable(value) if isinstance(value, dict) else set(value) if name == "physnets" else value
        for name, value in envelope["nova_object.data"].items()
    }
    return [envelope[f"nova_object.{key}"] for key in ("name", "namespace", "version")], fields


def _differences(case, stock, counts):
    verdict = ours.numa_verdict(case)
    numa, pci = ours.candidates_left(case, verdict), ours.candidates_left(case, ours.pci_verdict(case))
    # Stock's search can reuse another cell's or candidate's result. "sound" is its answer without that.
    if numa != stock["sound"]:
        yield "NUMA candidates"
    if pci != stock["pci"]:
        yield "PCI candidates"
    if PCIWeigher.value_of(ours.host_of(case)) != stock["weight"]:
        yield "weight"
    if numa and stock["sound"]:
        limits, expected = verdict and verdict.limits["numa_topology"], stock.get("limits")
        if (limits and _comparable(limits)) != (expected and _comparable(expected)):
            yield "limits"
        counts["limits compared"] += bool(limits)
    both = [index for index in numa if index in pci]
    if both and stock.get("after"):
        counts["usage compared"] += 1
        if ours.usage(ours.consumed(case, candidate=both[0])) != stock["after"]:
            yield "usage"
    counts["pass" if both else "fail"] += 1
    counts["narrowed"] += 0 < len(both) < len(case["mappings"])
    counts["stock is unsound"] += stock["numa"] != stock["sound"]
    counts["pass or fail differs from stock's"] += bool(numa) != bool(stock["numa"])
    if not numa:
        counts[f"NUMA: {verdict.code}"] += 1


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param([*range(600), *RARE_SEEDS], id="quick"),
        pytest.param(
            range(10**6, 10**6 + 20_000), id="20000", marks=[pytest.mark.long, pytest.mark.timeout(3600)]
        ),
    ],
)
def test_filters_weigher_and_usage_agree_with_stock(nova_env, seeds):
    cases, counts = [random_case(seed) for seed in seeds], Counter()
    mismatches = {
        seed: differences
        for seed, case, stock in zip(seeds, cases, ask_stock(nova_env, cases), strict=True)
        if (differences := list(_differences(case, stock, counts)))
    }
    print(dict(sorted(counts.items())))
    assert mismatches == {}
    assert min(counts["pass"], counts["fail"]) >= len(seeds) / 4
    assert min(counts["limits compared"], counts["usage compared"]) >= len(seeds) / 5
    assert counts["narrowed"] >= len(seeds) / 200
    assert counts["stock is unsound"] <= len(seeds) / 300

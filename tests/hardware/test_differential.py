"""The same random hosts and requests through Nova's code and ours."""

from collections import Counter

import pytest

from schedsvc.compute.pci.weigher import PCIWeigher
from tests.hardware import ours
from tests.hardware.oracle import ask_stock
from tests.hardware.random_cases import random_case

# Rare turns of stock's search, which the long run found.
ONCE_WRONG = (1001707, 1002805, 1004039, 1017729)


def _comparable(envelope):
    """Without the lists of changed fields, and with sets in order."""
    fields = {
        name: _comparable(value) if isinstance(value, dict) else set(value) if name == "physnets" else value
        for name, value in envelope["nova_object.data"].items()
    }
    return [envelope[f"nova_object.{key}"] for key in ("name", "namespace", "version")], fields


def _differences(case, stock, seen):
    verdict = ours.numa_verdict(case)
    numa, pci = ours.candidates_left(case, verdict), ours.candidates_left(case, ours.pci_verdict(case))
    # Stock's search can carry a verdict over to another cell or candidate. "sound" is its answer less that.
    if numa != stock["sound"]:
        yield "NUMA candidates"
    if pci != stock["pci"]:
        yield "PCI candidates"
    if PCIWeigher.figure(ours.host_of(case)) != stock["weight"]:
        yield "weight"
    if numa and stock["sound"]:
        limits, expected = verdict and verdict.limits["numa_topology"], stock.get("limits")
        if (limits and _comparable(limits)) != (expected and _comparable(expected)):
            yield "limits"
        seen["limits compared"] += bool(limits)
    both = [index for index in numa if index in pci]
    if both and stock.get("after"):
        seen["usage compared"] += 1
        if ours.usage(ours.consumed(case, candidate=both[0])) != stock["after"]:
            yield "usage"
    seen["pass" if both else "fail"] += 1
    seen["narrowed"] += 0 < len(both) < len(case["mappings"])
    seen["stock is unsound"] += stock["numa"] != stock["sound"]
    seen["pass or fail differs from stock's"] += bool(numa) != bool(stock["numa"])
    if not numa:
        seen[f"NUMA: {verdict.code}"] += 1


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param([*range(1200), *ONCE_WRONG], id="quick"),
        pytest.param(
            range(10**6, 10**6 + 20_000), id="20000", marks=[pytest.mark.long, pytest.mark.timeout(3600)]
        ),
    ],
)
def test_filters_weigher_and_usage_agree_with_stock(nova_env, seeds):
    cases, seen = [random_case(seed) for seed in seeds], Counter()
    wrong = {
        seed: found
        for seed, case, stock in zip(seeds, cases, ask_stock(nova_env, cases), strict=True)
        if (found := list(_differences(case, stock, seen)))
    }
    print(dict(sorted(seen.items())))
    assert wrong == {}
    assert min(seen["pass"], seen["fail"]) >= len(seeds) / 4
    assert min(seen["limits compared"], seen["usage compared"]) >= len(seeds) / 5
    assert seen["narrowed"] >= len(seeds) / 200
    assert seen["stock is unsound"] <= len(seeds) / 300

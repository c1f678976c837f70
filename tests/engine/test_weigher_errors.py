"""An error in a weigher's optional method is recorded, and does not fail the request."""

import numpy as np
import pytest

from schedsvc.engine.fleet import Fleet
from schedsvc.engine.policy import Policy
from tests.engine.test_policy import Host, MostFree


def broken(*_):
    raise KeyError("no such figure")


def decide(**methods):
    fleet = Fleet()
    for name, room in {"small": 1, "medium": 2, "large": 3}.items():
        fleet.put(Host(name, room))
    weigher = type("Odd", (MostFree,), methods)({})
    decision = Policy([], [("Odd", weigher)]).rank(fleet.hosts(), 1, seed=0).pick()
    (stage,) = decision.record.stages
    (miss,) = stage.reasons
    assert (stage.name, miss.rejection.code) == ("Odd", "plugin_error")
    return decision.host.name, stage.after, miss


def test_a_multiplier_that_fails_on_one_host_excludes_only_that_host():
    def multipliers(_, hosts):
        return np.array([{"medium": -1.0, "large": -1.0}[host.name] for host in hosts])

    chosen, left, miss = decide(multipliers=multipliers)
    assert (chosen, left, miss.host) == ("medium", 2, "small")


def test_a_scale_that_fails_on_one_value_excludes_that_host():
    chosen, left, miss = decide(scale=lambda _, values: broken() if 3 in values else values / 2)
    assert (chosen, left, miss.host) == ("medium", 2, "large")


@pytest.mark.parametrize("method", ["scale", "multipliers"])
@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (broken, "no such figure"),
        (lambda _, given: np.ones(len(given) + 1), "one finite number for each host"),
        (lambda _, given: np.full(len(given), np.nan), "one finite number for each host"),
    ],
)
def test_a_method_that_always_fails_gives_way_to_the_default_and_the_record_says_so(method, fault, text):
    chosen, left, miss = decide(**{method: fault})
    assert (chosen, left) == ("large", 3)
    assert text in str(miss.rejection)

"""Filter, weigh and pick, with made-up hosts and plugins."""

import json
from collections import Counter
from dataclasses import dataclass
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedsvc.engine.fleet import Fleet
from schedsvc.engine.policy import Policy
from schedsvc.engine.weighing import Handler
from schedsvc.plugin import Filter, Rejection, Weigher

ROOM = attrgetter("room")


@dataclass(frozen=True)
class Host:
    name: str
    room: object


class Fits(Filter):
    def check(self, host, size):
        return None if host.room >= size else Rejection("too_small", wanted=size, found=host.room)


class FitsAtOnce(Fits):
    def screen(self, hosts, size):
        return hosts.column(ROOM) < size


class MostFree(Weigher):
    def weigh(self, host, size):
        return host.room


def decide(rooms, size, filters=(Fits,), handler=Handler.ORDERED, seed=0):
    fleet = Fleet()
    for number, room in enumerate(rooms):
        fleet.put(Host(f"h{number}", room))
    policy = Policy([(each.__name__, each({})) for each in filters], [("MostFree", MostFree({}))], handler)
    return policy.rank(fleet.hosts(), size, seed).pick()


def test_scores_are_scaled_over_the_survivors_and_a_tie_goes_to_the_first():
    leaders = decide([1, 10, 30, 15, 30], 5).record.leaders
    assert [(leader.host, leader.total) for leader in leaders] == [("h2", 1), ("h4", 1), ("h3", 0.25)]


@pytest.mark.parametrize("filters", [[Fits], [FitsAtOnce], []])
def test_a_plugin_that_raises_excludes_only_that_host(filters):
    decision = decide([10, "broken", 20], 5, filters)
    assert [host.name for host in decision.passing] == ["h0", "h2"]
    assert [(miss.host, miss.rejection.code) for miss in decision.record.stages[-1].reasons] == [
        ("h1", "plugin_error")
    ]


def test_the_record_does_not_grow_with_the_fleet():
    small, large = (len(json.dumps(decide([1, 9] * count, 5).record.as_json())) for count in (10, 5000))
    assert large < small + 30


def test_the_stochastic_handler_draws_in_proportion_and_repeatably():
    def winners():
        return [
            decide([10, 0, 30], 0, handler=Handler.STOCHASTIC, seed=seed).host.name for seed in range(400)
        ]

    counts = Counter(first := winners())
    assert (counts["h1"], counts["h2"]) == (0, pytest.approx(300, abs=30))
    assert winners() == first


@given(st.lists(st.integers(0, 9)), st.integers(0, 10))
def test_both_forms_of_a_filter_agree(rooms, size):
    one_by_one, at_once = (decide(rooms, size, [form]) for form in (Fits, FitsAtOnce))
    assert list(one_by_one.passing) == list(at_once.passing)
    assert one_by_one.record.nearest == at_once.record.nearest
    assert (one_by_one.host and one_by_one.host.room) == max((r for r in rooms if r >= size), default=None)


@given(
    st.lists(
        st.tuples(st.sampled_from("abcd"), st.none() | st.integers(0, 200), st.integers(0, 90)), max_size=20
    )
)
def test_cached_columns_follow_every_change(changes):
    fleet, truth = Fleet(), {}
    for name, room, churn in changes:
        if room is None:
            fleet.remove(name)
            truth.pop(name, None)
        else:
            for truth[name] in [*range(churn), room]:
                fleet.put(Host(name, truth[name]))
        hosts = fleet.hosts()
        rooms = [truth[host.name] for host in hosts]
        assert (len(rooms), hosts.column(ROOM).tolist()) == (len(truth), rooms)
        assert hosts.having(ROOM, lambda host: host.room % 2, remember="odd").tolist() == [
            r % 2 for r in rooms
        ]

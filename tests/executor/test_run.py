"""The limits and the failure paths of a run, which a real cloud cannot be made to show at a chosen moment."""

import threading
from collections import Counter

import pytest

from schedsvc.executor import plans
from schedsvc.executor.api import Activity, Api, ApiError, Observation, ServiceState
from schedsvc.executor.moves import Limits
from schedsvc.executor.progress import Progress, ProgressError
from schedsvc.executor.run import Run


class SlowCloud(Api):
    """Each migration ends at its third observation."""

    resident_noun, can_choose_destination = "server", True

    def __init__(self, **hosts_by_server):
        self.hosts, self.running, self.started = hosts_by_server, {}, []
        self.disabled, self.errors, self.most = {}, [], Counter()

    def service_of(self, host):
        return host

    def observe(self, move):
        if move.id not in self.hosts:
            return Observation(Activity.DELETED)
        if move.id in self.running:
            if self.errors:
                raise self.errors.pop()
            if next(self.running[move.id][1], None) is not None:
                return Observation(Activity.MIGRATING, self.hosts[move.id])
            self.hosts[move.id] = self.running.pop(move.id)[0].destination or "elsewhere"
        return Observation(Activity.IDLE, self.hosts[move.id])

    def start(self, move):
        self.started.append(move.id)
        self.running[move.id] = move, iter(range(2))
        self.most |= Counter(
            host for each, _ in self.running.values() for host in (each.source, each.destination, "all")
        )
        if self.errors:
            raise self.errors.pop()

    def why_failed(self, move):
        return "it failed"

    def residents_on(self, host):
        return [server for server, its_host in self.hosts.items() if its_host == host]

    def service_state(self, service):
        return (
            None
            if service == "unknown"
            else ServiceState(True, service in self.disabled, self.disabled.get(service, ""))
        )

    def set_service(self, service, disabled_reason):
        self.disabled = {
            key: value for key, value in {**self.disabled, service: disabled_reason}.items() if value
        }


def wave(*moves, emptied=()):
    """A move is written as `server source destination`."""
    return {
        "moves": [dict(zip(("id", "from", "to"), move.split(), strict=True)) for move in moves],
        "emptied": list(emptied),
    }


@pytest.fixture
def apply(tmp_path):
    def carry_out(cloud, *waves, service=print, **limits):
        plan = plans.read({"format": 1, "waves": list(waves)})
        with Progress(tmp_path / "progress", plan) as progress:
            chosen = Limits(poll_seconds=0, grace_seconds=0, **limits)
            return Run(plan, cloud, progress, chosen, print, service, threading.Event()).carry_out()

    return carry_out


def test_moves_keep_to_both_limits(apply):
    moves = [f"s{n} a{n % 3} b{n}" for n in range(12)]
    cloud = SlowCloud(**{move.split()[0]: move.split()[1] for move in moves})
    assert apply(cloud, wave(*moves), parallel=5, per_host=2).is_complete
    assert (cloud.most["all"], max(cloud.most[f"a{n}"] for n in range(3))) == (5, 2)


def test_a_lost_reply_and_an_outage_neither_fail_nor_repeat_a_move(apply):
    cloud = SlowCloud(s="a")
    cloud.errors = [ApiError("down", 503)] * 5 + [ApiError("timed out")]
    assert (apply(cloud, wave("s a b")).is_complete, cloud.started, cloud.errors) == (True, ["s"], [])


def test_a_plan_that_is_out_of_date_changes_nothing(apply):
    cloud = SlowCloud(s="x", t="x", u="a")
    result = apply(cloud, wave("s a b", "t a b", "u a b", emptied="a"), max_failures=1)
    assert "changed too much" in result.stopped
    assert "another cloud" in apply(cloud, wave("u a unknown", emptied="a")).stopped
    assert (cloud.started, cloud.disabled) == ([], {})


def test_a_move_to_a_host_that_has_been_disabled_is_not_started(apply):
    cloud = SlowCloud(s="a")
    cloud.disabled["b"] = "broken fan"
    result = apply(cloud, wave("s a b", "deleted a c"))
    assert ([each.reason for each in result.moves.outdated], result.moves.deleted) == (["b is disabled"], 1)


@pytest.mark.parametrize(("planned_only", "left"), [(False, {}), (True, {"a": ["new"]})])
def test_a_server_that_came_later_is_moved_too(apply, planned_only, left):
    result = apply(SlowCloud(s="a", new="a"), wave("s a b", emptied="a"), planned_only=planned_only)
    assert (result.not_empty, result.disabled) == (left, ["a"])


def test_maintenance_carries_on_after_a_crash_and_enables_only_what_it_disabled(apply):
    cloud, serviced = SlowCloud(s="a"), []
    cloud.disabled["c"] = "broken fan"
    waves = wave("s a b", emptied="ac"), wave("s b a", emptied="b")

    def crash_the_second_time(hosts):
        serviced.append((hosts, sorted(cloud.disabled)))
        if len(serviced) == 2:
            raise SystemExit

    with pytest.raises(SystemExit):
        apply(cloud, *waves, service=crash_the_second_time)
    # The server is back on its first host, where only the progress file shows that it has moved at all.
    assert apply(cloud, *waves, service=crash_the_second_time).is_complete
    assert serviced == [(["a", "c"], ["a", "c"]), (["b"], ["b", "c"]), (["b"], ["b", "c"])]
    assert (cloud.started, cloud.disabled) == (["s", "s"], {"c": "broken fan"})


def test_a_host_that_is_not_empty_is_not_serviced(apply):
    cloud = SlowCloud(s="a", new="a")
    result = apply(cloud, wave("s a b", emptied="a"), wave("s b a"), service=pytest.fail, planned_only=True)
    assert (result.stopped.startswith("Not empty: a."), cloud.started) == (True, ["s"])


def test_two_runs_of_one_plan_exclude_each_other(tmp_path):
    plan = plans.read({"format": 1, "waves": []})
    with (
        Progress(tmp_path / "progress", plan),
        pytest.raises(ProgressError, match="another `schedsvc apply`"),
    ):
        Progress(tmp_path / "progress", plan)

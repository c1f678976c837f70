import threading

from schedsvc.service.threads import DaemonExecutor
from tests.lab.basics import wait_for


def threads_named(name):
    return sum(thread.name == name for thread in threading.enumerate())


def test_work_runs_side_by_side_up_to_the_limit():
    errands, gate = DaemonExecutor("limited", 3), threading.Event()
    futures = [errands.submit(gate.wait) for _ in range(5)]
    wait_for("three to start", lambda: sum(each.running() for each in futures) == 3)
    assert threads_named("limited") == 3
    gate.set()
    assert all(each.result(60) for each in futures)


def test_idle_threads_are_used_before_more_are_started():
    errands = DaemonExecutor("reused", 100)
    assert [errands.submit(number.__neg__).result(60) for number in range(100)] == list(range(0, -100, -1))
    assert threads_named("reused") < 50

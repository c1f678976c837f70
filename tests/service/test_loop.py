"""The scheduling loop's handling of faults, with made-up operations."""

import contextlib
import gc
import weakref
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from schedsvc.rpc.messages import Message
from schedsvc.service import operation_queue, recovery
from schedsvc.service.loop import SchedulingLoop
from schedsvc.service.operation import Done, Operation
from schedsvc.service.waiting import Wait
from schedsvc.store import database
from tests.service.made_up import MadeUpFrontend, settle


class Death(BaseException):
    """Nothing in the loop may catch this, so it stands for the end of the process."""


class Job(Operation):
    def __init__(self, name, *troubles, redelivered=False):
        receipt = SimpleNamespace(valid=True, pending=True)
        super().__init__(Message("job", {}, id=name, redelivered=redelivered), receipt)
        self.troubles = list(troubles)

    def schedule(self, cycle):
        if self.troubles:
            raise self.troubles.pop()
        cycle.append(self.message.id)
        return Done()

    def fail(self, cycle, error):
        if Death in self.troubles and self.message.id == "fatal even to fail":
            raise Death
        cycle.append(f"{self.message.id} failed: {type(error).__name__}")
        return Done()


def sql_error(code, disconnected=False):
    return sa.exc.OperationalError("SELECT 1", {}, OSError(code, "no"), connection_invalidated=disconnected)


def disconnect():
    return sql_error(2013, disconnected=True)


def times(count, trouble, *args):
    return [trouble(*args) for _ in range(count)]


@pytest.fixture
def loop(tmp_path, monkeypatch):
    """With `away` set, each empty transaction fails once before it works, as after a short outage."""
    monkeypatch.setattr(recovery, "_LONGEST_BACKOFF", 0.001)
    monkeypatch.setattr(recovery, "_LONGEST_OUTAGE_PAUSE", 0.001)
    loop = SimpleNamespace(commits=[], away=False, probes=0)

    @contextlib.contextmanager
    def begin(batch):
        loop.probes += not batch
        if loop.away and not batch and loop.probes % 2:
            raise disconnect()
        yield (written := [])
        loop.commits += [written] if written else []

    def run(*jobs):
        """Run one life of a process. Return the jobs that it did not acknowledge."""
        loop.frontend = frontend = MadeUpFrontend(tmp_path)
        frontend.begin, scheduling = begin, SchedulingLoop(frontend, settle)
        for job in jobs:
            frontend.queue.add(job)
        with contextlib.suppress(Death):
            while any(job.receipt.pending and job.receipt.valid for job in jobs):
                scheduling.step(0.01)
        return [job for job in jobs if job.receipt.pending]

    loop.run = run
    return loop


def test_a_batch_commits_together_and_a_fault_fails_its_own_operation_only(loop):
    loop.run(Job("a"), Job("b", KeyError()), Job("c", database.Conflict(), database.Conflict()))
    assert loop.commits == [["a", "b failed: KeyError", "c"]]


def test_an_operation_that_waits_holds_up_no_other(loop):
    loop.run(Job("a", Wait(0)), Job("b"))
    assert loop.commits == [["b"], ["a"]]


def test_a_request_that_the_broker_took_back_is_not_run(loop):
    job = Job("a")
    job.receipt.valid = False
    loop.run(job, Job("b"))
    assert loop.commits == [["b"]]


def test_outages_and_waiting_never_count_as_tries(loop):
    loop.away = True
    for _ in range(5):
        loop.run(Job("a", Wait(0), *times(10, disconnect), redelivered=True))
    assert (loop.commits, loop.frontend.redeliveries.crashes([Message("job", {}, id="a")])) == (
        [["a"]] * 5,
        {},
    )


def test_an_operation_that_always_loses_its_connection_is_failed_and_holds_up_no_other(loop, caplog):
    loop.run(Job("a"), Job("bad", *times(100, disconnect)), Job("c"))
    assert loop.commits == [["a", "c"], ["bad failed: OperationalError"]]
    assert "Retrying job in" in caplog.text


def test_what_a_failed_try_held_is_freed_without_a_collection(loop, request):
    class Large(Job):
        def schedule(self, cycle):
            statement, error = set(), disconnect()
            statements.append(weakref.ref(statement))
            raise error

    statements = []
    gc.disable()
    request.addfinalizer(gc.enable)
    loop.run(Large("a"))
    assert [each() for each in statements] == [None] * 8


def test_a_connection_that_is_lost_a_few_times_fails_nothing(loop):
    loop.run(Job("a", *times(5, disconnect)))
    assert loop.commits == [["a"]]


@pytest.mark.parametrize("code", [1047, 1290, 9001])
def test_a_server_that_says_it_is_out_of_service_fails_nothing_though_the_probe_gets_through(loop, code):
    loop.run(Job("a", *times(30, sql_error, code, True)), Job("b"))
    assert loop.commits == [["a", "b"]]


@pytest.mark.parametrize("code", [1205, 1213], ids=["lock timeout", "deadlock"])
def test_an_operation_whose_rows_are_busy_is_never_failed_and_holds_up_no_other(loop, code):
    loop.run(Job("a", *times(30, sql_error, code)), Job("b"))
    assert loop.commits == [["b"], ["a"]]


def update(name, series=None, fanout=True):
    task = Job(name)
    task.receipt, task.series, task.message.fanout = None, series, fanout
    return task


def test_a_long_outage_keeps_our_own_jobs_and_the_newest_reports_of_each_backend():
    waiting = operation_queue.OperationQueue()
    waiting.add(update("review", fanout=False))
    waiting.add(update("quiet 1", "quiet"))
    for number in range(20_000):
        waiting.add(update(f"busy {number}", "busy"))
    assert [task.message.id for task in waiting.take(64)] == ["review", "quiet 1", "busy 19998", "busy 19999"]
    assert (waiting.take(64), waiting.lost_fanouts) == ([], 0)


def test_other_fanouts_and_requests_that_the_broker_took_back_do_not_pile_up():
    waiting, returned = operation_queue.OperationQueue(), Job("returned")
    returned.receipt.valid = False
    for task in [update("review", fanout=False), returned, *(update(str(n)) for n in range(10_005))]:
        waiting.add(task)
    waiting.drop_returned()
    assert [task.message.id for task in waiting.take(20_000)] == ["review", *map(str, range(5, 10_005))]
    assert waiting.lost_fanouts == 5


@pytest.mark.parametrize(
    ("name", "lives", "failures"),
    [("fatal", 4, [["fatal failed: PoisonMessage"]]), ("fatal even to fail", 6, [])],
)
def test_after_one_crash_redeliveries_go_singly_and_the_poison_message_is_rejected(
    loop, name, lives, failures
):
    left = [Job("a", redelivered=True), Job(name, *[Death] * 9, redelivered=True), Job("b", redelivered=True)]
    for _ in range(lives):
        assert left
        left = loop.run(*left)
        for job in left:
            job.error = None
    assert (left, loop.commits) == ([], [["a"], *failures, ["b"]])

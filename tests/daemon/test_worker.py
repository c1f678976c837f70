"""The deciding thread's handling of faults, with made-up tasks."""

import contextlib
import threading
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from schedsvc.daemon.redeliveries import Redeliveries
from schedsvc.daemon.worker import NotYet, Outcome, Task, Worker
from schedsvc.rpc.messages import Message
from schedsvc.store import database, migrate


class Death(BaseException):
    """Nothing in the worker may catch this, so it stands for the end of the process."""


class Job(Task):
    def __init__(self, name, *troubles, redelivered=False):
        receipt = SimpleNamespace(valid=True, pending=True)
        super().__init__(Message("job", {}, id=name, redelivered=redelivered), receipt)
        self.troubles = list(troubles)

    def run(self, turn):
        if self.troubles:
            raise self.troubles.pop()
        turn.append(self.message.id)
        return Outcome()

    def fail(self, turn, error):
        if Death in self.troubles and self.message.id == "fatal even to fail":
            raise Death
        turn.append(f"{self.message.id} failed: {type(error).__name__}")
        return Outcome()


def disconnect():
    return sa.exc.OperationalError("SELECT 1", {}, OSError("gone"), connection_invalidated=True)


@pytest.fixture
def loop(tmp_path):
    engine = database.create_engine(sa.make_url(f"sqlite:///{tmp_path}/test.db"))
    migrate.upgrade(engine)
    loop = SimpleNamespace(commits=[], redeliveries=Redeliveries(engine, threading.Event()))

    @contextlib.contextmanager
    def begin(_batch):
        yield (written := [])
        loop.commits += [written] if written else []

    def settle(settlements):
        for receipt, _ in settlements:
            receipt.pending = False

    def run(*jobs):
        """One life of a process. Gives the jobs that it did not acknowledge."""
        worker = Worker(begin, settle, 64, threading.Event(), loop.redeliveries)
        for job in jobs:
            worker.submit(job)
        with contextlib.suppress(Death):
            while any(job.receipt.pending and job.receipt.valid for job in jobs):
                worker.step(0.01)
        return [job for job in jobs if job.receipt.pending]

    loop.run = run
    return loop


def test_a_batch_commits_together_and_a_fault_fails_its_own_task_only(loop):
    loop.run(Job("a"), Job("b", KeyError()), Job("c", database.Conflict(), database.Conflict()))
    assert loop.commits == [["a", "b failed: KeyError", "c"]]


def test_a_task_that_waits_holds_up_no_other(loop):
    loop.run(Job("a", NotYet()), Job("b"))
    assert loop.commits == [["b"], ["a"]]


def test_a_request_that_the_broker_took_back_is_not_run(loop):
    job = Job("a")
    job.receipt.valid = False
    loop.run(job, Job("b"))
    assert loop.commits == [["b"]]


def test_outages_and_waiting_never_count_as_tries(loop):
    for _ in range(5):
        loop.run(Job("a", NotYet(), *(disconnect() for _ in range(10)), redelivered=True))
    assert (loop.commits, loop.redeliveries.crashes(["a"])) == ([["a"]] * 5, {})


@pytest.mark.parametrize(
    ("name", "lives", "failures"), [("fatal", 4, [["fatal failed: SetAside"]]), ("fatal even to fail", 6, [])]
)
def test_after_one_death_redeliveries_go_singly_and_the_killer_is_set_aside(loop, name, lives, failures):
    left = [Job("a", redelivered=True), Job(name, *[Death] * 9, redelivered=True), Job("b", redelivered=True)]
    for _ in range(lives):
        assert left
        left = loop.run(*left)
        for job in left:
            job.error = None
    assert (left, loop.commits) == ([], [["a"], *failures, ["b"]])

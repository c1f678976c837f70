"""The phases of a blocking operation, in their order and on their threads."""

import threading
from types import SimpleNamespace

import pytest

from schedsvc.rpc.messages import Message
from schedsvc.service.loop import SchedulingLoop
from schedsvc.service.operation import BlockingOperation, Done, Interrupted, Retry
from tests.lab.basics import wait_for
from tests.service.made_up import MadeUpFrontend, settle


def run(folder, *bind_results):
    """Return each phase that ran, marked if on the scheduling thread, and whether it was acknowledged."""
    phases, results, scheduling_thread = [], list(bind_results), threading.current_thread()

    def note(phase):
        phases.append(phase + "*" * (threading.current_thread() is scheduling_thread))

    class Call(BlockingOperation):
        def gather(self):
            note("gather")

        def schedule(self, cycle):
            note("schedule")

        def bind(self):
            note("bind")
            if isinstance(result := results.pop(0), Exception):
                raise result
            return result

        def recover(self, error):
            note("recover")
            if isinstance(error, TimeoutError):
                return Retry()
            raise error

        def fail(self, cycle, error):
            note("fail")
            return Done()

    loop = SchedulingLoop(MadeUpFrontend(folder, call=Call), settle)
    loop.receive(Message("call", {}, "1.0"), receipt := SimpleNamespace(valid=True, pending=True))
    wait_for("its end", lambda: loop.step(0.001) or not loop.blocking, step=0)
    return " ".join(phases), not receipt.pending


@pytest.mark.parametrize(
    ("bind_results", "then", "acknowledged"),
    [
        ([Done()], "", True),
        ([Retry(), Done()], " gather schedule* bind", True),
        ([TimeoutError(), Done()], " recover gather schedule* bind", True),
        ([KeyError()], " recover fail*", True),
        ([Interrupted()], " recover", False),
    ],
)
def test_the_phases(tmp_path, bind_results, then, acknowledged):
    assert run(tmp_path, *bind_results) == ("gather schedule* bind" + then, acknowledged)

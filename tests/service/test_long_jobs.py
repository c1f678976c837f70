import threading

import pytest

from schedsvc.engine.checkpoints import checkpoint
from schedsvc.service import long_jobs
from schedsvc.service.long_jobs import LongJobs, Priority


def test_a_job_pauses_for_requests_and_for_higher_priorities_only(monkeypatch):
    monkeypatch.setattr(long_jobs, "_SECONDS_BETWEEN_PAUSES", -1)
    jobs, events = LongJobs(threading.Event()), []

    def serve():
        checkpoint()  # A request's own checkpoints must not pause it.
        events.append("requests")
        jobs.run_next(serve)

    def large():
        for priority in Priority:
            jobs.submit(priority, lambda name=priority.name: events.append(name))
        checkpoint()
        checkpoint()
        events.append("the large job ends")
        raise ValueError

    result = jobs.submit(Priority.SEVERAL_SERVERS, large)
    while jobs.run_next(serve):
        pass
    assert events == [
        "requests",
        "ONE_SERVER",
        "requests",
        "the large job ends",
        "SEVERAL_SERVERS",
        "DIAGNOSIS",
    ]
    with pytest.raises(ValueError, match=r"^$"):
        result.result(0)

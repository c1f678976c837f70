"""Hosts that look down only because nothing has come through the broker."""

from datetime import timedelta
from unittest import mock

from schedsvc.standalone import cycle
from schedsvc.store.database import utcnow
from tests.standalone.bench import message, new_id, pool


def test_the_first_request_after_a_long_silence_waits_for_the_reports_behind_it(bench):
    b = bench({"schedsvc": {"startup_grace": 600}}, service_down_time=600).hosts("volume", v1=pool())
    b.frontend.shared.outage_ended -= 601
    b.frontend._last_arrival -= 601
    with mock.patch.object(cycle, "utcnow", return_value=utcnow() + timedelta(seconds=601)):
        receipt = b.deliver(message("create_volume", {"request": {"id": new_id(), "size": 1}}))
        assert not b.step(receipt)
    b.hosts("volume", v1=pool())
    assert b.result(receipt)[0]["host"] == "v1"

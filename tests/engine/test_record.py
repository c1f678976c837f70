import pytest

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.record import Cause, Diagnosis, Miss, Record

FULL = Rejection("not_enough_space", "GB", 300, 200)
TOO_LARGE = Rejection("too_large", "GB", 300, 200)


def cause(local, absent_code):
    diagnosis = Diagnosis("pool", (Cause("CapacityFilter", Miss("a@x#p", local)),), 0)
    return Record(0, 1, absent=(Miss("east", Rejection(absent_code)),), diagnosis=diagnosis).cause()


@pytest.mark.parametrize("code", ["zone_offline", "zone_did_not_answer", "no_report_yet"])
def test_the_cause_mentions_hosts_whose_capacity_is_unknown(code):
    assert cause(FULL, code).endswith(f"; not considered: east: {code.replace('_', ' ')}")
    assert cause(TOO_LARGE, code).startswith("too large for every pool whose size is known")


def test_the_cause_omits_an_unavailable_host_that_the_diagnosis_has_checked():
    assert "not considered" not in cause(FULL, "service_down")

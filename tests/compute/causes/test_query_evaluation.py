"""Evaluate a Placement query against one host's providers, and check the message for the tenant."""

import re

import pytest

from schedsvc.compute.host import Host
from schedsvc.compute.query.demands import Demands, Provider, Supply
from schedsvc.compute.query.model import Query, RequestGroup
from schedsvc.compute.refusal import Refusal
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.reasons import _OBSTACLES, sentence
from schedsvc.engine.record import Cause, Diagnosis, Miss, Record
from schedsvc.nova.scheduling import no_valid_host

TREE = [
    Provider("root", frozenset({"HW_A"}), {"VCPU": Supply(32, 30, max_unit=8)}),
    Provider("nic1", frozenset({"CUSTOM_RED"}), {"BW": Supply(10, 4)}),
    Provider("nic2", frozenset({"CUSTOM_BLUE"}), {"BW": Supply(10, 0)}),
]
RED = {"CUSTOM_RED"}


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ({"": RequestGroup({"VCPU": 2}, {"HW_A"}), "1": RequestGroup({"BW": 10})}, None),
        ({"": RequestGroup({"VCPU": 4})}, "h has 2 of 32 VCPU free, and the request needs 4"),
        (
            {"": RequestGroup({"VCPU": 9})},
            "h can give at most 8 VCPU even when empty, and the request needs 9",
        ),
        ({"": RequestGroup({"VGPU": 1})}, "h has no inventory of VGPU"),
        ({"": RequestGroup({"VCPU": 1}, forbidden={"HW_A"})}, "h has the forbidden trait HW_A"),
        ({"1": RequestGroup({"BW": 1}, {"CUSTOM_GREEN"})}, "h lacks the trait CUSTOM_GREEN"),
        ({"1": RequestGroup({"BW": 7}, RED)}, "h has 6 of 10 BW free, and the request needs 7"),
        (dict.fromkeys("12", RequestGroup({"BW": 4}, RED)), "h has 6 of 10 BW free, and the request needs 8"),
    ],
)
def test_each_unmet_requirement_has_its_real_reason(groups, expected):
    unmet = Demands(Query(groups), (), "nova").unmet(Host("h", "h", "h"), TREE)
    assert [sentence("h", rejection) for rejection in unmet.values()] == [expected] * bool(expected)


def test_the_tenants_reason_names_no_host_or_number_and_fits_a_fault():
    for code in (*_OBSTACLES, "a_plugins_own"):
        cause = Cause("SomeFilter", Miss("secret-host", Rejection(code, "secret", 41, 42, 43)))
        refusal = Refusal("secret", Record(0, 1, diagnosis=Diagnosis("host", (cause,), 0)))
        message, default = (
            str(no_valid_host.error_for_caller(refusal, no_valid_host.reason_for_tenant(refusal))),
            str(no_valid_host.error_for_caller(refusal)),
        )
        assert message.startswith(default)
        assert len(default) < len(message) <= 255
        assert not re.search(r"secret|\d", message)

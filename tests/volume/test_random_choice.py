"""The options that make `schedsvc-cinder` choose among pools at random."""

import pytest

from tests.cinder.in_process import InProcessScheduler
from tests.lab.cinder import messages
from tests.lab.cinder.rows import Rows


@pytest.mark.parametrize(
    ("options", "drawn"),
    [
        ({}, {"roomy"}),
        ({"scheduler_driver": "cinder.scheduler.chance.ChanceScheduler"}, {"roomy", "tight", "full"}),
        ({"scheduler_host_subset_size": 2}, {"roomy", "tight"}),
        ({"scheduler_host_sample_size": 1}, {"roomy", "tight"}),
    ],
)
def test_the_options_set_which_pools_can_be_chosen(lab, options, drawn):
    rows = Rows(f"sqlite:///{lab.scratch()}/cinder.db").create_tables()
    scheduler = InProcessScheduler(rows, **options)
    scheduler.backend(
        "n@lvm", *(messages.pool(*each) for each in (("roomy", 900), ("tight", 99), ("full", 0)))
    )
    assert {scheduler.create().partition("#")[2] for _ in range(50)} == drawn

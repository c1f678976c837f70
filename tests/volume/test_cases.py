"""`schedsvc decide` on volume cases, and the departures from stock that show in one decision."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

from tests.snapshot.deciding import decide_file

CASES = sorted((Path(__file__).parents[1] / "cases").glob("volume-*.json"))


def test_every_case_is_right_from_the_command_line():
    command = Path(sys.executable).with_name("schedsvc")
    lines = subprocess.check_output([command, "decide", "--json", *CASES], text=True).splitlines()
    answers = [{key: json.loads(line)[key] for key in ("passing", "chosen")} for line in lines]
    assert len(answers) >= 7
    assert answers == [json.loads(path.read_text())["expect"] for path in CASES]


@pytest.fixture
def passing(tmp_path):
    def run(*pools, size=10, **conf):
        usual = {"total_capacity_gb": 100, "free_capacity_gb": 100}
        listed = [{"pool_name": str(number), **usual, **pool} for number, pool in enumerate(pools)]
        hosts = [{"host": "a@b", "capabilities": {"pools": listed}}]
        path = tmp_path / "case.json"
        path.write_text(
            json.dumps(
                {"service": "volume", "conf": {"DEFAULT": conf}, "hosts": hosts, "request": {"size": size}}
            )
        )
        return [int(name[-1]) for name in decide_file(str(path)).passing]

    return run


def test_numbers_sent_as_text_are_accepted(passing):
    texts = {"total_capacity_gb": "100", "reserved_percentage": "10", "provisioned_capacity_gb": "0"}
    assert passing({**texts, "free_capacity_gb": "10.0"}, {**texts, "free_capacity_gb": "9.5"}) == [0]


def test_a_goodness_that_is_not_a_number_excludes_its_pool(passing):
    functions = [{"goodness_function": text} for text in ("'high'", "1 +", "500", "50")]
    assert passing(*functions, scheduler_default_weighers="GoodnessWeigher") == [1, 2, 3]


def test_a_thin_pool_that_is_all_reserved_is_merely_full(passing):
    assert passing({"thin_provisioning_support": True, "reserved_percentage": 100}, {}) == [1]


def test_stacking_works_when_no_pool_knows_its_capacity(passing):
    assert passing(*[{"free_capacity_gb": "unknown"}] * 2, capacity_weight_multiplier=-1) == [0, 1]


def test_a_function_that_stock_would_misread_is_logged_once(passing, caplog):
    pools = [
        {"filter_function": "volume.size > 1 and 1 and stats.free_capacity_gb > 50", "free_capacity_gb": free}
        for free in (20, 30, 60)
    ]
    with caplog.at_level(logging.WARNING):
        assert passing(*pools, scheduler_default_filters="DriverFilter") == [2]
    assert caplog.text.count("gives false as written; cinder-scheduler would give true") == 1


@pytest.mark.parametrize("name", ["RetryFilter", "IgnoreAttemptedHostsFilter"])
def test_the_retry_filter_loads_under_both_names(passing, name):
    assert passing({}, scheduler_default_filters=name) == [0]

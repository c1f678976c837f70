"""`check` warns of each line that lacks its intended effect, and of no other line."""

import json
import subprocess
from pathlib import Path

import pytest

from schedsvc.config import compute
from schedsvc.frontends import detection
from schedsvc.insight.check import conf_lines, rollback
from tests.cli.samples import CASES, compute_case, host
from tests.cli.test_check import findings

CINDER = """[database]
connection = sqlite://
[DEFAULT]
scheduler_default_filters = CapacityFilter,DriverFilter
scheduler_default_weighers = GoodnessWeigher
"""
NOVA = (CASES / "mistakes/nova-leftover-filter-list.conf").read_text().rpartition("scheduler_default")[0]


@pytest.fixture
def check(schedsvc, tmp_path):
    def run(text):
        (tmp_path / "some.conf").write_text(text + "\n")
        return schedsvc("check", "--offline", "--json", "--config-file", tmp_path / "some.conf")

    return run


@pytest.mark.parametrize(
    ("base", "lines", "expected"),
    [
        (CINDER, "[Default]\nscheduler_max_attempts = 5", "[Default] is not [DEFAULT] // write [DEFAULT]"),
        (CINDER, "[DEFAULT ]\nservice_down_time = 5", "write [DEFAULT]"),
        (CINDER, "[schedsvcs]\nmetrics_port = 9000", "write [schedsvc]"),
        (CINDER, "metrics_port = 9000", "move it to [schedsvc]"),
        (CINDER, "[lvm]\nscheduler_max_attempts = 9", "move it to [DEFAULT]"),
        (CINDER, "service_downtime = 90", "did you mean service_down_time?"),
        (CINDER, "Scheduler-Max-Attempts = 9", "did you mean scheduler_max_attempts?"),
        (CINDER, "enabled_backend = a", "did you mean enabled_backends?"),
        (CINDER, "[database]\nconnection_recylce_time = 9", "did you mean connection_recycle_time?"),
        (CINDER, "[lvm]\nreserved_precentage = 9", "did you mean reserved_percentage?"),
        (CINDER, "scheduler_default_weighers = CapacityWeigher", "more than once in some.conf"),
        (CINDER, "storage_availability_zone = east # the old hall", "has a comment after its value"),
        (CINDER, "transport_url = rabbit://u:p@127.0.0.1/ # old", "has a comment after its value"),
        (CINDER, "my_ip = 127.0.0.1\n  scheduler_max_attempts = 9", "attempts has no effect: it is indented"),
        (CINDER, "enabled_backends = a\nfilter_function = 1", "move it to [backend_defaults]"),
        (CINDER, "enabled_backends = a\n[b]\nfilter_function = 1", "enabled_backends does not list"),
        (CINDER, "[a]\nfilter_function = stats.free_capacity > 5", "did you mean stats.free_capacity_gb?"),
        (CINDER, "[a]\nfilter_function = volume.sise < 5", "did you mean volume.size?"),
        (CINDER, "[a]\nfilter_function = size < 5", "so no volume passes"),
        (CINDER, "[a]\nfilter_function = floor(volume.size) < 5", "'floor' is not a function"),
        (CINDER, "[a]\nfilter_function = 1 > 2", "is always false"),
        (CINDER, "[a]\ngoodness_function = 150", "is not from 0 to 100, so the pool scores 0"),
        (CINDER, "scheduler_driver = ChanceScheduler", "cinder-scheduler cannot load"),
        (NOVA, "[filter_schedular]\nenabled_filters = ComputeFilter", "write [filter_scheduler]"),
        (NOVA, "[scheduler]\nweight_classes = RAMWeigher", "move it to [filter_scheduler]"),
        (NOVA, "[placement]\nregion_nme = One", "did you mean region_name?"),
        (NOVA, "scheduler_default_weighers = a.gone.Weigher", "ignored, as it is by nova-scheduler"),
        (
            NOVA,
            "[filter_scheduler]\nenabled_filters = RamFilter",
            "has RamFilter, which nova-scheduler cannot",
        ),
        (NOVA, "[filter_scheduler]\nweight_classes = RAMWeigher", "list in [schedsvc] compute_weighers"),
    ],
    ids=lambda value: {CINDER: "cinder", NOVA: "nova"}.get(value, value[:40]),
)
def test_a_line_without_its_intended_effect_is_a_warning(check, base, lines, expected):
    checked = check(base + lines)
    (warning,) = findings(checked, "warn")
    assert checked.status == 0
    assert expected in warning


@pytest.mark.parametrize(
    "lines",
    [
        "[a]\nfilter_function = (stats.vendor_name == 'x') and (volume.size / capabilities.a < 5)",
        "[a]\ngoodness_function = (extra.tier < 'm') ? 100 : max(1, qos.iops)",
        "enabled_backends = A\n[backend_defaults]\nfilter_function = 1\n[a]\ngoodness_function = 0",
        "enabled_backends = default\n[default]\nmax_over_subscription_ratio = 2",
        "[database]\nconnection = sqlite://",
    ],
)
def test_a_correct_line_gets_no_warning(check, lines):
    assert findings(check(CINDER + lines), "warn") == []


def test_a_misspelt_section_is_shown_beside_the_failure_that_it_causes(check):
    checked = check("[databse]\nconnection = mysql+pymysql://u:hunter2@x/cinder # mine")
    assert "connection is not set" in findings(checked, "fail")[0]
    assert "write [database]" in findings(checked, "warn")[0]
    assert "hunter2" not in checked.out


def test_our_own_plugins_can_be_enabled_where_stock_does_not_look(check):
    base = CINDER.replace("GoodnessWeigher", "{}")
    (warning,) = findings(check(base.format("FreeRatioWeigher")), "warn")
    assert "has FreeRatioWeigher, which cinder-scheduler cannot load" in warning
    for text, expected in (
        (
            base.format("CapacityWeigher") + "[schedsvc]\nvolume_weighers = FreeRatioWeigher",
            "weighers: FreeRatio",
        ),
        (NOVA + "[schedsvc]\ncompute_filters = RamFilter", "compute filters: RamFilter //"),
    ):
        checked = check(text)
        assert findings(checked, "warn") == []
        assert expected in " ".join(findings(checked, "ok"))


def test_a_leftover_list_that_cannot_be_loaded_leaves_stocks_filters(schedsvc, saved, caplog):
    conf = {"DEFAULT": {"scheduler_default_filters": "RamFilter,RackFilter", "scheduler_host_subset_size": 0}}
    (run,) = schedsvc("simulate", saved(compute_case(host("a"), conf=conf)), "--json").json["runs"]
    assert run["filters"] == compute.OPTIONS[0].default
    assert "'RackFilter' is not a known filter" in run["caveats"][0]


@pytest.mark.parametrize("service", ["cinder", "nova"])
def test_stocks_plugins_are_listed_and_its_options_get_no_warning(request, tmp_path, service):
    python = request.getfixturevalue(f"{service}_env") / "bin/python"
    argv = [python, "-I", "-W", "ignore", Path(__file__).with_name("stock_options.py"), service]
    stock = json.loads(subprocess.check_output(argv, text=True).splitlines()[-1])
    if service == "cinder":
        ours, text = (rollback.CINDER_FILTERS, rollback.CINDER_WEIGHERS), CINDER
    else:
        ours, text = (rollback.NOVA_FILTERS, compute.ALL_WEIGHERS), NOVA
    assert list(map(sorted, ours)) == [stock["filters"], stock["weighers"]]
    (path := tmp_path / "some.conf").write_text(text)
    inspector = detection.open_inspector([f"--config-file={path}"], service, online=False)
    assert inspector.policies
    assert inspector.transport
    lines = [conf_lines.Line(path, section, name, "1") for section, name in stock["options"]]
    assert len(lines) > 500
    wrong = [
        problem
        for problem in inspector.option_checker().problems(lines)
        if "is not enabled" not in problem.detail
    ]
    assert wrong == []

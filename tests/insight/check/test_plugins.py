"""`check` runs each enabled plugin, and reports its errors."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from schedsvc import testing
from schedsvc.engine.policy import Policy
from schedsvc.insight.check import plugins
from schedsvc.plugin import Filter, Weigher

SOURCE = """
from schedsvc.plugin import Filter

class TypoFilter(Filter):
    def check(self, pool, request):
        return pool.free_gb > request.size
"""


class NeedsRack(Filter):
    def check(self, pool, request):
        return pool.capabilities["rack"] == "r1"


class Inconsistent(Filter):
    def check(self, pool, request):
        return None

    def screen(self, pools, request):
        return np.ones(len(pools), dtype=bool)


class ReturnsText(Weigher):
    def weigh(self, pool, request):
        return "high"


WITH, WITHOUT = testing.pool("a@b#with", rack="r1"), testing.pool("a@b#without")


@pytest.mark.parametrize(
    ("kind", "pools", "verdict", "expected"),
    [
        (NeedsRack, None, "warn", "fails on a made-up pool: KeyError: 'rack'"),
        (NeedsRack, [WITH], "ok", "ran without error"),
        (NeedsRack, [WITH, WITHOUT], "warn", "1 of the 2 pools tried, such as a@b#without"),
        (NeedsRack, [WITHOUT], "fail", "KeyError"),
        (Inconsistent, None, "fail", "screen() and check() reject different hosts"),
        (ReturnsText, None, "fail", "weigh() returned 'high', not a number"),
    ],
)
def test_an_error_is_a_failure_only_if_it_would_occur_on_every_host(kind, pools, verdict, expected):
    enabled = [("Mine", testing.configured(kind))]
    policy = Policy(enabled, []) if issubclass(kind, Filter) else Policy([], enabled)
    (finding,) = plugins.run("volume", policy, pools)
    assert finding.verdict == verdict
    assert expected in finding.detail


def test_check_runs_an_installed_plugin(tmp_path):
    (tmp_path / "typo.py").write_text(SOURCE)
    (info := tmp_path / "typo-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: typo\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[schedsvc.volume.filters]\nTypoFilter = typo:TypoFilter\n")
    conf = tmp_path / "cinder.conf"
    conf.write_text("[database]\nconnection = sqlite://\n[schedsvc]\nvolume_filters = TypoFilter\n")
    argv = [Path(sys.executable).with_name("schedsvc"), "check", "--offline", "--config-file", conf]
    checked = subprocess.run(argv, env={**os.environ, "PYTHONPATH": tmp_path}, capture_output=True, text=True)
    assert checked.returncode == 1
    assert "'Pool' object has no attribute 'free_gb'" in " ".join(checked.stdout.split())

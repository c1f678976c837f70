"""Plugins run in `check`, and in a plugin writer's own tests."""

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


class Racked(Filter):
    def check(self, pool, request):
        return pool.capabilities["rack"] == "r1"


class TwoMinded(Filter):
    def check(self, pool, request):
        return None

    def screen(self, pools, request):
        return np.ones(len(pools), dtype=bool)


class Wordy(Weigher):
    def weigh(self, pool, request):
        return "high"


WITH, WITHOUT = testing.pool("a@b#with", rack="r1"), testing.pool("a@b#without")


@pytest.mark.parametrize(
    ("kind", "pools", "verdict", "words"),
    [
        (Racked, None, "warn", "fails on a made-up pool: KeyError: 'rack'"),
        (Racked, [WITH], "ok", "ran without error"),
        (Racked, [WITH, WITHOUT], "warn", "1 of the 2 pools tried, such as a@b#without"),
        (Racked, [WITHOUT], "fail", "KeyError"),
        (TwoMinded, None, "fail", "screen() and check() reject different hosts"),
        (Wordy, None, "fail", "weigh() returned 'high', not a number"),
    ],
)
def test_a_fault_is_a_failure_only_where_every_host_would_meet_it(kind, pools, verdict, words):
    listed = [("Mine", testing.configured(kind))]
    policy = Policy(listed, []) if issubclass(kind, Filter) else Policy([], listed)
    (finding,) = plugins.run("volume", policy, pools)
    assert finding.verdict == verdict
    assert words in finding.detail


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

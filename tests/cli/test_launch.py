"""What `schedsvc-launch` starts. The real schedulers run under it in tests/deployment/recipes."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.basics import write_ini

LAUNCH = Path(sys.executable).with_name("schedsvc-launch")


@pytest.fixture
def launch(tmp_path):
    """Every command beside the launcher only prints its name and arguments."""
    shutil.copy(LAUNCH, tmp_path)
    for name in ("nova-scheduler", "cinder-scheduler", "schedsvc", "schedsvc-nova", "schedsvc-cinder"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" $NOTIFY_SOCKET\n')
        (tmp_path / name).chmod(0o755)

    def run(stock, *arguments, **variables):
        argv = [tmp_path / LAUNCH.name, tmp_path / stock, *arguments]
        env = {"HOME": str(tmp_path), **variables}
        done = subprocess.run(argv, capture_output=True, text=True, env=env, cwd=tmp_path)
        return done.returncode, sorted(done.stdout.replace(f"{tmp_path}/", "").splitlines()), done.stderr

    return run


@pytest.mark.parametrize(
    ("options", "started"),
    [
        ({}, ["nova-scheduler --debug --config-file a.conf notify"]),
        ({"launch": "schedsvc"}, ["schedsvc-nova --debug --config-file a.conf notify"]),
        (
            {"launch": "shadow", "launch_console_port": 9475},
            [
                "nova-scheduler --debug --config-file a.conf notify",
                "schedsvc console --service nova --port 9475 --config-file=a.conf",
                "schedsvc-nova --shadow --config-file=a.conf",
            ],
        ),
    ],
)
def test_the_option_chooses_and_only_the_scheduler_talks_to_systemd(launch, tmp_path, options, started):
    write_ini(tmp_path / "a.conf", {"schedsvc": options})
    assert launch("nova-scheduler", "--debug", "--config-file", "a.conf", NOTIFY_SOCKET="notify") == (
        0,
        started,
        "",
    )


def test_it_reads_the_files_that_stock_would_and_the_environment(launch, tmp_path):
    write_ini(tmp_path / ".cinder/cinder-scheduler.conf", {"schedsvc": {"launch": "schedsvc"}})
    write_ini(tmp_path / "more/1.conf", {"schedsvc": {"launch": "stock"}})
    assert launch("cinder-scheduler")[1] == ["schedsvc-cinder"]
    assert launch("cinder-scheduler", "--config-dir=more")[1] == ["cinder-scheduler --config-dir=more"]
    assert launch("cinder-scheduler", OS_SCHEDSVC__LAUNCH="stock")[1] == ["cinder-scheduler"]


def test_stock_starts_even_if_the_shadow_cannot(launch, tmp_path):
    (tmp_path / "schedsvc-nova").unlink()
    status, started, said = launch("nova-scheduler", OS_SCHEDSVC__LAUNCH="shadow")
    assert (status, started, "starting without" in said) == (0, ["nova-scheduler"], True)


def test_a_mistake_starts_nothing_and_is_named(launch):
    status, started, said = launch("nova-scheduler", OS_SCHEDSVC__LAUNCH="shadw")
    assert (status, started) == (1, [])
    assert "[schedsvc] launch" in said
    assert "the nearest valid name is shadow" in said
    assert "full path of nova-scheduler or cinder-scheduler" in launch("schedsvc")[2]

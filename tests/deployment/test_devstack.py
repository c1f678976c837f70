"""The DevStack plugin, with DevStack's own functions stood in for."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.basics import program

ROOT = Path(__file__).parents[2]
STACK = [
    "override_defaults",
    "source",
    *(f"stack {each}" for each in ("pre-install", "install", "post-config")),
]
LATER = ["stack extra", "stack test-config"]
DEVSTACK = """
set -o errexit -o nounset
DEST=$PWD SYSTEMD_DIR=$PWD/units SYSTEMCTL="note systemctl" CINDER_CONF=$PWD/c.conf NOVA_CONF=$PWD/n.conf
note() { echo "$*"; }
sudo() { "$@"; }
die() { echo "$2"; exit 1; }
define_plugin() { :; }
echo_summary() { :; }
pip_install() { note pip_install "$@"; }
get_python_exec_prefix() { echo "$PWD/bin"; }
is_service_enabled() { [[ ,$ENABLED_SERVICES, == *,$1,* ]]; }
"""


@pytest.fixture
def devstack(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/schedsvc").write_text('#!/bin/sh\necho schedsvc "$@"\n')
    (tmp_path / "bin/schedsvc").chmod(0o755)

    def run(phases, enabled="c-sch,n-sch", replaces=None):
        lines = [f"ENABLED_SERVICES={enabled}", "" if replaces is None else f"SCHEDSVC_REPLACES='{replaces}'"]
        lines += [
            f"source {ROOT}/devstack/settings",
            *(f"source {ROOT}/devstack/plugin.sh {p}" for p in phases),
        ]
        script = DEVSTACK + "\n".join(lines)
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, (done.stdout + done.stderr).replace(f"{tmp_path}/", "").splitlines()

    return run


def commands(folder):
    """By unit, what each drop-in runs."""
    return {
        file.parent.name: shlex.split(file.read_text().rpartition("ExecStart=")[2].replace(f"{folder}/", ""))
        for file in folder.glob("units/*/*.conf")
    }


def test_shellcheck_finds_nothing():
    scripts = [
        ROOT / name
        for name in ("devstack/plugin.sh", "devstack/settings", ".ci/run", "etc/container/install.sh")
    ]
    done = subprocess.run([program("shellcheck", "shellcheck"), *scripts], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("ending", ["unstack", "clean"])
def test_both_schedulers_are_swapped_checked_and_given_back(devstack, tmp_path, ending):
    assert devstack([*STACK, *LATER]) == (
        0,
        [
            "pip_install schedsvc",
            "systemctl daemon-reload",
            "schedsvc check --service cinder --config-file c.conf",
            "schedsvc check --service nova --config-file n.conf",
        ],
    )
    assert commands(tmp_path) == {
        "devstack@c-sch.service.d": ["bin/schedsvc-cinder", "--config-file", "c.conf"],
        "devstack@n-sch.service.d": ["bin/schedsvc-nova", "--config-file", "n.conf"],
    }
    assert all(
        Path(sys.executable).parent.parent.joinpath(c[0]).exists() for c in commands(tmp_path).values()
    )
    assert (devstack([ending]), commands(tmp_path)) == ((0, ["systemctl daemon-reload"]), {})


@pytest.mark.parametrize(
    ("choice", "unit"), [({"replaces": "nova"}, "n-sch"), ({"enabled": "c-sch,n-api"}, "c-sch")]
)
def test_stacking_again_with_one_leaves_the_other_to_stock(devstack, tmp_path, choice, unit):
    assert [devstack(STACK)[0], devstack([*STACK, *LATER], **choice)[0]] == [0, 0]
    assert list(commands(tmp_path)) == [f"devstack@{unit}.service.d"]


def test_a_misspelt_project_stops_it_before_anything_is_installed(devstack):
    assert devstack(STACK, replaces="cindr") == (
        1,
        ["SCHEDSVC_REPLACES may hold cinder and nova, not 'cindr'"],
    )

"""Our two Containerfiles."""

import filecmp

import pytest

from tests.deployment.recipes.containers import VENV, Container, first_process, run
from tests.deployment.recipes.trial import Trial, follow
from tests.lab.basics import write_ini

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(1800)]

SITE_FILTER = """
from nova.scheduler import filters

class OnlyTheLast(filters.BaseHostFilter):
    def host_passes(self, host_state, spec_obj):
        return host_state.host == "sim3"
"""


def differences(comparison):
    own = [*comparison.left_only, *comparison.right_only, *comparison.diff_files]
    return own + [name for each in comparison.subdirs.values() for name in differences(each)]


def test_the_sites_image_keeps_its_packages_user_and_health_check(images, container_of):
    ours, site = container_of("cinder"), Container(images, "site-cinder")
    for key in ("User", "Entrypoint", "Cmd", "Healthcheck"):
        assert ours.config[key] == site.config[key]
        assert ours.config[key]
    assert differences(filecmp.dircmp(ours.root / VENV, site.root / VENV, ignore=["__pycache__"])) == []
    asked = ["sh", "-c", "command -v cinder-scheduler && command -v python && cinder-scheduler --version"]
    assert run(*ours.argv(asked)).split() == [
        "/opt/schedsvc/commands/cinder-scheduler",
        f"/{VENV}/bin/python",
        "29.0.0",
    ]


def follow_in(container, trial, lab):
    def start_with(launch, port):
        own = {"launch": launch, "launch_console_port": port, "shadow_file": "/tmp/shadow.jsonl"}
        container.write(f"/etc/{trial.service}/{trial.service}.conf", trial.conf({"schedsvc": own}))
        return lab.spawn(
            "container", container.argv([f"{trial.service}-scheduler"], ["/tmp"], read_only=True)
        )

    shadow_file = container.root / "tmp/shadow.jsonl"
    follow(trial, start_with, first_process, lambda _: None, lambda process: process.log(), shadow_file, 60)


def test_a_filter_in_the_sites_image_runs_at_every_step(request, lab, sim, container_of):
    container = container_of("nova")
    (packages,) = (container.root / VENV).glob("lib/*/site-packages")
    (packages / "site_filters.py").write_text(SITE_FILTER)
    options = {"available_filters": "site_filters.OnlyTheLast", "enabled_filters": "OnlyTheLast"}
    follow_in(container, Trial(request, "nova", {"filter_scheduler": options}), lab)
    assert list(sim.claimed().values()) == [["sim3"]] * 3


def test_a_separate_environment_serves_too(request, lab, images, build, container_of):
    container_of("cinder")
    container = Container(
        images, build("separate", "Containerfile", "site-cinder", SEPARATE_PYTHON="/usr/bin/python3")
    )
    assert list(container.root.glob("opt/schedsvc/lib/*/site-packages/oslo_messaging"))
    follow_in(container, Trial(request, "cinder", {}), lab)


def test_the_standalone_image_serves_as_its_own_user(lab, images, build, rabbitmq):
    container = Container(images, build("standalone", "standalone.Containerfile", "debian"))
    where = {
        "DEFAULT": {"transport_url": rabbitmq.create()},
        "database": {"connection": "sqlite:////var/lib/schedsvc/schedsvc.db"},
    }
    container.write("/etc/schedsvc/schedsvc.conf", write_ini(lab.folder / "own.conf", where).read_text())
    process = lab.spawn(
        "container", container.argv([*container.config["Entrypoint"], *container.config["Cmd"]])
    )
    process.wait_for_log("Ready")
    assert (container.root / "var/lib/schedsvc/schedsvc.db").stat().st_uid == 990
    assert container.execute(process, "schedsvc", "check").returncode == 0

"""The variables for OpenStack-Ansible, with the roles' templates for the unit and the configuration."""

import configparser
import shlex
from pathlib import Path

import pytest

from tests.deployment.recipes.ansible import render, template
from tests.deployment.recipes.containers import run
from tests.deployment.recipes.trial import Trial, follow, sections
from tests.lab.basics import program
from tests.lab.environments import create, install

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(1800)]

ROOT = Path(__file__).parents[3]
RECIPE = ROOT / "etc/openstack-ansible/user_schedsvc.yml"
SECRETS = (
    "service_password",
    "container_mysql_password",
    "api_container_mysql_password",
    "oslomsg_rpc_password",
)


def rendered(checkout, service, venv, tmp):
    role, units = checkout(f"openstack-ansible-os_{service}"), checkout("ansible-role-systemd_service")
    texts = {
        "conf": template(role / f"templates/{service}.conf.j2"),
        "unit": template(units / "templates/systemd-service.j2"),
        "overrides": "{{ item.init_config_overrides }}",
        "packages": f"{{{{ {service}_user_pip_packages }}}}",
    }
    variables = {f"{name}_{secret}": "secret" for name in ("nova", "cinder") for secret in SECRETS}
    variables |= {
        f"{service}_bin": str(venv / "bin"),
        "item": f"{{{{ {service}_services['{service}-scheduler'] }}}}",
    }
    defaults = [role / "defaults/main.yml", role / "vars/main.yml", role / "vars/source_install.yml"]
    defaults += [units / "defaults/main.yml", Path(__file__).with_name("openstack_ansible_site.yml")]
    groups = f"[{service}_scheduler]\nlocalhost\n[nova_compute]\n"
    return render(tmp, texts, defaults, [RECIPE], variables, inventory=groups)


@pytest.mark.parametrize("service", ["nova", "cinder"])
def test_the_variables(request, lab, tmp_path, checkout, service):
    found = rendered(checkout, service, venv := tmp_path / "venv", tmp_path)
    name, _, url = found["packages"][0].partition(" @ ")
    assert url.startswith("git+https://")
    create(venv)
    install(venv, "-r", ROOT / f"tests/lab/{service}-requirements.txt", f"{name} @ {ROOT.as_uri()}")
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.optionxform = str
    unit.read_string(found["unit"])
    unit.read_dict(found["overrides"])
    with (path := tmp_path / f"{service}-scheduler.service").open("w") as file:
        unit.write(file, space_around_delimiters=False)
    run(program("systemd-analyze", "systemd"), "verify", path)
    variables = dict(each.split("=") for each in shlex.split(unit["Service"]["Environment"]))
    assert variables["OS_SCHEDSVC__LAUNCH"] == "shadow"
    trial = Trial(request, service, sections(found["conf"], tmp_path))
    # The command names no file. In place of /etc, the scheduler finds this one in its user's home.
    (conf := tmp_path / f".{service}/{service}.conf").parent.mkdir()
    own = {
        "DEFAULT": {"state_path": tmp_path, "log_dir": tmp_path},
        "oslo_concurrency": {"lock_path": tmp_path},
    }
    conf.write_text(trial.conf(own))

    def start_with(launch, port):
        steps = {"OS_SCHEDSVC__LAUNCH": launch, "OS_SCHEDSVC__LAUNCH_CONSOLE_PORT": port}
        assert steps.keys() == variables.keys()
        return lab.spawn("unit", shlex.split(unit["Service"]["ExecStart"]), {"HOME": tmp_path, **steps})

    def log(_):
        return "".join(path.read_text() for path in tmp_path.glob("*.log"))

    shadow_file, grace = tmp_path / "schedsvc-shadow.jsonl", int(unit["Service"]["TimeoutSec"])
    follow(trial, start_with, lambda process: process.pid, lambda _: None, log, shadow_file, grace)

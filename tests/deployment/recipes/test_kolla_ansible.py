"""The recipe for kolla-ansible, with that tool's templates, command, user, health check and stop signal."""

import json
import shlex
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.deployment.recipes.ansible import render, template
from tests.deployment.recipes.containers import first_process
from tests.deployment.recipes.trial import Trial, follow, merged, sections

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(1800)]

RECIPE = Path(__file__).parents[3] / "etc/kolla-ansible"


def rendered(tool, service, tmp):
    role, name = tool / "ansible/roles" / service, f"{service}-scheduler"
    texts = {
        "conf": template(role / f"templates/{service}.conf.j2"),
        "config.json": template(role / f"templates/{name}.json.j2"),
        "image": f"{{{{ {service}_scheduler_image_full }}}}",
        "healthcheck": f"{{{{ {service}_scheduler_healthcheck_test[1] }}}}",
        "grace": "{{ docker_graceful_timeout }}",
    }
    variables = dict.fromkeys(yaml.safe_load((tool / "etc/kolla/passwords.yml").read_text()), "secret")
    variables |= {"service_name": name, "kolla_internal_vip_address": "127.0.0.2", "enable_cinder": True}
    variables |= {"network_interface": "lo", "openstack_tag": "TAG"}
    defaults = [role / "defaults/main.yml", *sorted((tool / "ansible/group_vars/all").glob("*.yml"))]
    plugins = {"PYTHONPATH": str(tool), "ANSIBLE_FILTER_PLUGINS": str(tool / "ansible/filter_plugins")}
    inventory = (tool / "ansible/inventory/all-in-one").read_text()
    # The role merges the recipe's file of options over its own.
    assert (
        f"{{{{ node_custom_config }}}}/{service}/{{{{ item.key }}}}.conf"
        in (role / "tasks/config.yml").read_text()
    )
    (tmp / "group_vars").symlink_to(tool / "ansible/group_vars")
    return render(
        tmp, texts, defaults, [RECIPE / "schedsvc.yml"], variables, plugins | {"PBR_VERSION": "1"}, inventory
    )


@pytest.mark.parametrize("service", ["nova", "cinder"])
def test_the_recipe(request, lab, tmp_path, checkout, container_of, service):
    found = rendered(checkout("kolla-ansible"), service, tmp_path)
    assert found["image"] == f"registry.example.org/kolla/{service}-scheduler-schedsvc:TAG"
    recipe = (RECIPE / f"config/{service}/{service}-scheduler.conf").read_text()
    options = merged(sections(found["conf"], tmp_path), sections(recipe, tmp_path))
    trial, container, start = (
        Trial(request, service, options),
        container_of(service),
        json.loads(found["config.json"]),
    )
    (script,) = checkout("kolla").rglob("healthcheck_port")
    container.write("/usr/local/bin/healthcheck_port", script.read_text(), 0o755)
    logs = f"/var/log/kolla/{service}"

    def start_with(launch, port):
        own = {"schedsvc": {"launch": launch, "launch_console_port": port}}
        container.write(start["config_files"][0]["dest"], trial.conf(own))
        command = [*container.config["Entrypoint"], *shlex.split(start["command"])]
        return lab.spawn("container", container.argv(command, ["/tmp", logs, f"/var/lib/{service}"]))

    def probe(process):
        check = f"{found['healthcheck'].rpartition(' ')[0]} {urlsplit(trial.url).port}"
        assert container.execute(process, "sh", "-c", check).returncode == 0
        assert container.execute(process, "sh", "-c", f"{check.rpartition(' ')[0]} 0").returncode == 1

    def log(_):
        return "".join(path.read_text() for path in (container.root / logs[1:]).glob("*.log"))

    shadow_file = container.root / options["schedsvc"]["shadow_file"][0][1:]
    follow(trial, start_with, first_process, probe, log, shadow_file, int(found["grace"]))
    assert "successfully scheduled" in (container.root / logs[1:] / f"{service}-scheduler.log").read_text()

"""The overlays for OpenStack-Helm, with the rendered pod's command, files, user, probes and grace period."""

import base64
import shutil
from pathlib import Path

import pytest
import yaml

from tests.deployment.recipes.containers import first_process, run
from tests.deployment.recipes.trial import Trial, follow, sections
from tests.lab.environments import conda_forge

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(1800)]

RECIPE = Path(__file__).parents[3] / "etc/openstack-helm"


def rendered(tool, service, tmp):
    """The chart's objects, by kind and name."""
    shutil.copytree(tool / service, chart := tmp / service)
    shutil.copytree(tool / "helm-toolkit", chart / "charts/helm-toolkit")
    helm = conda_forge("kubernetes-helm", "4.2", "helm") / "bin/helm"
    text = run(
        helm, "template", service, chart, "--namespace=openstack", "--values", RECIPE / f"{service}.yaml"
    )
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def mounted_files(objects, pod, container):
    """The text of each single file that is mounted from a secret or a config map, by path."""
    volumes, files = {each["name"]: each for each in pod["volumes"]}, {}
    for mount in (each for each in container["volumeMounts"] if "subPath" in each):
        if secret := volumes[mount["name"]].get("secret"):
            encoded = objects["Secret", secret["secretName"]]["data"][mount["subPath"]]
            files[mount["mountPath"]] = base64.b64decode(encoded or "").decode()
        else:
            data = objects["ConfigMap", volumes[mount["name"]]["configMap"]["name"]]["data"]
            files[mount["mountPath"]] = data[mount["subPath"]]
    return files


@pytest.mark.parametrize("service", ["nova", "cinder"])
def test_the_overlay(request, lab, tmp_path, checkout, container_of, service):
    objects = rendered(checkout("openstack-helm"), service, tmp_path)
    pod = objects["Deployment", f"{service}-scheduler"]["spec"]["template"]["spec"]
    (spec,), conf = pod["containers"], f"/etc/{service}/{service}.conf"
    assert spec["image"] == f"registry.example.org/{service}-schedsvc:2026.1"
    assert spec["securityContext"]["readOnlyRootFilesystem"]
    files, user = mounted_files(objects, pod, spec), "{0}:{0}".format(pod["securityContext"]["runAsUser"])
    options = sections(files.pop(conf), tmp_path)
    assert options["schedsvc"]["launch"] == ["shadow"]
    trial, container = Trial(request, service, options), container_of(service)
    for path, text in files.items():
        container.write(path, text)
    (container.root / f"{conf[1:]}.d").mkdir(parents=True, exist_ok=True)
    empty = {each["name"] for each in pod["volumes"] if "emptyDir" in each}
    writable = [m["mountPath"] for m in spec["volumeMounts"] if m["name"] in empty and not m.get("readOnly")]

    def start_with(launch, port):
        container.write(conf, trial.conf({"schedsvc": {"launch": launch, "launch_console_port": port}}))
        return lab.spawn("container", container.argv(spec["command"], writable, read_only=True, user=user))

    def probe(process):
        probes = [
            spec[kind]["exec"]["command"] for kind in ("livenessProbe", "readinessProbe") if kind in spec
        ]
        assert len(probes) == (2 if service == "nova" else 0)
        for command in probes:
            variables = [f"{each['name']}={each['value']}" for each in spec["env"]]
            done = container.execute(process, "env", *variables, *command, user=user)
            # The probe also exits with 0 after most errors, and then says so.
            assert (done.returncode, "Health probe" in done.stderr, "socket not" in done.stderr) == (
                0,
                False,
                False,
            ), done.stderr

    shadow_file = container.root / options["schedsvc"]["shadow_file"][0][1:]
    grace = pod.get("terminationGracePeriodSeconds", 30)
    follow(trial, start_with, first_process, probe, lambda process: process.log(), shadow_file, grace)

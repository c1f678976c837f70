"""Installed outside the checkout, as users would."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.basics import HOST, free_port, program, write_ini
from tests.lab.environments import create, install
from tests.lab.nova.services import DIRECT
from tests.nova.queries import record
from tests.replay.clouds import as_csv
from tests.replay.test_tune import SERVERS

pytestmark = [pytest.mark.deployment, pytest.mark.timeout(1200)]

ROOT = Path(__file__).parents[2]
QUORUM = {"oslo_messaging_rabbit": {"rabbit_quorum_queue": True}}


def run(*argv, cwd="/"):
    done = subprocess.run(argv, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A repository with the working tree's files, and a wheel built from it."""
    folder, uv = tmp_path_factory.mktemp("sources"), program("uv", "none: pip install uv")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "repository" / name)
    author = ["-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", *step, cwd=folder / "repository")
    run(uv, "build", "--python", sys.executable, "--out-dir", folder, folder / "repository")
    urls = {"wheel": next(folder.glob("*.whl")).as_uri(), "git": f"git+file://{folder}/repository"}
    return {**urls, "repository": folder / "repository"}


def check_cinder(folder, rig, *layers):
    rig.start(*layers, command=folder / "bin/schedsvc-cinder")
    rig.await_casts(rig.create(3))


def check_nova(folder, sim):
    sim.reset(2)
    sim.start_scheduler(argv=[folder / "bin/schedsvc-nova"])
    chosen = sim.conductor.select()
    assert sim.claimed() == {chosen.server: [chosen.host]}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_the_demo_and_both_daemons_run(lab, sources, cinder_rig, sim, python, source):
    folder = lab.scratch() / "env"
    create(folder, python)
    install(folder, sources[source])
    assert list(folder.glob(f"lib/python{python}/site-packages/schedsvc/py.typed"))
    assert "NoValidHost" in run(folder / "bin/schedsvc", "demo")
    check_cinder(folder, cinder_rig)
    check_nova(folder, sim)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_every_command_runs_outside_the_checkout(lab, sources, rabbitmq, sim, source):
    create(folder := (work := lab.scratch()) / "env")
    install(folder, sources[source])
    command, live = folder / "bin/schedsvc", ["--config-file", sim.lab.folder / "scheduler.conf"]
    refusal = subprocess.run([command, "console", "--demo"], capture_output=True, text=True)
    assert (refusal.returncode, "pip install '.[console]'" in refusal.stderr) == (2, True)
    names = re.findall(r"^    (\w+)  ", run(command, "--help"), re.MULTILINE)
    assert all("usage:" in run(command, name, "--help") for name in names)
    assert "[schedsvc] launch" in " ".join(run(folder / "bin/schedsvc-launch", "--help").split())
    check_nova(folder, sim)
    record(sim, server := next(iter(sim.claimed())))
    (work / "history.csv").write_text(as_csv(SERVERS))
    shutil.copy(ROOT / "tests/surface/data/shadow.jsonl", work)
    size = ["--vcpus", "1", "--ram", "512"]
    # Each use, and its exit status. The last has no credentials for a cloud.
    uses = [
        *(([name, *live], 0) for name in ("check", "fleet", "claims", "capacity")),
        (["db", "status", *live], 0),
        (["explain", server, *live], 0),
        (["try", *size, *live], 0),
        (["history", *live, "-o", "past.csv"], 0),
        (["snapshot", *size, *live, "-o", "case.json"], 0),
        (["decide", "case.json"], 0),
        (["simulate", "case.json", "history.csv", "--html", "report.html"], 0),
        (["tune", "case.json", "history.csv"], 0),
        (["shadow", "shadow.jsonl"], 1),
        (["plan", "drain", "sim1", *live, "-o", "plan.json"], 0),
        (["apply", "plan.json", "--os-cloud", "absent"], 2),
    ]
    for use, status in uses:
        done = subprocess.run([command, *use], capture_output=True, text=True, cwd=work)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), (use, done.stderr)
    own = {
        "DEFAULT": {"transport_url": rabbitmq.create()},
        "database": {"connection": f"sqlite:///{work}/own.db"},
    }
    standalone = ["--config-file", write_ini(work / "own.conf", own)]
    lab.spawn("standalone", [command, "serve", *standalone]).wait_for_log("Ready")
    run(command, "refresh", "--wait", "0", *standalone)
    assert set(names) == {use[0] for use, _ in uses} | {"serve", "refresh", "console", "demo"}
    install(folder, f"schedsvc[console,mariadb,mysql,postgresql,sqlite] @ {sources[source]}")
    console = lab.spawn("console", [command, "console", "--demo", "--port", port := free_port()])
    console.wait_for_log("The console is at")
    assert all(DIRECT.open(f"http://{HOST}:{port}/{path}").read() for path in ("", "static/console.css"))


@pytest.mark.parametrize("release", ["", "2025.1"], ids=["newest", "2025.1"])
@pytest.mark.parametrize("service", ["cinder", "nova"])
def test_it_joins_a_services_environment_and_changes_no_version(
    lab, sources, cinder_rig, sim, service, release
):
    def installed():
        return {path.name for path in folder.glob("lib/*/site-packages/*.dist-info")}

    folder = lab.scratch() / "env"
    create(folder)
    install(folder, "pip", "-r", ROOT / "tests/lab" / release / f"{service}-requirements.txt")
    before, pip, constraints = installed(), folder / "bin/pip", folder / "constraints.txt"
    constraints.write_text(run(pip, "list", "--format=freeze", "--exclude", "schedsvc"))
    run(pip, "install", "--constraint", constraints, sources["wheel"])
    assert before < installed()
    assert "PLAN" in run(folder / "bin/schedsvc", "apply", "--help").upper()
    if service == "cinder":
        check_cinder(folder, cinder_rig, QUORUM)
    else:
        check_nova(folder, sim)

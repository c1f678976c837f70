"""The demo, the client, the sample file and an outside package, as a user meets them."""

import re
import shutil
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest
from oslo_config import cfg

from schedsvc.client import Client, InvalidRequest, NoValidHost, Reporter
from schedsvc.service.runner import Runner
from schedsvc.standalone import settings
from schedsvc.standalone.frontend import StandaloneFrontend
from schedsvc.standalone.process import serve_process
from tests.lab.basics import wait_for, write_ini
from tests.standalone.bench import SMALL, node, pool
from tests.standalone.daemons import SCHEDSVC, serve

ROOT = Path(__file__).parents[2]
OUTSIDE = Path(__file__).with_name("outside")
MANUAL = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))


def demo(*args):
    done = subprocess.run([SCHEDSVC, "demo", *args], capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def check_demo(output):
    assert output.partition("Why was it")[0].count(" -> ") == 7
    assert "Wave 1 empties east4" in output
    assert "NoValidHost: full for now (not enough space)" in output
    before, after = re.split(r"When: .*\nRequest: .*\n", output.strip())
    assert before in MANUAL
    assert after in MANUAL


def test_the_demo_in_process():
    check_demo(demo())


@pytest.mark.xdist_group("standalone")
def test_the_demo_on_rabbitmq(rabbitmq):
    check_demo(demo("--transport-url", rabbitmq.create("demo")))


def test_the_sample_file_is_valid():
    conf = serve_process(["--config-file", str(ROOT / "etc/standalone.conf")]).read_options(cfg.ConfigOpts())
    chosen = settings.read(conf)
    assert (chosen.warnings, chosen.volume_types["fast"]) == ([], {"tier": "ssd"})


def test_serve_refuses_a_bad_file_in_one_line(lab):
    process = serve(lab, "bad", "fake:/", "sqlite://", {"DEFAULT": {"scheduler_driver": "Simpel"}})
    assert process.wait() == 1
    [line] = process.log().splitlines()
    assert line.startswith("schedsvc serve: [DEFAULT] scheduler_driver: 'Simpel' is not a known driver")


@pytest.fixture
def client(tmp_path):
    topic = uuid.uuid4().hex
    layer = {
        "DEFAULT": {"transport_url": "fake:/", "scheduler_topic": topic},
        "database": {"connection": f"sqlite:///{tmp_path}/schedsvc.db"},
        "schedsvc": {"startup_grace": 0},
    }
    process = serve_process(["--config-file", str(write_ini(tmp_path / "schedsvc.conf", layer))])
    scheduler = Runner(process, StandaloneFrontend(process.read_options(cfg.ConfigOpts())))
    thread = threading.Thread(target=scheduler.run, daemon=True)
    thread.start()
    wait_for("the server", lambda: scheduler.listening)
    with Client("fake:/", topic=topic) as made:
        yield made
    process.stopping.set()
    thread.join()


def test_the_client_raises_its_own_errors(client):
    with pytest.raises(NoValidHost, match="no host to consider"):
        client.select_destinations("compute", {"flavor": SMALL})
    with pytest.raises(InvalidRequest, match=r"request\.size"):
        client.select_destinations("volume", {"size": "big"})
    with pytest.raises(InvalidRequest, match="vcpus"):
        client.update_service_capabilities("compute", "c1", {}, wait=True)
    with pytest.raises(TimeoutError, match="undecided"):
        client.wait("never-asked", timeout=0)


def test_a_backend_with_its_own_consumer_finishes_and_hands_back_through_the_client(client):
    for host, count in (("n1", 0), ("n2", 1)):
        client.update_service_capabilities("network", host, {"networks": count}, wait=True)
    network = client.set_network_host({})
    assert client.wait(network).host == "n1"
    client.hand_back(network, "n1", 1)
    client.finish_request(network, "n2")
    outcome = client.wait(network, done=True)
    assert (outcome.state, outcome.host, outcome.attempts) == ("done", "n2", 2)


def test_a_reporter_answers_the_schedulers_request_for_a_report(client):
    reports, made = [], []

    def capabilities():
        reports.append(pool(100, 100 - sum(job.size for job in made)))
        return reports[-1]

    with Reporter(client, "volume", "asked", capabilities, made.append, interval=3600):
        wait_for("a report", lambda: client.select_destinations("volume", {"size": 1}), ignore=NoValidHost)
        for each in client.create_volumes([{"size": 10}, {"size": 20}]):
            client.wait(each, done=True)
        client._rpc.prepare(topic="volume", fanout=True).cast({}, "publish_service_capabilities")
        wait_for("the answer", lambda: len(reports) == 4)
    assert reports[-1]["free_capacity_gb"] == 70


def test_a_reporter_drops_a_repeated_cast(client):
    made = []
    with Reporter(client, "network", "twice", dict, made.append, interval=3600):
        backend = client._rpc.prepare(topic="network", server="twice")
        for cast_id in ("first", "first", "second"):
            backend.call({}, "set_network_host", id="net", attempt=1, request={}, cast_id=cast_id)
    assert len(made) == 2


@pytest.mark.xdist_group("standalone")
def test_an_outside_package_with_a_filter_a_weigher_and_a_driver(lab, rabbitmq):
    for name in ("pyproject.toml", "acme_scheduling.py"):
        assert (OUTSIDE / name).read_text() in MANUAL
    source, site = shutil.copytree(OUTSIDE, lab.folder / "source"), lab.folder / "site"
    pip = [sys.executable, "-m", "pip"]
    if uv := shutil.which("uv"):
        pip = [uv, "pip"]
    lab.run("install", [*pip, "install", "--target", site, source], {"UV_PYTHON": sys.executable})
    options = {
        "scheduler_driver": "AlphabetScheduler",
        "scheduler_default_filters": "CoolFilter, CapacityFilter, RamFilter",
        "scheduler_default_weighers": "PowerWeigher",
        "max_celsius": 30,
    }
    url, database = rabbitmq.create("standalone"), f"sqlite:///{lab.folder}/schedsvc.db"
    serve(lab, "serve", url, database, {"DEFAULT": options}, env={"PYTHONPATH": site}).wait_for_log("Ready")
    with Client(url) as client:
        for host, celsius, watts in (("hot", 31, 1), ("frugal", 30, 50), ("hungry", 20, 90)):
            client.update_service_capabilities("volume", host, pool(celsius=celsius, watts=watts), wait=True)
        for host, memory_mb in (("a-full", 1), ("b-small", 2048), ("c-large", 99999)):
            client.update_service_capabilities("compute", host, node(memory_mb=memory_mb), wait=True)
        assert client.wait(client.create_volume({"size": 1})).host == "frugal"
        assert client.wait(client.run_instance({"flavor": SMALL})[0]).host == "b-small"

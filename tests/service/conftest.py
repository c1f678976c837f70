"""Each of the three daemons behind one small interface, on a real broker and database."""

import signal

import pytest

from schedsvc.client import Client
from tests.lab.basics import free_port, write_ini
from tests.lab.nova.conductor import NoValidHost
from tests.lab.nova.specs import flavor
from tests.standalone.bench import pool
from tests.standalone.daemons import serve


class Daemon:
    def start(self, *layers):
        self.port = free_port()
        self.process = self._launch({"schedsvc": {"metrics_port": self.port}}, *layers)
        return self.process

    def reload(self, layer):
        """Add to the end of its file, where a value overrides an earlier one."""
        conf = self.process.argv[-1]
        conf.write_text(conf.read_text() + write_ini(conf.with_suffix(".more"), layer).read_text())
        reloads = self.process.log().count("Reloaded the configuration")
        self.process.signal(signal.SIGHUP)
        self.process.wait_for_log("Reloaded the configuration", reloads + 1)


class Cinder(Daemon):
    project = "cinder"

    def __init__(self, request):
        self._rig = request.getfixturevalue("cinder_rig")
        self.other_weighers = {"DEFAULT": {"scheduler_default_weighers": "ChanceWeigher"}}

    def _launch(self, *layers):
        return self._rig.start(*layers)

    def place(self):
        self._rig.await_casts(self._rig.create())

    def refuse(self):
        self._rig.await_status(self._rig.create(size=100_000)[0], "error")


class Nova(Daemon):
    project = "nova"

    def __init__(self, request):
        self._sim = request.getfixturevalue("sim")
        self.other_weighers = {
            "filter_scheduler": {"weight_classes": "nova.scheduler.weights.ram.RAMWeigher"}
        }

    def _launch(self, *layers):
        self._sim.reset(1)
        process = self._sim.start_scheduler(*layers)
        process.wait_for_log("Ready")
        return process

    def place(self):
        assert self._sim.conductor.select().server in self._sim.claimed()

    def refuse(self):
        with pytest.raises(NoValidHost):
            self._sim.conductor.select(flavor=flavor(vcpus=100_000))


class Standalone(Daemon):
    project = "schedsvc"
    env = None

    def __init__(self, request):
        self._lab = request.getfixturevalue("lab")
        self.url = request.getfixturevalue("rabbitmq").create("standalone")
        self.client = Client(self.url)
        request.addfinalizer(self.client.close)
        self.other_weighers = {"schedsvc": {"volume_weighers": "ChanceWeigher"}}

    def _launch(self, *layers):
        database, at_once = f"sqlite:///{self._lab.folder}/own.db", {"schedsvc": {"startup_grace": 0}}
        process = serve(self._lab, "serve", self.url, database, at_once, *layers, env=self.env)
        process.wait_for_log("Ready")
        return process

    def place(self):
        self.client.update_service_capabilities("volume", "node", pool(celsius=0), wait=True)
        assert self.client.wait(self.client.create_volume({"size": 1})).host == "node"

    def refuse(self):
        assert self.client.wait(self.client.create_volume({"size": 100_000})).state == "fault"


@pytest.fixture(params=[Cinder, pytest.param(Nova, marks=pytest.mark.xdist_group("nova_sim")), Standalone])
def daemon(request):
    return request.param(request)


@pytest.fixture
def standalone(request):
    return Standalone(request)


@pytest.fixture
def rig(cinder_rig):
    return cinder_rig

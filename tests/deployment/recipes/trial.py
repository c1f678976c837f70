"""Run a scheduler on the configuration that a deployment tool rendered, with only the addresses changed."""

import signal
import urllib.request
from contextlib import closing
from os import kill

from oslo_config import cfg

from tests.lab.basics import HOST, free_port, wait_for, write_ini
from tests.lab.broker import queue_state
from tests.lab.cinder import messages
from tests.lab.cinder.rig import BACKEND, BACKEND_QUEUE, Rig
from tests.lab.nova.conductor import Conductor
from tests.lab.nova.services import DIRECT

# These name servers that the lab lacks, or files of the tool's. No scheduler needs them to place a request.
ELSEWHERE = ("cache", "coordination", "keystone_authtoken", "service_user", "nova", "oslo_policy", "profiler")


def sections(text, tmp):
    (path := tmp / "parsed.conf").write_text(text)
    cfg.ConfigParser(str(path), found := {}).parse()
    return found


def merged(*layers):
    names = {name for layer in layers for name in layer}
    return {name: {k: v for layer in layers for k, v in layer.get(name, {}).items()} for name in names}


class Trial:
    """`start(conf_text)` returns the process, and `first_pid(process)` the one that gets the stop signal."""

    def __init__(self, request, service, rendered):
        self.service, self.lab, self.console_port = service, request.getfixturevalue("lab"), free_port()
        self.url = request.getfixturevalue("rabbitmq").create()
        own = {name: options for name, options in rendered.items() if name not in ELSEWHERE}
        if service == "nova":
            self._sim = request.getfixturevalue("sim")
            self._sim.reset(3)
            self._sim.add_traits(self._sim.nodes, "COMPUTE_IMAGE_TYPE_RAW")
            given = self._sim.options()
            own |= {name: given[name] for name in ("placement", "neutron")}
            addresses = {name: given[name] for name in ("database", "api_database")}
        else:
            self._rig = Rig(self.lab, request.getfixturevalue("mariadb").create(), self.url)
            addresses = {"database": {"connection": self._rig.database_url}}
        broker = {"transport_url": self.url}
        self._layers = [own, addresses, {"DEFAULT": broker, "oslo_messaging_notifications": broker}]
        self._layers.append({"oslo_messaging_rabbit": {"ssl": False}})

    def conf(self, *layers):
        return write_ini(self.lab.folder / f"{self.service}.conf", *self._layers, *layers).read_text()

    def wait_until_serving(self, process):
        queue = "scheduler" if self.service == "nova" else "cinder-scheduler"
        wait_for("a consumer", lambda: queue_state(self.url, queue)[1], 90, 0.25, alive=[process])

    def place_one(self):
        """Return the id of the new server or volume."""
        if self.service == "cinder":
            self._rig.declare(BACKEND_QUEUE)
            self._rig.report(BACKEND, messages.pool(free=1000))
            self._rig.await_casts(volumes := self._rig.create())
            return volumes[0]["id"]
        options = sections(self.conf(), self.lab.folder)["oslo_messaging_rabbit"]
        own = {"use_queue_manager": False}
        conf = write_ini(
            self.lab.folder / "conductor.conf", *({"oslo_messaging_rabbit": o} for o in (options, own))
        )
        with closing(Conductor(self.url, conf)) as conductor:
            chosen = conductor.select()
        assert self._sim.claimed()[chosen.server] == [chosen.host]
        self._sim.land(chosen)
        return chosen.server

    def check_console(self):
        def page():
            with DIRECT.open(
                urllib.request.Request(f"http://{HOST}:{self.console_port}/"), timeout=60
            ) as reply:
                return reply.read().decode()

        assert self.service.title() in wait_for("the console", page, 60, 0.5, ignore=OSError)

    def stop(self, process, pid, seconds, status=0):
        kill(pid, signal.SIGTERM)
        assert process.wait(seconds) == status
        queue = "scheduler" if self.service == "nova" else "cinder-scheduler"
        wait_for("the consumer to leave", lambda: not queue_state(self.url, queue)[1])

    @property
    def steps(self):
        """The recipe's steps. Stock Cinder cannot run on this lab's few tables; `test_launch` covers it."""
        return ("shadow", "schedsvc", "stock") if self.service == "nova" else ("schedsvc",)


def follow(trial, start, pid_of, probe, log, shadow_file, grace):
    """Take a recipe's steps. `start(launch, console_port)` returns the process, and `log()` all its lines."""
    for launch in trial.steps:
        process = start(launch, trial.console_port if launch == "schedsvc" else 0)
        trial.wait_until_serving(process)
        if launch == "shadow":
            wait_for(
                "the shadow", lambda p=process: "Ready, and keeping comparisons" in log(p), alive=[process]
            )
        placed = trial.place_one()
        probe(process)
        if launch == "shadow":
            wait_for("a comparison", lambda each=placed: each in shadow_file.read_text(), 40, ignore=OSError)
        elif launch == "schedsvc":
            trial.check_console()
        trial.stop(process, pid_of(process), grace)
        ours = [
            line for line in log(process).splitlines() if "successfully scheduled" in line and placed in line
        ]
        assert len(ours) == (launch == "schedsvc"), log(process)[-2000:]

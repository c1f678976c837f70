"""The ways in which deployment tools ask whether a scheduler is alive."""

import socket
import subprocess
import sys
from pathlib import Path

import oslo_messaging
import pytest
from oslo_config import cfg

from tests.lab.basics import program, wait_for, write_ini
from tests.lab.databases import sql

PING = {"DEFAULT": {"rpc_ping_enabled": True, "report_interval": 1}}
BEATS = "SELECT report_count FROM services WHERE `binary` = :name"


@pytest.fixture
def systemd(lab, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(path := str(lab.scratch() / "notify"))
        listener.settimeout(120)
        yield listener, lambda: monkeypatch.setenv("NOTIFY_SOCKET", path)


def check_probes(process, systemd, name, database_url, transport_url, target):
    assert systemd.recv(100) == b"READY=1"
    for pattern in (["-f", name], ["-x", name[:15]]):
        found = subprocess.run(
            [program("pgrep", "procps"), "-s", str(process.pid), *pattern], capture_output=True
        )
        assert int(found.stdout) == process.pid
    wait_for("two heartbeats", lambda: sql(database_url, BEATS, name=name)[0].report_count > 1)
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[], default_config_dirs=[])
    transport = oslo_messaging.get_rpc_transport(conf, transport_url)
    try:
        client = oslo_messaging.get_rpc_client(transport, target, timeout=60)
        assert client.call({}, "oslo_rpc_server_ping") == "pong"
        # OpenStack-Helm calls a method that does not exist, and matches the error's text.
        with pytest.raises(
            oslo_messaging.RemoteError, match=r"Endpoint does not support RPC (method|version)"
        ):
            client.call({}, "pod_health_probe_method_ignore_errors")
    finally:
        transport.cleanup()
    assert (process.stop(), systemd.recv(100)) == (0, b"STOPPING=1")


def test_cinder(cinder_rig, systemd):
    rig, (listener, offer) = cinder_rig, systemd
    offer()
    target = oslo_messaging.Target("openstack", "cinder-scheduler", server="lab")
    check_probes(
        rig.scheduler(PING), listener, "cinder-scheduler", rig.database_url, rig.transport_url, target
    )


def test_nova(sim, systemd):
    listener, offer = systemd
    sim.reset(1)
    offer()
    target = oslo_messaging.Target("nova", "scheduler", server="scheduler")
    check_probes(sim.start_scheduler(PING), listener, "nova-scheduler", sim.db["cell0"], sim.mq, target)


def test_the_standalone_service_tells_systemd_when_it_is_ready(lab, rabbitmq, systemd):
    listener, offer = systemd
    where = {
        "DEFAULT": {"transport_url": rabbitmq.create()},
        "database": {"connection": f"sqlite:///{lab.folder}/own.db"},
    }
    offer()
    conf = write_ini(lab.folder / "own.conf", where)
    process = lab.spawn("serve", [Path(sys.executable).with_name("schedsvc"), "serve", "--config-file", conf])
    assert (listener.recv(100), "Ready" in process.log()) == (b"READY=1", True)

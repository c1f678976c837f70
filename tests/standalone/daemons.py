"""`schedsvc serve` and its backends as processes."""

import json
import sys
from pathlib import Path

from schedsvc.client import TOPIC
from tests.lab.basics import wait_for, write_ini

SCHEDSVC = Path(sys.executable).with_name("schedsvc")


def serve(lab, name, url, database, *layers, env=None, command=(SCHEDSVC,)):
    base = {"DEFAULT": {"host": name, "transport_url": url}, "database": {"connection": database}}
    conf_file = write_ini(lab.folder / f"{name}.conf", base, *layers)
    return lab.spawn(name, [*command, "serve", "--config-file", conf_file], env)


def backends(lab, name, url, *entries, topic=TOPIC, options=None):
    """Each entry is a topic, a host and what it always reports. `options` are for oslo.messaging."""
    conf_file = write_ini(lab.folder / f"{name}.conf", options or {})
    script = Path(__file__).with_name("backends.py")
    return lab.spawn(name, [sys.executable, script, url, topic, json.dumps(entries), conf_file])


def volume_host(host, gigabytes, **more):
    return "volume", host, {"pools": {"p": {"total_capacity_gb": gigabytes}}, **more}


def jobs(*processes):
    """The id, attempt and host of each cast that arrived, and whether it was handed back."""
    lines = [line for process in processes for line in process.log().splitlines()]
    return [tuple(json.loads(line[4:])) for line in lines if line.startswith("JOB ")]


def summary(client):
    return client._call("get_summary")


def wait_for_hosts(client, count, *alive):
    wait_for(f"{count} hosts", lambda: sum(summary(client)["hosts"].values()) == count, alive=alive)

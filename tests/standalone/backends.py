"""A process of simulated backends: python backends.py URL TOPIC JSON CONF. It prints each job."""

import json
import os
import sys
import threading

from oslo_config import cfg

from schedsvc.client import Client, Reporter
from schedsvc.standalone import simulated_backends

KINDS = {kind.topic: kind for kind in simulated_backends.Simulated.__subclasses__()}


def start(client, topic, host, fixed):
    backend = KINDS[topic](host, **fixed)
    backend.broken = fixed.get("broken")

    def handle(job):
        os.write(1, f"JOB {json.dumps([job.id, job.attempt, host, bool(backend.broken)])}\n".encode())
        backend.handle(job)

    Reporter(client, topic, host, backend.capabilities, handle, interval=0.5).start()


if __name__ == "__main__":
    conf = cfg.ConfigOpts()
    conf([], default_config_files=sys.argv[4:], default_config_dirs=[])
    shared = Client(sys.argv[1], topic=sys.argv[2], conf=conf)
    for entry in json.loads(sys.argv[3]):
        start(shared, *entry)
    threading.Event().wait()

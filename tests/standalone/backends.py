"""A process of simulated backends: python backends.py URL TOPIC JSON. It prints each job that it gets."""

import json
import os
import sys
import threading

from schedsvc.client import Client, Reporter
from schedsvc.standalone import simulation

KINDS = {kind.topic: kind for kind in simulation.Simulated.__subclasses__()}


def start(client, topic, host, fixed):
    backend = KINDS[topic](host, **fixed)
    backend.broken = fixed.get("broken")

    def handle(job):
        os.write(1, f"JOB {json.dumps([job.id, job.attempt, host, bool(backend.broken)])}\n".encode())
        backend.handle(job)

    Reporter(client, topic, host, backend.capabilities, handle, interval=0.5).start()


if __name__ == "__main__":
    shared = Client(sys.argv[1], topic=sys.argv[2])
    for entry in json.loads(sys.argv[3]):
        start(shared, *entry)
    threading.Event().wait()

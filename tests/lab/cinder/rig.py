"""The real daemon on a real broker and database, with the test playing cinder-api and cinder-volume."""

import json

from tests.lab.basics import wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.site import Site

BACKEND, POOL = "node@lvm", "node@lvm#main"
BACKEND_QUEUE = "cinder-volume.node@lvm.node"
REPLIES = "reply_to_tests"


class Rig(Site):
    def __init__(self, lab, database_url, transport_url, *layers):
        super().__init__(lab, database_url, transport_url, *layers)
        self.rows.create_tables()
        self.rows.service(BACKEND)
        self._casts = []

    def start(self, *layers, free=1000, **options):
        """A scheduler that has heard from one backend, whose queue exists."""
        scheduler = self.scheduler(*layers, **options)
        self.declare(REPLIES)
        self.declare(BACKEND_QUEUE)
        self.report(BACKEND, messages.pool(free=free))
        return scheduler

    def declare(self, queue):
        with self.channel() as channel:
            channel.queue_declare(queue, durable=True, auto_delete=False)
            channel.queue_bind(queue, "openstack", queue)

    def create(self, count=1, size=1, **options):
        volumes = self.rows.new_volumes(count, size)
        self.publish(messages.create_volume(volume, **options) for volume in volumes)
        return volumes

    def call(self, method, version="3.0", /, **args):
        """The result, or a dict with the failure."""
        self.publish([messages.call(method, version, **args)])
        (reply,) = wait_for(f"a reply to {method}", lambda: self.take(REPLIES))
        return json.loads(reply["failure"]) if reply["failure"] else reply["result"]

    def casts(self):
        """The ids of the volumes that the backend has been told to create so far, repeats included.

        Calls in the backend's queue are answered.
        """
        for message in self.take(BACKEND_QUEUE):
            if message["method"] == "create_volume":
                self._casts.append(messages.data(message["args"]["volume"])["id"])
            elif "_reply_q" in message:
                reply = {"result": {}, "failure": None, "ending": True, "_msg_id": message["_msg_id"]}
                self.publish([{**reply, "_unique_id": messages.new_id()}], "", message["_reply_q"])
        return sorted(self._casts)

    def await_casts(self, volumes):
        wanted = set(ids(volumes))
        wait_for(f"{len(wanted)} casts", lambda: wanted <= set(self.casts()))

    def await_status(self, volume, status):
        wait_for(f"status {status}", lambda: self.rows.state(volume)[0] == status)


def ids(volumes):
    return sorted(volume["id"] for volume in volumes)

"""What the real cloud and the rig share: a database, a virtual host, and our schedulers on them."""

import contextlib
import sys
from pathlib import Path

import amqp

from tests.lab import broker
from tests.lab.basics import wait_for, write_ini
from tests.lab.cinder import messages
from tests.lab.cinder.rows import Rows
from tests.lab.faults import faulty

COMMAND = Path(sys.executable).with_name("schedsvc-cinder")
QUEUE = "cinder-scheduler"


class Site:
    def __init__(self, lab, database_url, transport_url, *layers):
        self.lab, self.database_url, self.transport_url = lab, database_url, transport_url
        self.rows = Rows(database_url)
        self._connection = None
        self.layers = [
            {
                "DEFAULT": {"host": "lab", "transport_url": transport_url, "state_path": lab.folder},
                "database": {"connection": database_url},
                "oslo_concurrency": {"lock_path": lab.folder},
            },
            *layers,
        ]

    def conf(self, name, *layers):
        return write_ini(self.lab.folder / f"{name}.conf", *self.layers, *layers)

    def scheduler(self, *layers, name="scheduler", faults=(), wait=True, command=COMMAND):
        """Start schedsvc-cinder, in place of any of that name. Other names are other replicas."""
        own_host = {} if name == "scheduler" else {"DEFAULT": {"host": name}}
        argv = faulty(command.name, *faults) if faults else [command]
        process = self.lab.spawn(name, [*argv, "--config-file", self.conf(name, own_host, *layers)])
        if wait:
            process.wait_for_log("Ready, with")
        return process

    @contextlib.contextmanager
    def channel(self):
        """On one connection, made again after the broker has been away."""
        try:
            channel = (self._connection or self._connect()).channel()
        except (OSError, amqp.AMQPError):
            channel = self._connect().channel()
        with contextlib.closing(channel):
            yield channel

    def _connect(self):
        self._connection = broker.connect(self.transport_url)
        return self._connection

    def publish(self, payloads, exchange="openstack", key=QUEUE):
        """Returns once the broker has them all. Text is sent as it is."""
        with self.channel() as channel:
            channel.tx_select()
            for count, payload in enumerate(payloads, 1):
                body = payload if isinstance(payload, str) else messages.wrap(payload)
                kind = {"content_type": "application/json", "content_encoding": "utf-8", "delivery_mode": 2}
                channel.basic_publish(amqp.Message(body, **kind), exchange, key)
                if not count % 500:
                    channel.tx_commit()
            channel.tx_commit()

    def fanout(self, *payloads, topic=QUEUE):
        self.publish(payloads, f"{topic}_fanout", "")

    def report(self, backend, *pools, at=None):
        """Returns once a scheduler has stored it."""
        report = messages.report(backend, *pools, at=at)
        self.fanout(report)
        wait_for("the report", lambda: report["_unique_id"] in repr(self.rows.all("schedsvc_reports")))

    def waiting(self, queue=QUEUE):
        return broker.queue_state(self.transport_url, queue)[0]

    def take(self, queue):
        """Empty a queue, and give its messages."""
        taken = []
        with self.channel() as channel, contextlib.suppress(amqp.NotFound):
            while (delivery := channel.basic_get(queue, no_ack=True)) is not None:
                taken.append(messages.unwrap(delivery.body))
        return taken

    def purge(self, queue=QUEUE):
        with self.channel() as channel:
            return channel.queue_purge(queue)

"""The scheduler's whole request path inside the test's own process, with no broker and no threads."""

import json
import math
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from unittest import mock

from oslo_config import cfg

from schedsvc.cinder import cycle, frontend, options
from schedsvc.cinder.db import versions
from schedsvc.rpc.messages import Message
from schedsvc.service.loop import SchedulingLoop
from schedsvc.store import database, migrate
from tests.lab.cinder import messages


@dataclass
class Delivery:
    """Stands in for the broker's receipt, and keeps what was sent with the acknowledgement."""

    valid: bool = True
    pending: bool = True
    sent: list = field(default_factory=list)

    @property
    def cast(self):
        (only,) = self.sent
        return only

    @property
    def result(self):
        reply = self.sent[-1]
        return json.loads(reply["failure"]) if reply["failure"] else reply["result"]


class Publisher:
    notifying = True

    def __init__(self):
        self.notifications, self.asked, self.entries, self.calls = [], [], [], []

    def notify(self, who, priority, source, event, payload):
        self.notifications.append((priority, event, json.loads(json.dumps(payload))))

    def ask_for_report(self, topic, server):
        self.asked.append(f"{topic}.{server}")

    def call_backend(self, topic, server):
        self.calls.append((f"{topic}.{server}", reply := Future()))
        return reply

    def record(self, message, subject, entry):
        self.entries.append(entry)


class InProcessScheduler:
    """One replica. `given` sets options of [DEFAULT], or of [schedsvc] where it has that name."""

    def __init__(self, rows, **given):
        conf = cfg.ConfigOpts()
        options.register(conf)
        conf([], default_config_files=[], default_config_dirs=[], use_env=False)
        usual = {"host": "lab", "claim_settle_timeout": 0, "report_overlap": 0, "rpc_ping_enabled": True}
        for name, value in {**usual, **given}.items():
            conf.set_override(name, value, "schedsvc" if name in conf.schedsvc else None)
        self.rows, self.publisher = rows, Publisher()
        self.engine = database.create_engine(rows.engine.url)
        migrate.upgrade(self.engine)
        self._conf = conf
        self.restart()

    def restart(self):
        """Forget all that is not in the database."""
        with (
            mock.patch.object(frontend, "BusPublisher", return_value=self.publisher),
            mock.patch.object(frontend.rabbit, "open_transport"),
            mock.patch.object(database, "connect", return_value=self.engine),
            mock.patch("schedsvc.service.frontend.Recorder"),
        ):
            self.frontend = frontend.CinderFrontend(self._conf)
        self.state = self.frontend.state
        self.state.serving_since = -math.inf
        self.loop = SchedulingLoop(self.frontend, self._settle)
        with cycle.begin(self.state) as first:
            self.state.pins = versions.read_pins(first.db)

    @staticmethod
    def _settle(settlements):
        for delivery, sends in settlements:
            if delivery is not None:
                assert delivery.pending
                delivery.pending = False
                delivery.sent = [{**messages.unwrap(each.body), "to": each.routing_key} for each in sends]

    def submit(self, payload, redelivered=False, waited=0):
        message, delivery = Message.decode(json.loads(json.dumps(payload)), redelivered), Delivery()
        message.arrived -= waited
        self.loop.receive(message, delivery)
        return delivery

    def finish(self, *deliveries):
        deadline = time.monotonic() + 60
        while any(delivery.pending for delivery in deliveries):
            assert time.monotonic() < deadline, "the request was never acknowledged"
            self.loop.step(0.01)
        return deliveries

    def send(self, payload, **how):
        return self.finish(self.submit(payload, **how))[0]

    def redeliver(self, payload):
        return self.send(payload, redelivered=True, waited=60)

    def holds(self, delivery):
        self.loop.step(0)
        return delivery.pending

    def still_holds(self, delivery):
        """For a request that is held already: whether it is held again when it next runs."""
        self.loop.resume_waiting()
        return self.holds(delivery)

    def backend(self, host, *pools, **service):
        row = self.rows.service(host, **service)
        self.send(messages.report(host, *pools or [messages.pool()], cluster=service.get("cluster_name")))
        return row

    def create(self, size=1, **details):
        """Where a new volume goes; None if it is refused."""
        volume = self.rows.new_volume(size)
        self.send(messages.create_volume(volume, **details))
        return self.rows.state(volume)[1]

    def review(self):
        with cycle.begin(self.state) as current:
            current.review(current.claims.next_unfinished(1000))

    def claimed(self):
        return sum(json.loads(claim.amounts)["gb"] for claim in self.rows.all("schedsvc_claims"))

    @property
    def cause(self):
        return self.publisher.entries[-1].cause

    @property
    def events(self):
        return [event for _, event, _ in self.publisher.notifications]

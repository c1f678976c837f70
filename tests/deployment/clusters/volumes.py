"""Two volume schedulers on Cinder's real schema, with the test playing cinder-api and cinder-volume."""

import contextlib
import queue
import threading
from collections import Counter, defaultdict
from concurrent.futures import wait
from functools import partial

import amqp
import oslo_messaging

from schedsvc.store.database import utcnow
from tests.bench.bench_volumes import SAMPLE, request
from tests.deployment.clusters.drill import KILLS, REPLICAS, Audit, Batch, through_outages
from tests.lab import broker
from tests.lab.basics import wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.rig import BACKEND, BACKEND_QUEUE
from tests.lab.cinder.site import COMMAND, QUEUE, Site
from tests.lab.databases import sql

BATCH_SIZE, CONTESTED_EVERY, ROOM_GB = 120, 4, 15
POOL_SIZES = {"ample": 10_000, **{f"small{number}": ROOM_GB for number in range(len(KILLS))}}
LOST_REQUEST_SECONDS = 60
_SETTLE_SECONDS = 180
_REPORT_SECONDS = 2


class Sender:
    """Sends through oslo.messaging, which fails over and repeats an unconfirmed message."""

    def __init__(self, conf_file):
        self._transport = oslo_messaging.get_rpc_transport(broker.messaging_conf(conf_file))
        self._client = oslo_messaging.get_rpc_client(self._transport, oslo_messaging.Target(topic=QUEUE))

    def cast(self, message, fanout=False):
        context = {
            key.removeprefix("_context_"): value
            for key, value in message.items()
            if key.startswith("_context_")
        }
        client = self._client.prepare(version=message["version"], fanout=fanout)
        client.cast(context, message["method"], **message["args"])

    def close(self):
        self._transport.cleanup()


class Backend:
    """Builds each 1 GB volume that it is told to, answers calls, and sends reports and heartbeats."""

    def __init__(self, site, sender, on_cast):
        self._site, self._sender, self._on_cast = site, sender, on_cast
        self.casts = defaultdict(list)
        """For each volume, the pools on which it was to be built."""
        self._seen, self._used, self._to_build = set(), Counter(), queue.Queue()
        self._closing = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[job], daemon=True)
            for job in (self._consume, self._build, self._report, self._beat)
        ]
        with site.channel() as channel:
            quorum = {"x-queue-type": "quorum"}
            channel.queue_declare(BACKEND_QUEUE, durable=True, auto_delete=False, arguments=quorum)
            channel.queue_bind(BACKEND_QUEUE, "openstack", BACKEND_QUEUE)
        for thread in self._threads:
            thread.start()

    def close(self):
        self._closing.set()
        for thread in self._threads:
            thread.join(60)

    def _repeat(self, job):
        while not self._closing.is_set():
            job()

    def _consume(self):
        with contextlib.suppress(OSError, amqp.AMQPError), broker.connect(self._site.transport_url) as link:
            link.channel().basic_consume(BACKEND_QUEUE, callback=self._receive)
            while not self._closing.is_set():
                with contextlib.suppress(TimeoutError):
                    link.drain_events(timeout=0.5)
        self._closing.wait(1)

    def _receive(self, delivery):
        message = messages.unwrap(delivery.body)
        # The broker repeats a delivery whose acknowledgement it lost. That is not the scheduler's doing.
        repeated = delivery.delivery_info["redelivered"] and message["_unique_id"] in self._seen
        if message["method"] == "create_volume" and not repeated:
            self._seen.add(message["_unique_id"])
            volume = messages.data(message["args"]["volume"])
            self.casts[volume["id"]].append(volume["host"].partition("#")[2])
            self._on_cast(volume["id"])
            self._to_build.put(volume["id"])
        if "_reply_q" in message:
            reply = {"result": {}, "failure": None, "ending": True, "_msg_id": message["_msg_id"]}
            body = amqp.Message(messages.wrap(reply), content_type="application/json", delivery_mode=2)
            delivery.channel.basic_publish(body, routing_key=message["_reply_q"])
        delivery.channel.basic_ack(delivery.delivery_tag)

    def _build(self):
        with contextlib.suppress(queue.Empty):
            volume = self._to_build.get(timeout=0.5)
            self._used[self.casts[volume][-1]] += 1
            through_outages("a build", partial(self._mark_built, volume))

    def _mark_built(self, volume):
        self._site.rows.change("volumes", {"id": volume, "status": "creating"}, status="available")
        self._site.rows.remove("workers", resource_id=volume)

    def _report(self):
        pools = [
            messages.pool(
                name, size - self._used[name], total_capacity_gb=size, tier=name, reserved_percentage=0
            )
            for name, size in POOL_SIZES.items()
        ]
        self._sender.cast(messages.report(BACKEND, *pools), fanout=True)
        self._closing.wait(_REPORT_SECONDS)

    def _beat(self):
        rows = self._site.rows
        through_outages(
            "a heartbeat", lambda: rows.change("services", {"host": BACKEND}, updated_at=utcnow())
        )
        self._closing.wait(_REPORT_SECONDS)


class VolumeCloud:
    queue = QUEUE
    threads = 8

    def __init__(self, lab, cinder_env, database, brokers, rabbit_options, stock):
        self.transport_url = brokers.create("volumes")
        options = {"schedsvc": {"lost_request_timeout": LOST_REQUEST_SECONDS}}
        self._site = site = Site(lab, database.create("cinder"), self.transport_url, options)
        lab.run("sync", [cinder_env / "bin/cinder-manage", "--config-file", site.conf("sync"), "db", "sync"])
        self._add_column_defaults()
        site.rows.service(BACKEND, updated_at=utcnow())
        command = cinder_env / "bin/cinder-scheduler" if stock else COMMAND
        self.replicas = [
            site.scheduler(rabbit_options(name), name=name, command=command, wait=False) for name in REPLICAS
        ]
        wait_for(
            "both replicas",
            lambda: broker.queue_state(self.transport_url, QUEUE)[1] == len(REPLICAS),
            timeout=300,
            step=0.5,
            alive=self.replicas,
        )
        self._batch_of = {}
        self._sender = Sender(site.conf("api", rabbit_options("api")))
        self._backend = Backend(site, self._sender, self._note_placed)

    def _add_column_defaults(self):
        """For the columns that Cinder needs and `Rows` leaves out."""
        defaults = {"volume_type_id": SAMPLE["volume_type_id"], "attach_status": "detached", "use_quota": 1}
        for column, value in defaults.items():
            sql(
                self._site.database_url, f"ALTER TABLE volumes ALTER {column} SET DEFAULT :value", value=value
            )

    def close(self):
        self._backend.close()
        self._sender.close()
        self._site.rows.engine.dispose()

    def new_batch(self, number):
        rows = through_outages("new volumes", partial(self._site.rows.new_volumes, BATCH_SIZE))
        volumes = [row["id"] for row in rows]
        batch = Batch(number, volumes, set(volumes[::CONTESTED_EVERY]), ROOM_GB)
        self._batch_of.update(dict.fromkeys(volumes, batch))
        return batch

    def send(self, batch, volume):
        tier = f"small{batch.number}" if volume in batch.contested else "ample"
        self._sender.cast(request(volume, 1, {"tier": tier}, None))

    def await_queued(self, sending):
        wait(sending, timeout=120)

    def _note_placed(self, volume):
        self._batch_of[volume].placed.add(volume)

    def _with_status(self, status):
        rows = through_outages("the volumes", partial(self._site.rows.all, "volumes", status=status))
        return {row.id for row in rows}

    def settle(self):
        """Waits long enough for our daemon to find out that a cast was lost."""
        with contextlib.suppress(TimeoutError):
            wait_for("every volume", lambda: not self._with_status("creating"), _SETTLE_SECONDS, 1)

    def audit(self, batch):
        casts = [self._backend.casts.get(volume, []) for volume in batch.requests]
        return Audit(
            lost=len(self._with_status("creating").intersection(batch.requests)),
            doubled=sum(len(pools) > 1 for pools in casts),
            overcommitted=max(0, len(batch.contested & batch.placed) - batch.room),
            wrongly_failed=batch.wrongly_failed(self._with_status("error")),
        )

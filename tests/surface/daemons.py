"""Describe the three daemons from outside: their RPC methods, HTTP routes and metrics.

Each runs on SQLite and a virtual host of its own, so that no internal name is needed to reach it.
"""

import contextlib
import json
import signal
import sqlite3
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import amqp
from prometheus_client.parser import text_string_to_metric_families

from tests.lab import broker, monitoring
from tests.lab.basics import HOST, free_port, wait_for, write_ini
from tests.lab.cinder import messages
from tests.surface.declarations import command_path
from tests.surface.outputs import STANDALONE_CONF, json_types, json_values, restore_database

REPLY_QUEUE = "reply_to_tests"
# The values of the other labels are names from the cloud, or the release's version.
LABELS_WITH_FIXED_VALUES = {"by", "condition", "kind", "le", "outcome", "phase", "what"}


@dataclass(frozen=True)
class Daemon:
    command: str
    dumps: str
    exchange: str
    topic: str
    rpc_version: str
    methods: str
    """The methods to try, separated by spaces. `namespace.method` names one in a namespace."""


CINDER = Daemon(
    "schedsvc-cinder",
    dumps="cinder.sql tables.sql",
    exchange="openstack",
    topic="cinder-scheduler",
    rpc_version="3.12",
    methods="""create_backup create_group create_snapshot create_volume do_cleanup extend_volume
        get_log_levels get_pools manage_existing manage_existing_snapshot migrate_volume
        migrate_volume_to_host notify_service_capabilities oslo_rpc_server_ping retype set_log_levels
        update_service_capabilities validate_host_capacity work_cleanup""",
)
NOVA = Daemon(
    "schedsvc-nova",
    dumps="nova.sql tables.sql",
    exchange="nova",
    topic="scheduler",
    rpc_version="4.5",
    methods="""baseapi.ping delete_aggregate delete_instance_info oslo_rpc_server_ping select_destinations
        sync_instance_info update_aggregates update_instance_info""",
)
STANDALONE = Daemon(
    "schedsvc serve",
    dumps="tables.sql",
    exchange="openstack",
    topic="schedsvc",
    rpc_version="1.0",
    methods="""create_volume create_volumes finish_request get_outcome get_summary hand_back offer_hosts
        oslo_rpc_server_ping run_instance select_destinations set_network_host update_service_capabilities""",
)
NAMESPACE_VERSIONS = {"baseapi": "1.1"}


class _EmptyPlacement(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"allocations": {}, "resource_providers": [], "traits": []}).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def _empty_placement():
    with ThreadingHTTPServer((HOST, 0), _EmptyPlacement) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


class _Running:
    def __init__(self, daemon, lab, transport_url, placement_url):
        self.daemon, self.transport_url, self.port = daemon, transport_url, free_port()
        folder = lab.folder / daemon.topic
        database_url = restore_database(folder, *daemon.dumps.split())
        conf = {
            "DEFAULT": {"transport_url": transport_url, "state_path": folder, "rpc_ping_enabled": True},
            "database": {"connection": database_url},
            "oslo_concurrency": {"lock_path": folder},
            "schedsvc": {"metrics_port": self.port, "claim_settle_timeout": 0, "startup_grace": 0},
        }
        if daemon is NOVA:
            conf["api_database"] = conf["database"]
            conf["placement"] = {"auth_type": "none", "endpoint": placement_url}
            with contextlib.closing(sqlite3.connect(folder / "stored.db")) as db, db:
                columns = "uuid, name, database_connection, disabled"
                cell = (messages.new_id(), "cell1", database_url, False)
                db.execute(f"INSERT INTO cell_mappings ({columns}) VALUES (?, ?, ?, ?)", cell)
        self.conf_file = write_ini(
            folder / "daemon.conf", STANDALONE_CONF if daemon is STANDALONE else {}, conf
        )
        program, *arguments = daemon.command.split()
        self.process = lab.spawn(
            daemon.topic, [command_path(program), *arguments, "--config-file", self.conf_file]
        )

    def call(self, channel, name, /, **args):
        namespace, _, method = name.rpartition(".")
        call = messages.call(method, NAMESPACE_VERSIONS.get(namespace, self.daemon.rpc_version), **args)
        body = messages.wrap({**call, "namespace": namespace or None})
        message = amqp.Message(body, content_type="application/json", content_encoding="utf-8")
        channel.basic_publish(message, self.daemon.exchange, self.daemon.topic)
        delivery = wait_for(
            f"{self.daemon.command} to answer {name}",
            lambda: channel.basic_get(REPLY_QUEUE, no_ack=True),
            timeout=60,
            step=0.005,
            alive=[self.process],
        )
        return messages.unwrap(delivery.body)

    def rpc_methods(self, channel):
        """Call each method with no arguments. Any error but these two shows that the method exists."""
        methods = {}
        for name in [*self.daemon.methods.split(), "no_such_method"]:
            error = json.loads(self.call(channel, name)["failure"] or "{}").get("class")
            is_missing = error in ("NoSuchMethod", "UnsupportedVersion")
            methods[name] = error if is_missing else "served"
        return methods

    def standalone_replies(self, channel):
        def result(method, **args):
            return self.call(channel, method, **args)["result"]

        stored = ("vol-placed", "vol-done", "vol-refused", "server-placed", "net-placed")
        replies = {f"get_outcome {name}": json_values(result("get_outcome", id=name)) for name in stored}
        replies["get_summary"] = json_types(result("get_summary"))
        for topic, request in (
            ("volume", {"size": 1}),
            ("compute", {"flavor": {"vcpus": 1, "memory_mb": 1}}),
        ):
            destinations = result("select_destinations", topic=topic, request={"id": "new", **request})
            replies[f"select_destinations {topic}"] = json_types(destinations)
        replies["create_volume"] = json_types(result("create_volume", request={"id": "huge", "size": 10**6}))
        return replies

    def refresh(self):
        """Run the one command whose --json output needs a broker."""
        argv = [command_path("schedsvc"), "refresh", "--config-file", self.conf_file, "--wait", "0", "--json"]
        return json_types(json.loads(subprocess.check_output(argv, timeout=120)))

    def routes(self):
        paths = ("/metrics", "/healthz", "/readyz", "/no-such-path")
        return {path: str(monitoring.get(self.port, path)[0]) for path in paths}

    def metrics(self):
        metrics = {}
        for family in text_string_to_metric_families(monitoring.get(self.port, "/metrics")[1]):
            if not family.name.startswith("schedsvc_") or family.name.endswith("_created"):
                continue
            metrics[family.name] = family.type
            for sample in family.samples:
                if sample.name.endswith(("_count", "_sum")):
                    continue
                metrics[f"{sample.name} labels"] = repr(sorted(sample.labels))
                for label in LABELS_WITH_FIXED_VALUES.intersection(sample.labels):
                    metrics[f'{sample.name}{{{label}="{sample.labels[label]}"}}'] = "exported"
        return metrics

    def describe(self):
        wait_for(
            f"{self.daemon.command} to be ready",
            lambda: monitoring.get(self.port, "/readyz")[0] == 200,
            ignore=OSError,
            alive=[self.process],
        )
        self.process.signal(signal.SIGHUP)
        with broker.connect(self.transport_url) as connection:
            channel = connection.channel()
            channel.queue_declare(REPLY_QUEUE, durable=True, auto_delete=False)
            sections = {f"RPC {self.daemon.rpc_version}": self.rpc_methods(channel)}
            if self.daemon is STANDALONE:
                sections |= self.standalone_replies(channel)
                sections["refresh --json"] = self.refresh()
        wait_for(
            "schedsvc_reloads_total to count the reload",
            lambda: "schedsvc_reloads_total labels" in self.metrics(),
            30,
        )
        sections |= {"HTTP": self.routes(), "metrics": self.metrics()}
        return {f"{self.daemon.command}: {name}": items for name, items in sections.items()}


def daemons(lab, rabbitmq):
    description = {}
    with _empty_placement() as placement_url:
        running = [
            _Running(daemon, lab, rabbitmq.create("surface"), placement_url)
            for daemon in (CINDER, NOVA, STANDALONE)
        ]
        for daemon in running:
            description |= daemon.describe()
            daemon.process.kill()
            rabbitmq.drop(daemon.transport_url)
    return description

"""Call a scheduler as nova-conductor does, through oslo.messaging."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

import oslo_messaging
from oslo_config import cfg

from tests.lab.nova import specs


class NoValidHost(Exception):
    pass


@dataclass
class Selection:
    server: str
    fields: dict
    alternates: list

    @property
    def host(self):
        return self.fields["service_host"]

    @property
    def candidate(self):
        return json.loads(self.fields["allocation_request"])


def context(**changes):
    return {
        "user_id": specs.USER,
        "project_id": specs.PROJECT,
        "is_admin": False,
        "roles": ["member"],
        "auth_token": specs.TOKEN,
        "request_id": f"req-{specs.new_id()}",
        "timestamp": datetime.now(UTC).replace(tzinfo=None).isoformat(timespec="microseconds"),
        "read_deleted": "no",
        **changes,
    }


class Conductor:
    def __init__(self, transport_url, *conf_files):
        conf = cfg.ConfigOpts()
        conf([], default_config_files=list(map(str, conf_files)), default_config_dirs=[])
        self._transport = oslo_messaging.get_rpc_transport(conf, transport_url)
        target = oslo_messaging.Target(exchange="nova", topic="scheduler", version="4.5")
        self.client = oslo_messaging.get_rpc_client(
            self._transport, target, timeout=600, call_monitor_timeout=60
        )

    def close(self):
        self._transport.cleanup()

    def call(self, who=None, options=None, **arguments):
        try:
            client = self.client.prepare(**options or {})
            return client.call(who or context(), "select_destinations", **arguments)
        except oslo_messaging.RemoteError as error:
            if error.exc_type == "NoValidHost":
                raise NoValidHost(error.value) from None
            raise

    def select_many(self, servers, who=None, options=None, **fields):
        """`servers` is their ids, or how many. `fields` are the request spec's."""
        servers = [specs.new_id() for _ in range(servers)] if isinstance(servers, int) else servers
        arguments = {"spec_obj": specs.spec(servers, **fields), "instance_uuids": servers}
        reply = self.call(who, options, **arguments, return_objects=True, return_alternates=True)
        listed = [[each["nova_object.data"] for each in hosts] for hosts in reply]
        return [
            Selection(server, first, rest) for server, (first, *rest) in zip(servers, listed, strict=True)
        ]

    def select(self, server=None, **fields):
        return self.select_many([server or specs.new_id()], **fields)[0]

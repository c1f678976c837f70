"""The least that a scheduler can do, on oslo.messaging: `floors.py volume|compute --config-file FILE`."""

import itertools
import json
import queue
import sys
from urllib.parse import urlsplit

import oslo_messaging
import pymysql
from keystoneauth1 import loading
from oslo_config import cfg

CONF = cfg.CONF


class Volumes:
    """One UPDATE and one cast, always to the same pool."""

    target = oslo_messaging.Target("openstack", "cinder-scheduler", version="3.12", server="floor")

    def __init__(self, transport):
        CONF.register_opt(cfg.StrOpt("connection"), "database")
        self._url, self._idle = urlsplit(CONF.database.connection), queue.LifoQueue()
        backend = oslo_messaging.Target(topic="cinder-volume.sim0@be", server="sim0", version="3.0")
        self._client = oslo_messaging.get_rpc_client(transport, backend)

    def create_volume(self, context, volume, request_spec, filter_properties, **_):
        try:
            link = self._idle.get_nowait()
        except queue.Empty:
            url = self._url
            where = {"host": url.hostname, "port": url.port, "database": url.path[1:], "ssl_disabled": True}
            link = pymysql.connect(user=url.username, password=url.password, autocommit=True, **where)
        fields = volume["versioned_object.data"]
        fields["host"] = "sim0@be#p0"
        link.cursor().execute("UPDATE volumes SET host = %s WHERE id = %s", (fields["host"], fields["id"]))
        self._idle.put(link)
        rest = {
            "request_spec": request_spec,
            "filter_properties": filter_properties,
            "allow_reschedule": True,
        }
        self._client.cast(context, "create_volume", volume=volume, **rest)

    def get_pools(self, context, filters):
        return [filters]

    def update_service_capabilities(self, context, **_):
        pass


class Servers:
    """One claim in Placement, on each host in turn."""

    target = oslo_messaging.Target("nova", "scheduler", version="4.5", server="floor")

    def __init__(self, _transport):
        for kind in ("auth", "session", "adapter"):
            getattr(loading, f"register_{kind}_conf_options")(CONF, "placement")
        auth = loading.load_auth_from_conf_options(CONF, "placement")
        session = loading.load_session_from_conf_options(CONF, "placement", auth=auth)
        self._placement = loading.load_adapter_from_conf_options(
            CONF, "placement", session=session, service_type="placement", default_microversion="1.36"
        )
        self._providers = itertools.cycle(
            self._placement.get("/resource_providers").json()["resource_providers"]
        )

    def select_destinations(self, context, spec_obj, instance_uuids, **_):
        spec, provider = spec_obj["nova_object.data"], next(self._providers)
        flavor = spec["flavor"]["nova_object.data"]
        resources = {"VCPU": flavor["vcpus"], "MEMORY_MB": flavor["memory_mb"], "DISK_GB": flavor["root_gb"]}
        claim = {"allocations": {provider["uuid"]: {"resources": resources}}}
        owner = {"project_id": spec["project_id"], "user_id": spec["user_id"], "consumer_generation": None}
        self._placement.put(f"/allocations/{instance_uuids[0]}", json={**claim, **owner})
        where = {"service_host": provider["name"], "compute_node_uuid": provider["uuid"]}
        return [[{"nova_object.data": {**where, "allocation_request": json.dumps(claim)}}]]

    def sync_instance_info(self, context, **_):
        pass


if __name__ == "__main__":
    CONF(sys.argv[2:])
    bus = oslo_messaging.get_rpc_transport(CONF)
    endpoint = {"volume": Volumes, "compute": Servers}[sys.argv[1]](bus)
    server = oslo_messaging.get_rpc_server(bus, endpoint.target, [endpoint])
    server.start()
    server.wait()

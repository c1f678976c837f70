"""RPC messages in the shapes that cinder-api and cinder-volume send, cut down to the fields that count."""

import json
import uuid

from schedsvc.store.database import utcnow

USER, PROJECT = "a" * 32, "b" * 32
TOKEN = "gAAAAA-a-token-that-must-stay-secret"
_VERSIONS = {"Volume": "1.9", "Snapshot": "1.6", "Group": "1.2", "Backup": "1.7", "RequestSpec": "1.5"}


def new_id():
    return str(uuid.uuid4())


def versioned(kind, /, **fields):
    return {
        "versioned_object.name": kind,
        "versioned_object.namespace": "cinder",
        "versioned_object.version": _VERSIONS.get(kind, "1.0"),
        "versioned_object.data": fields,
    }


def data(envelope):
    return envelope["versioned_object.data"]


def cast(method, version="3.0", /, **args):
    return {
        "method": method,
        "version": version,
        "args": args,
        "_unique_id": uuid.uuid4().hex,
        "_context_user_id": USER,
        "_context_project_id": PROJECT,
        "_context_request_id": f"req-{new_id()}",
        "_context_auth_token": TOKEN,
    }


def call(method, version="3.0", /, **args):
    return {**cast(method, version, **args), "_msg_id": uuid.uuid4().hex, "_reply_q": "reply_to_tests"}


def wrap(payload):
    return json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(payload)})


def unwrap(body):
    return json.loads(json.loads(body)["oslo.message"])


def pool(name="main", free=100, **more):
    return {"pool_name": name, "total_capacity_gb": max(free, 100), "free_capacity_gb": free, **more}


def report(host, *pools, cluster=None, at=None):
    return cast(
        "update_service_capabilities",
        "3.3",
        service_name="volume",
        host=host,
        cluster_name=cluster,
        timestamp=(at or utcnow()).isoformat(timespec="microseconds"),
        capabilities={"volume_backend_name": host.partition("@")[2], "pools": list(pools)},
    )


def backup_report(host, zone="az1", working=True):
    capabilities = {"backend_state": working, "driver_name": "posix", "availability_zone": zone}
    return cast(
        "update_service_capabilities", "3.3", service_name="backup", host=host, capabilities=capabilities
    )


def volume_type(**extra_specs):
    return {"id": new_id(), "name": "a-type", "extra_specs": extra_specs}


def create_volume(volume, specs=None, hints=None, retry=None, **more_spec):
    spec = versioned(
        "RequestSpec",
        volume_id=volume["id"],
        volume=versioned("Volume", **volume),
        volume_type=versioned("VolumeType", **volume_type(**specs or {})),
        volume_properties=versioned("VolumeProperties", size=volume["size"], project_id=PROJECT),
        **more_spec,
    )
    properties = {key: value for key, value in {"scheduler_hints": hints, "retry": retry}.items() if value}
    return cast(
        "create_volume", volume=versioned("Volume", **volume), request_spec=spec, filter_properties=properties
    )


def on_volume(method, volume, /, specs=None, spec=None, **args):
    """extend_volume, retype, migrate_volume or manage_existing, whose request spec is a plain dict."""
    flat = {"volume_id": volume["id"], "volume_properties": volume, "volume_type": volume_type(**specs or {})}
    return cast(
        method,
        volume=versioned("Volume", **volume),
        request_spec={**flat, **(spec or {})},
        filter_properties=None,
        **args,
    )


def sized(size, **fields):
    return versioned("RequestSpec", volume_properties=versioned("VolumeProperties", size=size), **fields)


def on_snapshot(method, volume, snapshot, /, **args):
    return cast(
        method,
        volume=versioned("Volume", **volume),
        snapshot=versioned("Snapshot", **snapshot),
        request_spec=sized(volume["size"], snapshot_id=snapshot["id"]),
        filter_properties=None,
        **args,
    )


def create_group(group, *specs_by_type, zone=None):
    properties = {"size": 0, "availability_zone": zone}
    return cast(
        "create_group",
        group=versioned("Group", **group),
        group_spec={"group_id": group["id"], "volume_properties": {"size": 0}},
        request_spec_list=[
            {"group_id": group["id"], "volume_type": volume_type(**specs), "volume_properties": properties}
            for specs in specs_by_type
        ],
        group_filter_properties={},
        filter_properties_list=[{} for _ in specs_by_type],
    )

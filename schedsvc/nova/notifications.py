"""`scheduler.select_destinations.start` and `.end`, in both of Nova's formats."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from oslo_config import cfg

from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.engine.envelopes import Envelope
from schedsvc.nova import wire
from schedsvc.nova.request import Call
from schedsvc.rpc.sending import Notifier
from schedsvc.service import metrics
from schedsvc.service.threads import Spool, call_each

_EVENT = "scheduler.select_destinations"
_FLAVOR = (
    *("flavorid", "memory_mb", "vcpus", "root_gb", "ephemeral_gb", "name", "swap", "rxtx_factor"),
    *("vcpu_weight", "disabled", "is_public", "extra_specs", "projects", "description"),
)
_IMAGE = (
    *("id", "name", "status", "visibility", "protected", "checksum", "owner", "size", "virtual_size"),
    *(
        "container_format",
        "disk_format",
        "created_at",
        "updated_at",
        "tags",
        "direct_url",
        "min_ram",
        "min_disk",
    ),
)
_NUMA_CELL = (
    *("id", "cpuset", "pcpuset", "cpuset_reserved", "memory", "pagesize", "cpu_pinning_raw", "cpu_policy"),
    "cpu_thread_policy",
)
_PCI_REQUEST = ("count", "spec", "alias_name", "request_id", "numa_policy")
_GROUP = ("uuid", "name", "user_id", "project_id", "policies", "members", "hosts", "policy")
_SPEC = (
    *("ignore_hosts", "instance_uuid", "project_id", "user_id", "availability_zone", "num_instances"),
    "scheduler_hints",
)


def _payload(
    name: str, version: str, source: object, copied: Sequence[str], **more: object
) -> Envelope | None:
    if (fields := OBJECTS.fields(source)) is None:
        return None
    return OBJECTS.make(f"{name}Payload", version, {**{key: fields.get(key) for key in copied}, **more})


def _part(source: object, key: str) -> Any:
    return (OBJECTS.fields(source) or {}).get(key)


def _hardware(spec: Mapping[str, Any]) -> dict[str, Envelope | None]:
    numa, pci, server = spec.get("numa_topology"), spec.get("pci_requests"), spec.get("instance_uuid")
    cells = [
        _payload(
            "InstanceNUMACell",
            "1.2",
            cell,
            _NUMA_CELL,
            cpu_topology=_payload(
                "VirtCPUTopology", "1.0", _part(cell, "cpu_topology"), ("sockets", "cores", "threads")
            ),
        )
        for cell in _part(numa, "cells") or ()
    ]
    requests = [
        _payload("InstancePCIRequest", "1.1", each, _PCI_REQUEST) for each in _part(pci, "requests") or ()
    ]
    return {
        "numa_topology": _payload(
            "InstanceNUMATopology",
            "1.0",
            numa,
            ["emulator_threads_policy"],
            cells=cells,
            instance_uuid=_part(numa, "instance_uuid") or server,
        ),
        "pci_requests": _payload(
            "InstancePCIRequests",
            "1.0",
            pci,
            (),
            requests=requests,
            instance_uuid=_part(pci, "instance_uuid") or server,
        ),
    }


def _destination(given: object, member_of: Sequence[Sequence[str]]) -> Envelope | None:
    """Of a cell, only what is no secret."""
    if given is None and not member_of:
        return None
    parts = {
        "host": _part(given, "host"),
        "node": _part(given, "node"),
        "cell": _payload("CellMapping", "2.0", _part(given, "cell"), ("uuid", "name", "disabled")),
    }
    present = {key: value for key, value in parts.items() if value is not None}
    return OBJECTS.make(
        "DestinationPayload", "1.0", {**present, "aggregates": [*map(",".join, member_of)] or None}
    )


def versioned(spec: Mapping[str, Any], member_of: Sequence[Sequence[str]]) -> Envelope | None:
    image, group, retry = spec.get("image"), spec.get("instance_group"), spec.get("retry")
    properties = OBJECTS.make(
        "ImageMetaPropsPayload", "1.20", OBJECTS.fields(_part(image, "properties")) or {}
    )
    tried = [_part(node, "hypervisor_hostname") for node in _part(_part(retry, "hosts"), "objects") or ()]
    security = _part(spec.get("security_groups"), "objects") or ()
    return _payload(
        "RequestSpec",
        "1.1",
        spec,
        _SPEC,
        flavor=_payload("Flavor", "1.4", spec.get("flavor"), _FLAVOR),
        image=_payload("ImageMeta", "1.0", image, _IMAGE, properties=properties),
        instance_group=_payload("ServerGroup", "1.1", group, _GROUP, rules=_part(group, "_rules") or {}),
        requested_destination=_destination(spec.get("requested_destination"), member_of),
        retry=_payload("SchedulerRetries", "1.0", retry, ["num_attempts"], hosts=tried),
        security_groups=[_part(each, "uuid") or _part(each, "name") for each in security],
        force_hosts=next(iter(spec.get("force_hosts") or ()), None),
        force_nodes=next(iter(spec.get("force_nodes") or ()), None),
        **_hardware(spec),
    )


def unversioned(spec: Mapping[str, Any]) -> dict[str, Any]:
    plain = OBJECTS.flattened(dict(spec))
    flavor = plain.get("flavor") or {}
    copied = ("numa_topology", "pci_requests", "project_id", "user_id", "availability_zone")
    server = {
        **{key: plain[key] for key in copied if key in plain},
        "uuid": plain.get("instance_uuid"),
        **{key: flavor.get(key) for key in ("root_gb", "ephemeral_gb", "memory_mb", "vcpus")},
    }
    whole = {"image": plain.get("image") or {}, "instance_properties": server, "instance_type": flavor}
    return {"request_spec": {"num_instances": plain.get("num_instances", 1), **whole}}


class Notifications:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._host = conf.host
        self._format = conf.notifications.notification_format
        self._unversioned = Notifier(conf)
        self._versioned = Notifier(conf, conf.notifications.versioned_notifications_topics)
        self.spool: Spool[Callable[[], None]] = Spool("notifications", call_each)
        metrics.watch_losses("notifications", lambda: self.spool.lost)

    def send(self, call: Call, member_of: Sequence[Sequence[str]], hosts: Sequence[str] = ()) -> None:
        """`start`, and with the chosen `hosts` also `end`. `member_of` is the query's."""
        if self._unversioned.enabled:
            self.spool.put(partial(self._send_both, call, member_of, hosts))

    def _send_both(self, call: Call, member_of: Sequence[Sequence[str]], hosts: Sequence[str]) -> None:
        spec = dict(call.request.spec)
        self._send(call, "start", spec, member_of)
        if not hosts:
            return
        if call.claims:
            spec["instance_uuid"] = call.servers[-1]
        group: Any = spec.get("instance_group")
        if OBJECTS.is_envelope(group):
            spec["instance_group"] = OBJECTS.patched(group, hosts=[*(_part(group, "hosts") or ()), *hosts])
        self._send(call, "end", spec, member_of)

    def _send(
        self, call: Call, phase: str, spec: Mapping[str, Any], member_of: Sequence[Sequence[str]]
    ) -> None:
        who, event = call.message.identity(), f"{_EVENT}.{phase}"
        if self._format != "versioned":
            self._unversioned.send(who, "info", f"{wire.TOPIC}.{self._host}", event, unversioned(spec))
        if self._format != "unversioned":
            payload = versioned(spec, member_of) or {}
            self._versioned.send(who, "info", f"{wire.SCHEDULER}:{self._host}", event, payload)

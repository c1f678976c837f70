"""Send the `scheduler.select_destinations.start` and `.end` notifications, versioned and unversioned."""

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
# For each payload: its version, and the fields that it copies unchanged from the Nova object.
_PAYLOADS = {
    "RequestSpec": (
        "1.1",
        "ignore_hosts instance_uuid project_id user_id availability_zone num_instances scheduler_hints",
    ),
    "Flavor": (
        "1.4",
        "flavorid memory_mb vcpus root_gb ephemeral_gb name swap rxtx_factor "
        "vcpu_weight disabled is_public extra_specs projects description",
    ),
    "ImageMeta": (
        "1.0",
        "id name status visibility protected checksum owner size virtual_size "
        "container_format disk_format created_at updated_at tags direct_url min_ram min_disk",
    ),
    "InstanceNUMATopology": ("1.0", "emulator_threads_policy"),
    "InstanceNUMACell": (
        "1.2",
        "id cpuset pcpuset cpuset_reserved memory pagesize cpu_pinning_raw cpu_policy cpu_thread_policy",
    ),
    "VirtCPUTopology": ("1.0", "sockets cores threads"),
    "InstancePCIRequests": ("1.0", ""),
    "InstancePCIRequest": ("1.1", "count spec alias_name request_id numa_policy"),
    "ServerGroup": ("1.1", "uuid name user_id project_id policies members hosts policy"),
    "CellMapping": ("2.0", "uuid name disabled"),  # The cell's URLs are left out, as they hold passwords.
    "SchedulerRetries": ("1.0", "num_attempts"),
}
_COPIED_FIELDS = {name: keys.split() for name, (_, keys) in _PAYLOADS.items()}


def _payload(name: str, source: object, **extra: object) -> Envelope | None:
    if (fields := OBJECTS.fields(source)) is None:
        return None
    version, _ = _PAYLOADS[name]
    copied = {key: fields.get(key) for key in _COPIED_FIELDS[name]}
    return OBJECTS.make(f"{name}Payload", version, {**copied, **extra})


def _field(source: object, key: str) -> Any:
    return (OBJECTS.fields(source) or {}).get(key)


def _hardware(spec: Mapping[str, object]) -> dict[str, Envelope | None]:
    numa, pci, server = spec.get("numa_topology"), spec.get("pci_requests"), spec.get("instance_uuid")
    cells = [
        _payload(
            "InstanceNUMACell", cell, cpu_topology=_payload("VirtCPUTopology", _field(cell, "cpu_topology"))
        )
        for cell in _field(numa, "cells") or ()
    ]
    requests = [_payload("InstancePCIRequest", request) for request in _field(pci, "requests") or ()]
    numa_server, pci_server = _field(numa, "instance_uuid") or server, _field(pci, "instance_uuid") or server
    return {
        "numa_topology": _payload("InstanceNUMATopology", numa, cells=cells, instance_uuid=numa_server),
        "pci_requests": _payload("InstancePCIRequests", pci, requests=requests, instance_uuid=pci_server),
    }


def _destination(destination: object, member_of: Sequence[Sequence[str]]) -> Envelope | None:
    if destination is None and not member_of:
        return None
    parts = {
        "host": _field(destination, "host"),
        "node": _field(destination, "node"),
        "cell": _payload("CellMapping", _field(destination, "cell")),
    }
    present = {key: value for key, value in parts.items() if value is not None}
    aggregates = [",".join(uuids) for uuids in member_of] or None
    return OBJECTS.make("DestinationPayload", "1.0", {**present, "aggregates": aggregates})


def versioned(spec: Mapping[str, object], member_of: Sequence[Sequence[str]]) -> Envelope | None:
    image, group, retry = spec.get("image"), spec.get("instance_group"), spec.get("retry")
    properties = OBJECTS.make(
        "ImageMetaPropsPayload", "1.20", OBJECTS.fields(_field(image, "properties")) or {}
    )
    tried = [_field(node, "hypervisor_hostname") for node in _field(_field(retry, "hosts"), "objects") or ()]
    security_groups = _field(spec.get("security_groups"), "objects") or ()
    return _payload(
        "RequestSpec",
        spec,
        flavor=_payload("Flavor", spec.get("flavor")),
        image=_payload("ImageMeta", image, properties=properties),
        instance_group=_payload("ServerGroup", group, rules=_field(group, "_rules") or {}),
        requested_destination=_destination(spec.get("requested_destination"), member_of),
        retry=_payload("SchedulerRetries", retry, hosts=tried),
        security_groups=[_field(entry, "uuid") or _field(entry, "name") for entry in security_groups],
        force_hosts=next(iter(_field(spec, "force_hosts") or ()), None),
        force_nodes=next(iter(_field(spec, "force_nodes") or ()), None),
        **_hardware(spec),
    )


def unversioned(spec: Mapping[str, object]) -> dict[str, object]:
    fields = OBJECTS.flattened(dict(spec))
    flavor = fields.get("flavor") or {}
    copied = ("numa_topology", "pci_requests", "project_id", "user_id", "availability_zone")
    server = {
        **{key: fields[key] for key in copied if key in fields},
        "uuid": fields.get("instance_uuid"),
        **{key: flavor.get(key) for key in ("root_gb", "ephemeral_gb", "memory_mb", "vcpus")},
    }
    legacy_spec = {"image": fields.get("image") or {}, "instance_properties": server, "instance_type": flavor}
    return {"request_spec": {"num_instances": fields.get("num_instances", 1), **legacy_spec}}


class Notifications:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._host = conf.host
        self._format = conf.notifications.notification_format
        self._unversioned = Notifier(conf)
        self._versioned = Notifier(conf, conf.notifications.versioned_notifications_topics)
        self.spool: Spool[Callable[[], None]] = Spool("notifications", call_each)
        metrics.watch_losses("notifications", lambda: self.spool.lost)

    def send(self, call: Call, member_of: Sequence[Sequence[str]], hosts: Sequence[str] = ()) -> None:
        """Queue `start`, and `end` too if `hosts` were chosen. `member_of` is from the Placement query."""
        if self._unversioned.enabled:
            self.spool.put(partial(self._send_both, call, member_of, hosts))

    def _send_both(self, call: Call, member_of: Sequence[Sequence[str]], hosts: Sequence[str]) -> None:
        spec = dict(call.request.spec)
        self._send(call, "start", spec, member_of)
        if not hosts:
            return
        if call.claims:
            spec["instance_uuid"] = call.servers[-1]
        group = _field(spec, "instance_group")
        if OBJECTS.is_envelope(group):
            spec["instance_group"] = OBJECTS.patched(group, hosts=[*(_field(group, "hosts") or ()), *hosts])
        self._send(call, "end", spec, member_of)

    def _send(
        self, call: Call, phase: str, spec: Mapping[str, object], member_of: Sequence[Sequence[str]]
    ) -> None:
        context, event = call.message.identity(), f"{_EVENT}.{phase}"
        if self._format != "versioned":
            self._unversioned.send(context, "info", f"{wire.TOPIC}.{self._host}", event, unversioned(spec))
        if self._format != "unversioned":
            payload = versioned(spec, member_of) or {}
            self._versioned.send(context, "info", f"{wire.SCHEDULER}:{self._host}", event, payload)

"""Derive PCI requests from a flavor's `pci_passthrough:alias`, as nova-api does."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

import os_resource_classes
import os_traits
from oslo_utils.strutils import bool_from_string

from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.pci.requests import NUMA_POLICIES
from schedsvc.compute.query.features import Features
from schedsvc.compute.request import Flavor
from schedsvc.engine import fields
from schedsvc.engine.envelopes import Envelope
from schedsvc.engine.fields import BadField

_SPEC = "pci_passthrough:alias"
_OPTION = "[pci] alias"
_MAX_DEVICES = 1024


@dataclass(slots=True)
class Alias:
    numa_policy: str = "legacy"
    specs: list[dict[str, str]] = field(default_factory=list)
    """Alternative device specs, of which a device must match one."""


def read_aliases(lines: Sequence[str]) -> dict[str, Alias]:
    aliases: dict[str, Alias] = {}
    for line in lines:
        try:
            spec = fields.text_values(json.loads(line), _OPTION)
            name = spec.pop("name").strip()
        except (ValueError, KeyError, RecursionError):
            raise BadField(_OPTION, "a JSON object of text values, with a name", line) from None
        if "device_type" in spec:
            spec["dev_type"] = spec.pop("device_type")
        if "live_migratable" in spec:
            spec["live_migratable"] = str(bool_from_string(spec["live_migratable"])).lower()
        aliases.setdefault(name, Alias(spec.pop("numa_policy", "legacy"))).specs.append(spec)
    return aliases


def _device_counts(flavor: Flavor) -> list[tuple[str, int]]:
    """Return each alias that the flavor requests, with its number of devices."""
    if _SPEC not in flavor.extra_specs:
        return []
    pairs = [entry.partition(":") for entry in flavor.extra_specs[_SPEC].split(",")]
    counts = [(name.strip(), fields.whole(count, f"the count in {_SPEC}")) for name, _, count in pairs]
    if sum(count for _, count in counts) > _MAX_DEVICES:
        raise BadField(_SPEC, f"at most {_MAX_DEVICES} devices", flavor.extra_specs[_SPEC])
    return counts


def _resource_class(spec: dict[str, str]) -> str | None:
    if name := spec.get("resource_class", "").upper():
        known = name in os_resource_classes.STANDARDS or os_resource_classes.is_custom(name)
        return name if known else str(os_resource_classes.normalize_name(name))
    if "vendor_id" in spec and "product_id" in spec:
        return f"CUSTOM_PCI_{spec['vendor_id']}_{spec['product_id']}".upper()
    return None


def _traits(spec: dict[str, str]) -> list[str]:
    standard, others = os_traits.check_traits(spec["traits"].split(",") if spec.get("traits") else [])
    custom = (n if os_traits.is_custom(n) else os_traits.normalize_name(n) for n in map(str.upper, others))
    return sorted({*standard, *custom})


def request_groups(pci_requests: object) -> list[dict[str, object]]:
    """Return one request group for each device of an alias, as Nova asks with `pci_in_placement`."""
    groups: list[dict[str, object]] = []
    for request in (OBJECTS.flattened(pci_requests) or {}).get("requests", ()):
        if request.get("alias_name") is not None and (resource := _resource_class(request["spec"][0])):
            group = {"resources": {resource: 1}, "required_traits": _traits(request["spec"][0])}
            groups += [
                {**group, "requester_id": f"{request['request_id']}-{n}"} for n in range(request["count"])
            ]
    return groups


def requests(features: Features, alias_lines: Sequence[str]) -> Envelope:
    """Return a request spec's `pci_requests`.

    An undefined alias matches any device, because aliases may be defined only in nova-api's configuration.
    """
    counts = _device_counts(features.flavor)
    aliases = read_aliases(alias_lines) if counts else {}
    policy = features.value("hw:pci_numa_affinity_policy", NUMA_POLICIES)
    envelopes: list[Envelope] = []
    for number, (name, count) in enumerate(counts):
        alias, request_id = aliases.get(name, Alias(specs=[{}])), str(uuid.UUID(int=number))
        data = {
            "count": count,
            "spec": alias.specs,
            "alias_name": name,
            "numa_policy": policy or alias.numa_policy,
            "request_id": request_id,
        }
        envelopes.append(OBJECTS.make("InstancePCIRequest", "1.4", data))
    return OBJECTS.make("InstancePCIRequests", "1.1", {"requests": envelopes})

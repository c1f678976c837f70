"""Validate the request, flavors and volume types of a case, and give their keys the case format's names."""

from collections.abc import Mapping

from schedsvc.compute.query import pci_aliases
from schedsvc.engine import fields
from schedsvc.engine.text import plain
from schedsvc.snapshot import case_keys, cases, client_output
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.residents import Server, Volume

SECTION_OF = {"volume": "volume_types", "compute": "flavors"}
"""By kind, the key under which a case lists its volume types or flavors."""

_FORMATS = {
    "volume": (client_output.volume_type, case_keys.VOLUME_TYPE),
    "compute": (client_output.flavor, case_keys.FLAVOR),
}
_NESTED_KEYS = {
    "image": case_keys.IMAGE,
    "instance_group": case_keys.GROUP,
    "requested_destination": case_keys.DESTINATION,
}
POLICIES = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")


def _flavor_or_type(kind: str, value: object, path: str) -> dict[str, object]:
    rename, known = _FORMATS[kind]
    try:
        renamed = rename(fields.mapping(value, path))
    except client_output.BadFormat as error:
        raise CaseError(f"{path} {error}") from None
    case_keys.require(renamed, known, path)
    return renamed


def flavors_or_types(document: Mapping[str, object]) -> dict[str, dict[str, object]]:
    """Return a case's flavors or volume types by name. It may hold them by name, or as the client's list."""
    key = SECTION_OF[kind := cases.kind_of(document)]
    if isinstance(section := document.get(key), list):
        items = [_flavor_or_type(kind, item, f"{key}[{index}]") for index, item in enumerate(section)]
        return {fields.text(item.get("name"), f"each name in {key}"): item for item in items}
    return {
        name: {"name": name, **_flavor_or_type(kind, item, f"{key}.{plain(name)}")}
        for name, item in fields.optional_mapping(section, key).items()
    }


def find(by_name: Mapping[str, Mapping[str, object]], name: str, what: str) -> dict[str, object]:
    """Return the flavor or volume type with this name or id. `what` names its kind in the error."""
    if name in by_name:
        return dict(by_name[name])
    for item in by_name.values():
        if name == item.get("flavorid", item.get("id")):
            return dict(item)
    raise cases.no_such(what, name, by_name)


def with_specs(template: Mapping[str, object], added: Mapping[str, str]) -> dict[str, object]:
    specs = fields.optional_mapping(template.get("extra_specs"), "extra_specs")
    return {**template, "extra_specs": {**specs, **added}}


def normalized(kind: str, request: Mapping[str, object]) -> dict[str, object]:
    """Return a copy of the request whose flavor or volume type has the case format's key names."""
    key = "volume_type" if kind == "volume" else "flavor"
    if not isinstance(request.get(key), dict):
        return dict(request)
    return {**request, key: _flavor_or_type(kind, request[key], f"request.{key}")}


def volume(document: Mapping[str, object]) -> dict[str, object]:
    case_keys.require(document, case_keys.VOLUME | {"scheduler_hints"}, "request")
    return normalized("volume", document)


def server(document: Mapping[str, object]) -> dict[str, object]:
    case_keys.require(document, case_keys.REQUEST_SPEC, "request")
    request = normalized("compute", document)
    nested = {key: part for key in _NESTED_KEYS if isinstance(part := document.get(key), dict)}
    for key, part in nested.items():
        case_keys.require(part, _NESTED_KEYS[key], f"request.{key}")
    if (policy := nested.get("instance_group", {}).get("policy")) and policy not in POLICIES:
        raise CaseError(f"request.instance_group.policy must be one of {', '.join(POLICIES)}")
    if "is_bfv" in document:
        request["is_bfv"] = cases.flag(document["is_bfv"], "request.is_bfv")
    return request


def hints_of(resident: Server) -> dict[str, list[str]]:
    hints = resident.scheduler_hints or {}
    return {key: [value] if isinstance(value, str) else value for key, value in hints.items()}


def of_server(
    resident: Server, flavors: Mapping[str, Mapping[str, object]], in_placement: bool
) -> dict[str, object]:
    """Return the server's request in the case format, without its group."""
    flavor = find(flavors, resident.flavor, "flavor") if isinstance(resident.flavor, str) else resident.flavor
    groups = pci_aliases.request_groups(resident.pci_requests) if in_placement else []
    hardware = ("numa_topology", "network_metadata", "pci_requests")
    return {
        "flavor": flavor,
        "image": {"disk_format": resident.disk_format, "properties": dict(resident.image_properties or {})},
        "project_id": resident.project_id,
        "availability_zone": resident.availability_zone,
        "is_bfv": resident.is_bfv,
        "scheduler_hints": hints_of(resident),
        "requested_resources": [*(resident.requested_resources or ()), *groups],
        **{key: value for key in hardware if (value := getattr(resident, key))},
    }


def of_volume(resident: Volume, types: Mapping[str, Mapping[str, object]]) -> dict[str, object]:
    """Return the request with which the volume would be migrated, in the case format."""
    return {
        "size": resident.size,
        "volume_type": find(types, resident.volume_type, "volume type") if resident.volume_type else {},
        "availability_zone": resident.availability_zone,
        "project_id": resident.project_id,
    }

"""Check a request that a person wrote, and give the client's flavors and types their names in a case."""

from collections.abc import Mapping
from typing import Any

from schedsvc.engine.text import plain
from schedsvc.snapshot import case_keys, cases, client_output
from schedsvc.snapshot.cases import CaseError, expect

_ITEMS = {
    "volume": (client_output.volume_type, case_keys.VOLUME_TYPE),
    "compute": (client_output.flavor, case_keys.FLAVOR),
}
_PARTS = {
    "image": case_keys.IMAGE,
    "instance_group": case_keys.GROUP,
    "requested_destination": case_keys.DESTINATION,
}
_POLICIES = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")


def item(kind: str, given: object, where: str) -> dict[str, Any]:
    """A volume type or a flavor."""
    rename, known = _ITEMS[kind]
    try:
        renamed = rename(expect(given, dict, where))
    except client_output.Unusable as error:
        raise CaseError(f"{where} {error}") from None
    case_keys.require(renamed, known, where)
    return renamed


def menu(kind: str, given: object, where: str) -> dict[str, dict[str, Any]]:
    """Volume types or flavors by name, from an object of that shape or from the client's list."""
    if isinstance(given, list):
        items = [item(kind, each, f"{where}[{index}]") for index, each in enumerate(given)]
        return {expect(each.get("name"), str, f"each name in {where}"): each for each in items}
    named = cases.optional(given, dict, where).items()
    return {name: {"name": name, **item(kind, each, f"{where}.{plain(name)}")} for name, each in named}


def with_item(kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    key = "volume_type" if kind == "volume" else "flavor"
    if not isinstance(given.get(key), dict):
        return dict(given)
    return {**given, key: item(kind, given[key], f"request.{key}")}


def volume(given: Mapping[str, Any]) -> dict[str, Any]:
    case_keys.require(given, case_keys.VOLUME | {"scheduler_hints"}, "request")
    return with_item("volume", given)


def server(given: Mapping[str, Any]) -> dict[str, Any]:
    case_keys.require(given, case_keys.REQUEST_SPEC, "request")
    request = with_item("compute", given)
    parts = {key: part for key in _PARTS if isinstance(part := given.get(key), dict)}
    for key, part in parts.items():
        case_keys.require(part, _PARTS[key], f"request.{key}")
    if (policy := parts.get("instance_group", {}).get("policy")) and policy not in _POLICIES:
        raise CaseError(f"request.instance_group.policy must be one of {', '.join(_POLICIES)}")
    if "is_bfv" in given:
        request["is_bfv"] = cases.flag(given["is_bfv"], "request.is_bfv")
    return request

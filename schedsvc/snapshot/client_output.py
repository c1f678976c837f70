"""Recognize flavors, volume types and pools as `openstack ... -f json` and the APIs print them."""

import re
from collections.abc import Mapping

from schedsvc.engine.text import quoted

_SHARED_NAMES = {
    "ID": "id",
    "Name": "name",
    "Description": "description",
    "Is Public": "is_public",
    "Properties": "extra_specs",
    "properties": "extra_specs",
    "access_project_ids": "projects",
}
_FLAVOR_NAMES = {
    **_SHARED_NAMES,
    "RAM": "memory_mb",
    "ram": "memory_mb",
    "Disk": "root_gb",
    "disk": "root_gb",
    "Ephemeral": "ephemeral_gb",
    "ephemeral": "ephemeral_gb",
    "OS-FLV-EXT-DATA:ephemeral": "ephemeral_gb",
    "VCPUs": "vcpus",
    "Swap": "swap",
    "RXTX Factor": "rxtx_factor",
    "OS-FLV-DISABLED:disabled": "disabled",
    "is_disabled": "disabled",
    "os-flavor-access:is_public": "is_public",
    "original_name": "name",
}
_TYPE_NAMES = {**_SHARED_NAMES, "os-volume-type-access:is_public": "is_public"}
_IRRELEVANT = ("links", "location", "encryption", "Encryption")
_PAIR = re.compile(r"([^=]+)='(.*?)'(?:, |$)")
_TAKE_A_SNAPSHOT = "Run `schedsvc snapshot -o FILE` where the scheduler's configuration is, and use that file"


class BadFormat(ValueError):
    """The message continues a sentence that starts with the path of the flavor or volume type."""


def _parse_properties(text: str) -> dict[str, str]:
    """Parse `a='1', b='2'`, the form in the client's tables and in its older releases' JSON."""
    if len(text) > 65_536 or _PAIR.sub("", text.strip()):
        raise BadFormat(f"has the properties {quoted(text)}, which are not like a='1', b='2'")
    return dict(_PAIR.findall(text.strip()))


def _renamed(item: Mapping[str, object], names: Mapping[str, str], command: str) -> dict[str, object]:
    if "Name" in item and "Properties" not in item:
        raise BadFormat(f"is from `openstack {command} list`, which shows extra specs only with --long")
    renamed: dict[str, object] = {}
    for key, value in item.items():
        name = names.get(key, key)
        if name == "extra_specs" and key != name and isinstance(value, str):
            value = _parse_properties(value)
        if key not in _IRRELEVANT and renamed.setdefault(name, value) != value:
            first = next(other for other in item if names.get(other, other) == name)
            if first != key:
                raise BadFormat(f"has both {first} and {key}, which mean the same and differ; remove one")
    return renamed


def flavor(item: Mapping[str, object]) -> dict[str, object]:
    return _renamed(item, _FLAVOR_NAMES, "flavor")


def volume_type(item: Mapping[str, object]) -> dict[str, object]:
    return _renamed(item, _TYPE_NAMES, "volume type")


def why_not_a_case(document: object) -> str | None:
    """If this is one of the client's lists, or an entry of one, say why it cannot describe a fleet."""
    if isinstance(document, dict) and document.keys() == {"pools"}:
        document = document["pools"]
    entry = document[0] if isinstance(document, list) and document else document
    keys = {key.lower() for key in entry} if isinstance(entry, dict) else set()
    if keys & {"service", "hosts", "host", "requests"}:
        return None
    if "hypervisor hostname" in keys:
        return (
            f"this is the openstack client's hypervisor list, which has too few figures. {_TAKE_A_SNAPSHOT}"
        )
    if "name" not in keys:
        return None
    if keys == {"name"} or keys & {"capabilities", "protocol"}:
        return (
            "this is the openstack client's pool list, which lacks the zones, the work in flight and the "
            f"scheduler's options. {_TAKE_A_SNAPSHOT}"
        )
    if keys & {"is public", "is_public", "ram"}:
        what, key = ("flavors", "flavors") if "ram" in keys else ("volume types", "volume_types")
        return f"these are the openstack client's {what}. Put them under {key} in a case, or in its request"
    return None

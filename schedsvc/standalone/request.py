"""Read the requests of the RPC API, naming the field at fault."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from schedsvc.compute import reading
from schedsvc.compute.reading import BadField
from schedsvc.compute.request import ComputeRequest, Destination
from schedsvc.config.loading import nearest
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import plain, quoted
from schedsvc.standalone.drivers.vsa import TYPE_SPEC, VsaScheduler
from schedsvc.standalone.model import AnyRequest, NetworkRequest, SetRequest
from schedsvc.standalone.settings import Settings

MAX_RESOURCES = 1000
MAX_BYTES = 64 << 10
MAX_NESTING = 16
MAX_FIGURE = 2**31 - 1

TOPIC_OF = {
    "create_volume": "volume",
    "create_volumes": "volume",
    "run_instance": "compute",
    "set_network_host": "network",
}
METHOD_OF = {"volume": "create_volume", "compute": "run_instance", "network": "set_network_host"}

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_COMMON = ("id", "availability_zone", "project_id", "metadata")
_FIELDS = {
    "volume": (*_COMMON, "size", "volume_type", "scheduler_hints"),
    "compute": (*_COMMON, "ids", "flavor", "image", "scheduler_hints", "instance_group", "ignore_hosts"),
    "network": _COMMON,
}
_GROUP_POLICIES = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")


@dataclass(frozen=True, slots=True)
class Caller:
    is_admin: bool = False
    project_id: str | None = None


@dataclass(frozen=True, slots=True)
class Item:
    """One volume, server or network."""

    id: str
    document: Mapping[str, Any]
    """Its request with the defaults filled in: what is stored, and what its backend gets."""
    request: AnyRequest


@dataclass(frozen=True, slots=True)
class Order:
    """Placed whole or not at all."""

    method: str
    topic: str
    items: Sequence[Item]

    @property
    def ids(self) -> list[str]:
        return [item.id for item in self.items]

    def arguments(self) -> dict[str, Any]:
        """For asking another scheduler the same."""
        if self.method == "create_volumes":
            return {"requests": [item.document for item in self.items]}
        document = dict(self.items[0].document)
        if self.topic == "compute":
            del document["id"]
            document["ids"] = self.ids
        return {"request": document}


def is_id(value: object) -> bool:
    return isinstance(value, str) and _ID.fullmatch(value) is not None


def identifier(value: object, where: str) -> str:
    if not is_id(value):
        raise BadField(where, "1 to 64 letters, digits or any of ._-", value)
    return str(value)


def salvage_ids(args: Mapping[str, Any]) -> list[str]:
    """The ids under which a malformed request's sender will look for its fault."""
    listed = args.get("requests")
    found: list[object] = []
    for each in listed if isinstance(listed, list) else [args.get("request")]:
        if isinstance(each, dict):
            found += each["ids"] if isinstance(each.get("ids"), list) else [each.get("id")]
    return list(dict.fromkeys(str(each) for each in found if is_id(each)))[: MAX_RESOURCES + 1]


def _too_deep(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_too_deep(each, levels - 1) for each in inner)


def _document(value: object, topic: str, caller: Caller) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadField("", "an object", value)
    for key in value.keys() - _FIELDS[topic]:
        raise InvalidRequest(
            f"{plain(key, 64)} is not a field; the nearest is {nearest(key[:64], _FIELDS[topic])}"
        )
    if _too_deep(value, MAX_NESTING):
        raise BadField("", f"nested at most {MAX_NESTING} levels deep", "more")
    if (size := len(json.dumps({**value, "ids": None}))) > MAX_BYTES:
        raise BadField("", f"at most {MAX_BYTES} bytes", size)
    reading.mapping(value.get("metadata"), "metadata")
    zone = reading.text(value.get("availability_zone"), "availability_zone")
    if zone and ":" in zone:
        if not zone.partition(":")[2]:
            raise BadField("availability_zone", "a zone, or zone:host", zone)
        if not caller.is_admin:
            raise InvalidRequest("availability_zone: only an administrator may force zone:host")
    project_id = reading.text(value.get("project_id"), "project_id") or caller.project_id
    return {**value, "availability_zone": zone or None, "project_id": project_id}


def _where_to(document: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The zone, or else the forced host."""
    zone, _, host = (document["availability_zone"] or "").partition(":")
    return (None, host) if host else (zone or None, None)


def _volume_type(value: object, settings: Settings) -> dict[str, Any] | None:
    value = settings.default_volume_type if value in (None, "") else value
    if isinstance(value, str):
        if value not in (known := settings.volume_types):
            hint = f"the nearest is {nearest(value[:64], known)}" if known else "none is configured"
            raise InvalidRequest(f"volume_type {quoted(value)} is not a known type; {hint}")
        return {"name": value, "extra_specs": dict(known[value])}
    if value is None:
        return None
    given = reading.mapping(value, "volume_type")
    return {
        "name": reading.text(given.get("name"), "volume_type.name"),
        "extra_specs": reading.text_values(given.get("extra_specs"), "volume_type.extra_specs"),
    }


def _volumes(document: dict[str, Any], settings: Settings) -> list[Item]:
    volume_type = document["volume_type"] = _volume_type(document.get("volume_type"), settings)
    specs = volume_type["extra_specs"] if volume_type else {}
    whole_drive = TYPE_SPEC in specs and isinstance(settings.drivers["volume"], VsaScheduler)
    size = document["size"] = reading.whole(document.get("size"), "size", least=0 if whole_drive else 1)
    if size > MAX_FIGURE:
        raise BadField("size", f"at most {MAX_FIGURE} gigabytes", size)
    of_type = tuple(filter(None, map(str.strip, specs.get("RESKEY:availability_zones", "").split(","))))
    if not (document["availability_zone"] or of_type):
        document["availability_zone"] = settings.default_zones["volume"]
    zone, host = _where_to(document)
    if zone and of_type and zone not in of_type:
        raise BadField("availability_zone", f"one of the type's zones, {plain(', '.join(of_type))}", zone)
    request = SetRequest(
        size,
        availability_zones=(zone,) if zone else () if host else of_type,
        volume_type=volume_type or {},
        extra_specs=specs,
        properties={key: document.get(key) for key in (*_COMMON, "size")},
        hints=reading.mapping(document.get("scheduler_hints"), "scheduler_hints"),
        forced_host=host,
    )
    return [Item(identifier(document.get("id"), "id"), document, request)]


def _check_server(request: ComputeRequest) -> None:
    for key in request.hints:
        if key.startswith("_nova"):
            raise InvalidRequest(f"scheduler_hints.{plain(key)} is Nova's own, and would skip filters")
    if request.group and request.group.policy not in _GROUP_POLICIES:
        raise BadField("instance_group.policy", f"one of {', '.join(_GROUP_POLICIES)}", request.group.policy)
    for key in ("vcpus", "memory_mb", "root_gb", "ephemeral_gb"):
        if (figure := getattr(request.flavor, key)) > MAX_FIGURE:
            raise BadField(f"flavor.{key}", f"at most {MAX_FIGURE}", figure)


def _servers(document: dict[str, Any], settings: Settings) -> list[Item]:
    if "ids" not in document:
        ids = [identifier(document.get("id"), "id")]
    elif "id" in document:
        raise InvalidRequest("ids cannot be given together with id")
    else:
        ids = [identifier(each, "ids") for each in _some(document.pop("ids"), "ids")]
    document["availability_zone"] = document["availability_zone"] or settings.default_zones["compute"]
    zone, host = _where_to(document)
    request = replace(reading.read_request(document), availability_zone=zone, destination=Destination(host))
    _check_server(request)
    return [Item(each, {**document, "id": each}, replace(request, server=each)) for each in ids]


def _networks(document: dict[str, Any], settings: Settings) -> list[Item]:
    return [Item(identifier(document.get("id"), "id"), document, NetworkRequest(*_where_to(document)))]


def _some(value: object, where: str) -> list[Any]:
    if not (isinstance(value, list) and 0 < len(value) <= MAX_RESOURCES):
        raise BadField(where, f"a list of 1 to {MAX_RESOURCES} entries", value)
    return value


def read(method: str, args: Mapping[str, Any], settings: Settings, caller: Caller) -> Order:
    topic = TOPIC_OF[method]
    reader = {"volume": _volumes, "compute": _servers, "network": _networks}[topic]
    given = {"request": args.get("request")}
    if method == "create_volumes":
        given = {f"requests[{n}]": each for n, each in enumerate(_some(args.get("requests"), "requests"))}
    items: dict[str, Item] = {}
    for where, value in given.items():
        try:
            for item in reader(_document(value, topic, caller), settings):
                if items.setdefault(item.id, item) is not item:
                    raise InvalidRequest(f"id {quoted(item.id)} is listed twice")
        except InvalidRequest as error:
            raise InvalidRequest(f"{where}{'' if str(error)[0] == ' ' else '.'}{error}") from None
    return Order(method, topic, list(items.values()))

"""Parses the requests of the RPC API. Each error names the invalid field."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from schedsvc.compute import reading
from schedsvc.compute.request import ComputeRequest, Destination
from schedsvc.config.loading import nearest
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.fields import BadField
from schedsvc.engine.text import plain, quoted
from schedsvc.standalone.drivers.vsa import TYPE_SPEC, VsaScheduler
from schedsvc.standalone.model import AnyRequest, NetworkRequest, SetRequest
from schedsvc.standalone.settings import Settings

MAX_RESOURCES = 1000
MAX_BYTES = 64 << 10
MAX_NESTING = 16
MAX_AMOUNT = 2**31 - 1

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
class Resource:
    """One volume, server or network that a caller asks for."""

    id: str
    document: Mapping[str, object]
    """The caller's request with defaults filled in. It is stored, and sent to the chosen backend."""
    request: AnyRequest


@dataclass(frozen=True, slots=True)
class Request:
    """A request for one or more resources, of which either all or none are placed."""

    method: str
    topic: str
    items: Sequence[Resource]

    @property
    def ids(self) -> list[str]:
        return [item.id for item in self.items]

    def arguments(self) -> dict[str, object]:
        """Return the RPC arguments that send the same request to another scheduler."""
        if self.method == "create_volumes":
            return {"requests": [item.document for item in self.items]}
        document = dict(self.items[0].document)
        if self.topic == "compute":
            del document["id"]
            document["ids"] = self.ids
        return {"request": document}


def is_id(value: object) -> bool:
    return isinstance(value, str) and _ID.fullmatch(value) is not None


def identifier(value: object, path: str) -> str:
    if not is_id(value):
        raise BadField(path, "1 to 64 letters, digits or any of ._-", value)
    return str(value)


def salvage_ids(args: Mapping[str, object]) -> list[str]:
    """Return the valid ids in a malformed request, since its sender will look for the fault under them."""
    requests = args.get("requests")
    ids: list[object] = []
    for request in requests if isinstance(requests, list) else [args.get("request")]:
        if isinstance(request, dict):
            ids += request["ids"] if isinstance(request.get("ids"), list) else [request.get("id")]
    return list(dict.fromkeys(map(str, filter(is_id, ids))))[: MAX_RESOURCES + 1]


def _read_document(value: object, topic: str, caller: Caller) -> dict[str, object]:
    value = fields.mapping(value, "", most=fields.LARGEST)
    for key in value.keys() - _FIELDS[topic]:
        closest = nearest(key[:64], _FIELDS[topic])
        raise InvalidRequest(f"{plain(key, 64)} is not a field; the nearest is {closest}")
    if fields.too_deep([value], MAX_NESTING):
        raise BadField("", f"nested at most {MAX_NESTING} levels deep", "more")
    if (size := len(json.dumps({**value, "ids": None}))) > MAX_BYTES:
        raise BadField("", f"at most {MAX_BYTES} bytes", size)
    fields.optional_mapping(value.get("metadata"), "metadata")
    zone = fields.optional_text(value.get("availability_zone"), "availability_zone")
    if zone and ":" in zone:
        if not zone.partition(":")[2]:
            raise BadField("availability_zone", "a zone, or zone:host", zone)
        if not caller.is_admin:
            raise InvalidRequest("availability_zone: only an administrator may force zone:host")
    project_id = fields.optional_text(value.get("project_id"), "project_id") or caller.project_id
    return {**value, "availability_zone": zone or None, "project_id": project_id}


def _zone_and_host(document: Mapping[str, object]) -> tuple[str | None, str | None]:
    """Return the requested zone and the forced host. If a host is forced, the zone is ignored."""
    zone, _, host = str(document["availability_zone"] or "").partition(":")
    return (None, host) if host else (zone or None, None)


class _VolumeType(TypedDict):
    name: str | None
    extra_specs: dict[str, str]


def _volume_type(value: object, settings: Settings) -> _VolumeType | None:
    value = settings.default_volume_type if value in (None, "") else value
    if isinstance(value, str):
        if value not in (known := settings.volume_types):
            hint = f"the nearest is {nearest(value[:64], known)}" if known else "none is configured"
            raise InvalidRequest(f"volume_type {quoted(value)} is not a known type; {hint}")
        return {"name": value, "extra_specs": dict(known[value])}
    if value is None:
        return None
    inline_type = fields.optional_mapping(value, "volume_type")
    return {
        "name": fields.optional_text(inline_type.get("name"), "volume_type.name"),
        "extra_specs": fields.text_values(inline_type.get("extra_specs"), "volume_type.extra_specs"),
    }


def _read_volume(document: dict[str, object], settings: Settings) -> list[Resource]:
    volume_type = document["volume_type"] = _volume_type(document.get("volume_type"), settings)
    specs = volume_type["extra_specs"] if volume_type else {}
    whole_drive = TYPE_SPEC in specs and isinstance(settings.drivers["volume"], VsaScheduler)
    size = document["size"] = fields.whole(document.get("size"), "size", least=0 if whole_drive else 1)
    if size > MAX_AMOUNT:
        raise BadField("size", f"at most {MAX_AMOUNT} gigabytes", size)
    type_zones = tuple(filter(None, map(str.strip, specs.get("RESKEY:availability_zones", "").split(","))))
    if not (document["availability_zone"] or type_zones):
        document["availability_zone"] = settings.default_zones["volume"]
    zone, host = _zone_and_host(document)
    if zone and type_zones and zone not in type_zones:
        raise BadField("availability_zone", f"one of the type's zones, {plain(', '.join(type_zones))}", zone)
    request = SetRequest(
        size,
        availability_zones=(zone,) if zone else () if host else type_zones,
        volume_type=volume_type or {},
        extra_specs=specs,
        properties={key: document.get(key) for key in (*_COMMON, "size")},
        hints=fields.optional_mapping(document.get("scheduler_hints"), "scheduler_hints"),
        forced_host=host,
    )
    return [Resource(identifier(document.get("id"), "id"), document, request)]


def _check_server(request: ComputeRequest) -> None:
    for key in request.hints:
        if key.startswith("_nova"):
            raise InvalidRequest(f"scheduler_hints.{plain(key)} is reserved for Nova, as it skips filters")
    if request.group and request.group.policy not in _GROUP_POLICIES:
        raise BadField("instance_group.policy", f"one of {', '.join(_GROUP_POLICIES)}", request.group.policy)
    for key in ("vcpus", "memory_mb", "root_gb", "ephemeral_gb"):
        if (amount := getattr(request.flavor, key)) > MAX_AMOUNT:
            raise BadField(f"flavor.{key}", f"at most {MAX_AMOUNT}", amount)


def _read_servers(document: dict[str, object], settings: Settings) -> list[Resource]:
    if "ids" not in document:
        ids = [identifier(document.get("id"), "id")]
    elif "id" in document:
        raise InvalidRequest("ids cannot be given together with id")
    else:
        ids = [identifier(entry, "ids") for entry in _nonempty_list(document.pop("ids"), "ids")]
    document["availability_zone"] = document["availability_zone"] or settings.default_zones["compute"]
    zone, host = _zone_and_host(document)
    request = replace(reading.read_request(document), availability_zone=zone, destination=Destination(host))
    _check_server(request)
    return [Resource(id_, {**document, "id": id_}, replace(request, server=id_)) for id_ in ids]


def _read_network(document: dict[str, object], settings: Settings) -> list[Resource]:
    request = NetworkRequest(*_zone_and_host(document))
    return [Resource(identifier(document.get("id"), "id"), document, request)]


def _nonempty_list(value: object, path: str) -> list[object]:
    if not (isinstance(value, list) and 0 < len(value) <= MAX_RESOURCES):
        raise BadField(path, f"a list of 1 to {MAX_RESOURCES} entries", value)
    return value


def read_request(method: str, args: Mapping[str, object], settings: Settings, caller: Caller) -> Request:
    topic = TOPIC_OF[method]
    reader = {"volume": _read_volume, "compute": _read_servers, "network": _read_network}[topic]
    documents = {"request": args.get("request")}
    if method == "create_volumes":
        requests = _nonempty_list(args.get("requests"), "requests")
        documents = {f"requests[{index}]": request for index, request in enumerate(requests)}
    items: dict[str, Resource] = {}
    for path, value in documents.items():
        try:
            for item in reader(_read_document(value, topic, caller), settings):
                if items.setdefault(item.id, item) is not item:
                    raise InvalidRequest(f"id {quoted(item.id)} is listed twice")
        except InvalidRequest as error:
            raise InvalidRequest(f"{path}{'' if str(error)[0] == ' ' else '.'}{error}") from None
    return Request(method, topic, list(items.values()))

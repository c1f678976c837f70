"""Read a `select_destinations` call off the wire."""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from oslo_utils.uuidutils import is_uuid_like

from schedsvc.compute import reading
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.rpc.messages import Message

MAX_SERVERS = 10_000

_CELL_SECRETS = ("database_connection", "transport_url")


@dataclass(frozen=True, slots=True)
class Call:
    message: Message
    request: ComputeRequest
    spec: Mapping[str, Any] = field(repr=False)
    """The request spec as plain data, without the addresses of cells."""
    servers: tuple[str, ...]
    claims: bool
    """False for a rebuild, and for an old caller that names no servers."""
    wants_objects: bool = True
    wants_alternates: bool = False

    @property
    def is_move(self) -> bool:
        """Whether the server exists already."""
        return bool(self.request.destination.cell or self.request.ignore_hosts)

    @property
    def operation(self) -> str:
        return "rebuild" if self.request.is_rebuild else "move" if self.is_move else "boot"

    @property
    def request_id(self) -> str | None:
        return self.message.global_request_id


def _from_older_arguments(args: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the two plain dicts in which a request came before RPC version 4.3."""
    old = fields.optional_mapping(args.get("request_spec"), "request_spec")
    server = fields.optional_mapping(old.get("instance_properties"), "request_spec.instance_properties")
    given = fields.optional_mapping(args.get("filter_properties"), "filter_properties")
    group = given.get("instance_group")
    if not group and given.get("group_updated"):
        group = {key: given.get(f"group_{key}") for key in ("uuid", "policies", "hosts", "members")}
    from_server = ("numa_topology", "pci_requests", "project_id", "user_id", "availability_zone")
    about_hosts = ("ignore_hosts", "force_hosts", "force_nodes", "requested_destination")
    return {
        **{key: server.get(key) for key in from_server},
        **{key: given.get(key) for key in (*about_hosts, "scheduler_hints", "retry")},
        "instance_uuid": server.get("uuid"),
        "instance_group": group,
        "num_instances": old.get("num_instances"),
        "flavor": old.get("instance_type"),
        "image": old.get("image"),
    }


def _without_secrets(value: Any) -> Any:
    """Remove the cells' URLs at any depth, because an error message may quote any value."""
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items() if key not in _CELL_SECRETS}
    return [_without_secrets(item) for item in value] if isinstance(value, list) else value


def decode(message: Message) -> Call:
    args = message.args
    given = OBJECTS.fields(args["spec_obj"]) if "spec_obj" in args else _from_older_arguments(args)
    spec_obj = fields.optional_mapping(given, "spec_obj")
    try:
        spec = _without_secrets(OBJECTS.flattened(spec_obj))
    except (AttributeError, RecursionError):
        raise InvalidRequest("spec_obj holds an object with no fields, or is nested too deeply") from None
    request = replace(reading.read_request(spec, spec_obj), seed=random.getrandbits(48))
    named = fields.texts(args.get("instance_uuids"), "instance_uuids")
    count = len(named) or fields.whole(spec.get("num_instances"), "num_instances", 1, least=1)
    if count > MAX_SERVERS:
        raise InvalidRequest(f"one request may place at most {MAX_SERVERS} servers, not {count}")
    if not all(len(each) == 36 and is_uuid_like(each) for each in named) or len(set(named)) < len(named):
        raise fields.BadField("instance_uuids", "a list of different UUIDs", list(named))
    objects = bool(args.get("return_objects"))
    return Call(
        message,
        request,
        spec,
        named or (request.server, *(f"{request.server}#{n}" for n in range(1, count))),
        claims=bool(named) and not request.is_rebuild,
        wants_objects=objects,
        wants_alternates=objects and bool(args.get("return_alternates")),
    )

"""Validate the arguments of Cinder's RPC calls, which are either versioned objects or plain dicts."""

from collections.abc import Mapping
from typing import Any

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.fields import BadField
from schedsvc.engine.fields import name as name
from schedsvc.engine.text import quoted
from schedsvc.volume.cinder_objects import OBJECTS
from schedsvc.volume.request import VolumeRequest

MAX_SIZE = 2**31 - 1  # The width of Cinder's `size` column.


def fields(value: object, path: str, optional: bool = False) -> dict[str, Any]:
    if value is None and optional:
        return {}
    if not isinstance(unwrapped := OBJECTS.fields(value), dict):
        raise BadField(path, "an object", unwrapped)
    return unwrapped


def envelope(value: object, path: str) -> dict[str, Any]:
    """Return the fields of an argument that will be forwarded, and so must be a versioned object."""
    if not OBJECTS.is_envelope(value):
        raise InvalidRequest(f"{path} must be a versioned object, not {type(value).__name__}")
    return fields(value, path)


def size(value: object, path: str) -> int:
    number = int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 12 else value
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, bool) or not isinstance(number, int) or not 0 <= number <= MAX_SIZE:
        raise BadField(path, "a whole number of gigabytes", value)
    return number


def _names(value: object, path: str) -> tuple[str, ...]:
    if value is not None and not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise BadField(path, "a list of names", value)
    return tuple(value or ())


def identifier(value: object) -> str | None:
    """Return `value` if it could be the id of a database row, or else None."""
    fits = isinstance(value, str) and 0 < len(value) <= 36 and value.isascii() and value.isprintable()
    return str(value) if fits else None


def queue_name(resource: Mapping[str, object], path: str) -> str:
    return name(resource.get("cluster_name") or resource.get("host"), f"the host of {path}")


def extra_specs(volume_type: Mapping[str, object]) -> dict[str, str | None]:
    specs = fields(volume_type.get("extra_specs"), "extra_specs", optional=True)
    for key, value in specs.items():
        if value is not None and not isinstance(value, str):
            raise BadField(f"the extra spec {quoted(key)}", "text", value)
    return specs


def request(operation: str, request_spec: object, filter_properties: object) -> VolumeRequest:
    spec = fields(request_spec, "request_spec")
    properties = fields(spec.get("volume_properties"), "request_spec.volume_properties")
    volume_type = fields(spec.get("volume_type"), "request_spec.volume_type", optional=True)
    filter_props = fields(filter_properties, "filter_properties", optional=True)
    retry = fields(filter_props.get("retry"), "filter_properties.retry", optional=True)
    zones = _names(spec.get("availability_zones"), "request_spec.availability_zones")
    # A plain spec without `resource_properties` names no zone, so a migration may change the zone.
    whole_resource = OBJECTS.is_envelope(request_spec) or operation == "create_group"
    resource = (
        properties if whole_resource else fields(spec.get("resource_properties"), "resource_properties", True)
    )
    if not zones and resource.get("availability_zone"):
        zones = (name(resource["availability_zone"], "availability_zone"),)
    return VolumeRequest(
        size=size(properties.get("size"), "the size"),
        operation=operation,
        availability_zones=zones,
        volume_type=volume_type,
        extra_specs=extra_specs(volume_type),
        properties=properties,
        hints=fields(filter_props.get("scheduler_hints"), "scheduler_hints", optional=True),
        tried=_names(retry.get("backends", retry.get("hosts")), "retry.backends"),
        origin={"request_spec": request_spec, "filter_properties": filter_props},
    )


def from_volume(volume: Mapping[str, object]) -> dict[str, object]:
    """Build a request spec from a volume, for a caller that sent none."""
    return {
        "volume_id": volume.get("id"),
        "volume_properties": volume,
        "resource_properties": volume,
        "volume_type": volume.get("volume_type"),
    }

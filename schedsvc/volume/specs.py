"""Read requests off the wire. Some arrive as versioned objects and some as plain dicts."""

from collections.abc import Mapping
from typing import Any

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted
from schedsvc.volume.cinder_objects import OBJECTS
from schedsvc.volume.request import VolumeRequest

MAX_SIZE = 2**31 - 1  # The width of Cinder's `size` column.


def fields(value: object, what: str, optional: bool = False) -> dict[str, Any]:
    if value is None and optional:
        return {}
    found = OBJECTS.fields(value)
    if not isinstance(found, dict):
        raise InvalidRequest(f"{what} must be an object, not {quoted(found)}")
    return found


def envelope(value: Any, what: str) -> dict[str, Any]:
    """The fields of an argument that is to be passed on, and so must be a versioned object."""
    if not OBJECTS.is_envelope(value):
        raise InvalidRequest(f"{what} must be a versioned object, not {type(value).__name__}")
    return fields(value, what)


def size(value: object, what: str) -> int:
    number = int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 12 else value
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, bool) or not isinstance(number, int) or not 0 <= number <= MAX_SIZE:
        raise InvalidRequest(f"{what} must be a whole number of gigabytes, not {quoted(value)}")
    return number


def name(value: object, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidRequest(f"{what} must be a name, not {quoted(value)}")
    return value


def names(value: object, what: str) -> tuple[str, ...]:
    if value is not None and not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise InvalidRequest(f"{what} must be a list of names, not {quoted(value)}")
    return tuple(value or ())


def identifier(value: object) -> str | None:
    """`value`, if it could be a row's id."""
    fits = isinstance(value, str) and 0 < len(value) <= 36 and value.isascii() and value.isprintable()
    return str(value) if fits else None


def queue_name(resource: Mapping[str, Any], what: str) -> str:
    return name(resource.get("cluster_name") or resource.get("host"), f"the host of {what}")


def extra_specs(volume_type: Mapping[str, Any]) -> dict[str, str | None]:
    specs = fields(volume_type.get("extra_specs"), "extra_specs", optional=True)
    for key, value in specs.items():
        if value is not None and not isinstance(value, str):
            raise InvalidRequest(f"the extra spec {quoted(key)} must be text, not {quoted(value)}")
    return specs


def request(operation: str, request_spec: object, filter_properties: object) -> VolumeRequest:
    spec = fields(request_spec, "request_spec")
    properties = fields(spec.get("volume_properties"), "request_spec.volume_properties")
    volume_type = fields(spec.get("volume_type"), "request_spec.volume_type", optional=True)
    given = fields(filter_properties, "filter_properties", optional=True)
    retry = fields(given.get("retry"), "filter_properties.retry", optional=True)
    zones = names(spec.get("availability_zones"), "request_spec.availability_zones")
    # A plain spec with no `resource_properties` asks for no zone. So a migration may leave the volume's.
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
        hints=fields(given.get("scheduler_hints"), "scheduler_hints", optional=True),
        tried=names(retry.get("backends", retry.get("hosts")), "retry.backends"),
        origin={"request_spec": request_spec, "filter_properties": given},
    )


def from_volume(volume: Mapping[str, Any]) -> dict[str, Any]:
    """A request spec for a sender that gave none."""
    return {
        "volume_id": volume.get("id"),
        "volume_properties": volume,
        "resource_properties": volume,
        "volume_type": volume.get("volume_type"),
    }

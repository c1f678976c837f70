"""Read the fields of Nova's NUMA and PCI objects, with the conversions that Nova's field types make."""

import math
from collections.abc import Mapping
from typing import Any

from schedsvc.engine import fields
from schedsvc.engine.text import quoted

PARSE_ERRORS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""The exceptions that reading JSON of the wrong structure can raise."""


def fields_of(envelope: object, name: str) -> Mapping[str, object]:
    """Return the fields of a serialized versioned object, which must be of the class `name`."""
    if isinstance(envelope, Mapping) and envelope.get("nova_object.name") == name:
        return fields.mapping(envelope.get("nova_object.data"), name)
    raise ValueError(f"{quoted(envelope)} is not a {name} object")


def integer(
    data: Mapping[str, object], name: str, default: int | None = None, least: int = -fields.LARGEST
) -> int:
    value = data.get(name, default)
    if isinstance(value, (bool, float)) and math.isfinite(value):
        value = int(value)
    return fields.whole(value, name, least=least)


def optional_integer(data: Mapping[str, object], name: str) -> int | None:
    return None if data.get(name) is None else integer(data, name)


def list_field(data: Mapping[str, object], name: str) -> list[object]:
    """Return a list field. It is empty if unset, as newer fields are in an old object."""
    return fields.sequence(data.get(name, []), name)


def cpu_set(value: object, path: str) -> frozenset[int]:
    cpus: list[Any] = fields.sequence(value, path)
    return frozenset(map(int, cpus))


def string_map(value: object, path: str) -> dict[str, str | None]:
    data = fields.mapping(value, path)
    for key, item in data.items():
        if isinstance(item, list | dict):
            raise fields.BadField(key, "text", item)
    return {key: None if item is None else str(item) for key, item in data.items()}

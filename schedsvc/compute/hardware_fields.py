"""Typed fields of Nova's NUMA and PCI objects, which arrive as envelopes. Anything odd is a ValueError."""

from collections.abc import Mapping
from typing import Any

from schedsvc.engine.text import quoted

Fields = Mapping[str, Any]

UNREADABLE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What reading JSON of the wrong shape can raise."""


def fields_of(envelope: object, name: str) -> Fields:
    if isinstance(envelope, Mapping) and envelope.get("nova_object.name") == name:
        fields = envelope.get("nova_object.data")
        if isinstance(fields, Mapping):
            return fields
    raise ValueError(f"{quoted(envelope)} is not a {name} object")


def number(fields: Fields, name: str, default: int | None = None) -> int:
    value = fields.get(name, default)
    try:
        return int(value)
    except UNREADABLE:
        raise ValueError(f"{name} is {quoted(value)}, not a whole number") from None


def optional_number(fields: Fields, name: str) -> int | None:
    return None if fields.get(name) is None else number(fields, name)


def listed(fields: Fields, name: str) -> list[Any]:
    """Empty if the field is unset, as the newer ones are in an old object."""
    value = fields.get(name, [])
    if not isinstance(value, list | tuple):
        raise ValueError(f"{name} is {quoted(value)}, not a list")
    return list(value)


def cpu_set(fields: Fields, name: str) -> frozenset[int]:
    return frozenset(map(int, listed(fields, name)))


def texts(values: Fields) -> dict[str, str | None]:
    """A dict of nullable strings, into which Nova turns numbers too."""
    for key, value in values.items():
        if isinstance(value, list | dict):
            raise ValueError(f"{key} is {quoted(value)}, not text")
    return {key: None if value is None else str(value) for key, value in values.items()}

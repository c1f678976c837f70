"""Validate data from outside: RPC arguments, database rows, capability reports and case files.

Each function takes a value and its path, such as `flavor.vcpus`, and returns the value with its type
narrowed, or raises `BadField`. None stands for a missing value, which only `optional_*` or a default allows.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.text import plain, quoted

LARGEST = 2**63 - 1
MAX_ENTRIES = 100_000


class BadField(InvalidRequest):
    """A field has the wrong type or value. `wanted` completes the sentence "it must be ..."."""

    def __init__(self, path: str, wanted: str, found: object) -> None:
        super().__init__(f"{plain(path)} must be {wanted}, not {quoted(found)}")
        self.path, self.wanted, self.found = path, wanted, found

    def as_rejection(self, code: str) -> Rejection:
        """Return the reason for excluding the host or pool whose record holds this field."""
        return Rejection(code, self.path, self.wanted, self.found)

    @property
    def rejection(self) -> Rejection:
        """The reason for excluding a compute host whose record holds this field."""
        return self.as_rejection("bad_host_row")


def whole(value: object, path: str, default: int | None = None, least: int = 0, most: int = LARGEST) -> int:
    """Accept an integer from `least` to `most`, also in the forms 4.0 and "4", but not a boolean."""
    if value is None and default is not None:
        return default
    parsed = value
    if isinstance(value, str) and len(value) < 30:
        try:
            parsed = int(value)
        except ValueError:
            parsed = None
    elif isinstance(value, float) and value.is_integer():
        parsed = int(value)
    if isinstance(parsed, bool) or not isinstance(parsed, int) or parsed < least:
        raise BadField(path, "a whole number" + (f" of at least {least}" if least >= 0 else ""), value)
    if parsed > most:
        raise BadField(path, f"a whole number of at most {most}", value)
    return parsed


def number(value: object, path: str, least: float = 0, below: float = 1e18) -> float:
    """Accept an integer or float in the range, but not text, a boolean or NaN."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < below:
        raise BadField(path, f"a number of at least {least}", value)
    return value


def boolean(value: object, path: str) -> bool:
    if not isinstance(value, bool):
        raise BadField(path, "true or false", value)
    return value


def text(value: object, path: str) -> str:
    if not isinstance(value, str):
        raise BadField(path, "text", value)
    return value


def optional_text(value: object, path: str) -> str | None:
    if value is not None and not isinstance(value, str):
        raise BadField(path, "text", value)
    return value


def name(value: object, path: str) -> str:
    """Accept text that is not empty."""
    if not isinstance(value, str) or not value:
        raise BadField(path, "a name", value)
    return value


def mapping(value: object, path: str, most: int = MAX_ENTRIES) -> Mapping[str, object]:
    if value is None:
        raise BadField(path, "an object", value)
    return optional_mapping(value, path, most)


def optional_mapping(value: object, path: str, most: int = MAX_ENTRIES) -> Mapping[str, object]:
    """Accept a JSON object, which is not copied. A missing one is empty."""
    if value is None:
        return {}
    if not isinstance(value, (dict, Mapping)):  # The test for dict is several times faster than the ABC's.
        raise BadField(path, "an object", value)
    if len(value) > most:
        raise BadField(path, f"an object of at most {most} entries", value)
    return value


def sequence(value: object, path: str, most: int = MAX_ENTRIES) -> list[object]:
    if value is None:
        raise BadField(path, "a list", value)
    return optional_sequence(value, path, most)


def optional_sequence(value: object, path: str, most: int = MAX_ENTRIES) -> list[object]:
    """Accept a list or tuple, and return it as a new list. A missing one is empty."""
    if value is None:
        return []
    if not isinstance(value, list | tuple):
        raise BadField(path, "a list", value)
    if len(value) > most:
        raise BadField(path, f"a list of at most {most} entries", value)
    return list(value)


def texts(value: object, path: str) -> tuple[str, ...]:
    """Accept a list of strings, or one string in place of a list. A missing list is empty."""
    if isinstance(value, str):
        return (value,)
    items = optional_sequence(value, path)
    strings = [item for item in items if isinstance(item, str)]
    if len(strings) < len(items):
        raise BadField(path, "a list of text", value)
    return tuple(strings)


def text_values(value: object, path: str) -> dict[str, str]:
    """Accept an optional object of strings, such as extra specs. Numbers are converted to strings."""
    strings = {}
    for key, item in optional_mapping(value, path).items():
        if not isinstance(item, str | int | float):
            raise BadField(f"{path}.{key}", "text", item)
        strings[key] = str(item)
    return strings


def too_deep(values: Iterable[object], levels: int) -> bool:
    """Return whether any of the values has more than `levels` levels of dicts and lists."""
    return any(
        levels == 0 or too_deep(value.values() if isinstance(value, dict) else value, levels - 1)
        for value in values
        if isinstance(value, dict | list)
    )


def timestamp(value: object, path: str) -> datetime | None:
    """Return an optional ISO 8601 time as naive UTC, which is how the database tables hold times."""
    if (given := optional_text(value, path)) is None:
        return None
    try:
        at = datetime.fromisoformat(given.strip())
        return at.astimezone(UTC).replace(tzinfo=None) if at.tzinfo else at
    except (ValueError, OverflowError):
        raise BadField(path, "a time such as 2026-01-31T12:00:00Z", value) from None

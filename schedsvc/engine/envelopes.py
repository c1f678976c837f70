"""Read and edit serialized oslo.versionedobjects ("envelopes"), preserving any fields that are unknown."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

Envelope = dict[str, Any]

_OBJECT_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def version_tuple(version: object) -> tuple[int, ...]:
    return tuple(map(int, str(version).split(".")))


def object_time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") + "Z" if moment else None


@dataclass(frozen=True)
class Objects:
    """The envelope format of one project, whose keys begin with `prefix`."""

    prefix: str
    namespace: str

    def is_envelope(self, value: object) -> bool:
        return isinstance(value, dict) and f"{self.prefix}.name" in value

    def fields(self, value: object) -> Any:
        """Return the fields of an envelope, or any other value unchanged."""
        return (
            value.get(f"{self.prefix}.data") if isinstance(value, dict) and self.is_envelope(value) else value
        )

    def make(
        self, name: str, version: str, fields: Mapping[str, object], changes: Iterable[str] = ()
    ) -> Envelope:
        envelope = {
            f"{self.prefix}.name": name,
            f"{self.prefix}.namespace": self.namespace,
            f"{self.prefix}.version": version,
            f"{self.prefix}.data": dict(fields),
        }
        return {**envelope, f"{self.prefix}.changes": changed} if (changed := list(changes)) else envelope

    def patched(self, envelope: Envelope, **fields: object) -> Envelope:
        """Return a copy of the envelope with these fields set."""
        return {**envelope, f"{self.prefix}.data": {**self.fields(envelope), **fields}}

    def saved(self, envelope: Envelope, **fields: object) -> Envelope:
        """Return a copy with these fields set and marked as saved, so the receiver does not write them."""
        copy = self.patched(envelope, **fields)
        if unsaved := [name for name in copy.pop(f"{self.prefix}.changes", ()) if name not in fields]:
            copy[f"{self.prefix}.changes"] = unsaved
        return copy

    def capped(self, value: object, caps: Mapping[str, str]) -> Any:
        """Return a copy in which each object's version is lowered to its entry in `caps`, if higher."""
        if isinstance(value, list):
            return [self.capped(item, caps) for item in value]
        if not isinstance(value, dict):
            return value
        copy = {key: self.capped(item, caps) for key, item in value.items()}
        if cap := caps.get(str(value.get(f"{self.prefix}.name"))):
            copy[f"{self.prefix}.version"] = min(value[f"{self.prefix}.version"], cap, key=version_tuple)
        return copy

    def flattened(self, value: object) -> Any:
        """Return a copy with envelopes replaced by their fields, and object lists by plain lists."""
        if isinstance(value, list):
            return [self.flattened(item) for item in value]
        if not isinstance(value, dict):
            return value
        if not self.is_envelope(value):
            return {key: self.flattened(item) for key, item in value.items()}
        fields = self.fields(value)
        if fields.keys() == {"objects"}:
            return self.flattened(fields["objects"])
        return {
            key: item[:-1] + ".000000"
            if isinstance(item, str) and _OBJECT_TIME.fullmatch(item)
            else self.flattened(item)
            for key, item in fields.items()
        }

"""A request for space, as filters and weighers see it."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oslo_utils.uuidutils import is_uuid_like

from schedsvc.engine.text import plain

MAX_HINTED_VOLUMES = 1000
_MOST_SUMMARISED = 16
_OUR_SCOPES = ("capabilities:", "provisioning:type")


class Fact(enum.StrEnum):
    """What a plugin can list in `needs`. Each fills the field of `Facts` with the same name."""

    HINTED_VOLUMES = "hinted_volumes"
    VOLUME_COUNTS = "volume_counts"
    SERVER_HOST = "server_host"


class Home(NamedTuple):
    """Where a volume is."""

    host: str | None
    cluster_name: str | None = None


@dataclass(frozen=True, slots=True)
class Facts:
    hinted_volumes: Mapping[str, Home] = field(default_factory=dict)
    """The caller's volumes named in `same_host` and `different_host`, by id in lower case."""
    volume_counts: Mapping[str, int] = field(default_factory=dict)
    """The number of volumes, by `Pool.host`."""
    server_host: str | None = None
    """The compute host of the server named in `local_to_instance`."""


@dataclass(frozen=True, slots=True)
class VolumeRequest:
    size: int
    """The gigabytes wanted. For an extend, the growth."""
    operation: str = "create_volume"
    availability_zones: tuple[str, ...] = ()
    """Empty for any zone."""
    volume_type: Mapping[str, Any] = field(default_factory=dict)
    extra_specs: Mapping[str, str | None] = field(default_factory=dict)
    properties: Mapping[str, Any] = field(default_factory=dict)
    """The volume's own fields, such as `size`, `project_id`, `metadata` and `qos_specs`."""
    hints: Mapping[str, Any] = field(default_factory=dict)
    tried: tuple[str, ...] = ()
    """The pools on which earlier attempts failed."""
    current_pool: str | None = None
    """For a retype, the pool that already holds the volume."""
    config_options: Mapping[str, Any] = field(default_factory=dict)
    """The content of the file at `scheduler_json_config_location`."""
    origin: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """`request_spec`, `filter_properties` and `context` as they came. It has a token: never log it."""
    facts: Facts = field(default_factory=Facts)
    gathered: Mapping[object, Any] = field(default_factory=dict, repr=False)
    """By plugin, what its `lookup` found."""
    seed: int = 0
    """The source of all chance in this decision."""

    @property
    def thick(self) -> bool:
        return self.extra_specs.get("provisioning:type") == "thick"

    def hinted_ids(self, hint: str) -> list[str] | None:
        """The volume ids in a hint, or None if it holds anything else."""
        value = self.hints.get(hint, [])
        ids = value if isinstance(value, list) else [value]
        if len(ids) > MAX_HINTED_VOLUMES or not all(map(is_uuid_like, ids)):
            return None
        return [each.lower() for each in ids]

    def summary(self) -> dict[str, Any]:
        """Enough to recognise the request in a record. Drivers' specs may hold secrets, and are left out."""
        matched = [key for key in self.extra_specs if ":" not in key or key.startswith(_OUR_SCOPES)]
        return {
            "size": self.size,
            "project_id": plain(self.properties.get("project_id") or "", 64),
            "volume_type": plain(self.volume_type.get("name") or ""),
            "availability_zones": [plain(zone, 64) for zone in self.availability_zones[:_MOST_SUMMARISED]],
            "extra_specs": {
                plain(key, 64): plain(self.extra_specs[key], 64) for key in matched[:_MOST_SUMMARISED]
            },
            "tried": [plain(pool) for pool in self.tried[-3:]],
            "hints": [plain(hint, 64) for hint in list(self.hints)[:_MOST_SUMMARISED]],
            "current_pool": self.current_pool and plain(self.current_pool),
        }

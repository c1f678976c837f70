"""The request that is passed to volume filters and weighers."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oslo_utils.uuidutils import is_uuid_like

from schedsvc.engine.text import plain
from schedsvc.volume.pool import Pool

DOMAIN_HINT = "different_failure_domain"
MAX_HINTED_VOLUMES = 1000
_MAX_IN_SUMMARY = 16
_SCHEDULER_SCOPES = ("capabilities:", "provisioning:type")


class Fact(enum.StrEnum):
    """The lookups that a plugin can list in `needs`. Each fills the field of `Facts` with the same name."""

    HINTED_VOLUMES = "hinted_volumes"
    VOLUME_COUNTS = "volume_counts"
    SERVER_HOST = "server_host"


class Home(NamedTuple):
    """The `host` and `cluster_name` columns of a volume."""

    host: str | None
    cluster_name: str | None = None


@dataclass(frozen=True, slots=True)
class Facts:
    hinted_volumes: Mapping[str, Home] = field(default_factory=dict)
    """The caller's volumes that the request's hints name, by id in lower case."""
    volume_counts: Mapping[str, int] = field(default_factory=dict)
    """The number of volumes, by `Pool.host`."""
    server_host: str | None = None
    """The compute host of the server named in `local_to_instance`."""
    pool_named: Callable[[str], Pool | None] = field(default=lambda _: None, repr=False, compare=False)
    """Returns the pool of that name as it was last reported, even if its backend is down."""


@dataclass(frozen=True, slots=True)
class VolumeRequest:
    size: int
    """The gigabytes requested. For an extend, this is the increase."""
    operation: str = "create_volume"
    availability_zones: tuple[str, ...] = ()
    """The acceptable zones. If it is empty, any zone is acceptable."""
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
    """The raw `request_spec`, `filter_properties` and `context`. This holds a token, so never log it."""
    facts: Facts = field(default_factory=Facts)
    gathered: Mapping[object, Any] = field(default_factory=dict, repr=False)
    """The result of each plugin's `lookup`, keyed by the plugin."""
    seed: int = 0
    """The seed of every random choice in this decision, so that the decision can be repeated."""

    @property
    def thick(self) -> bool:
        return self.extra_specs.get("provisioning:type") == "thick"

    def hinted_ids(self, hint: str) -> list[str] | None:
        """Return the volume ids in a hint, or None if it holds too many or anything else."""
        value = self.hints.get(hint, [])
        ids = value if isinstance(value, list) else [value]
        if len(ids) > MAX_HINTED_VOLUMES or not all(map(is_uuid_like, ids)):
            return None
        return [volume_id.lower() for volume_id in ids]

    @property
    def all_hinted_ids(self) -> list[str]:
        hints = ("same_host", "different_host", DOMAIN_HINT)
        return [volume_id for hint in hints for volume_id in self.hinted_ids(hint) or ()]

    def summary(self) -> dict[str, object]:
        """Summarize the request for the decision log. It omits drivers' specs, which may hold secrets."""
        matched = [key for key in self.extra_specs if ":" not in key or key.startswith(_SCHEDULER_SCOPES)]
        return {
            "size": self.size,
            "project_id": plain(self.properties.get("project_id") or "", 64),
            "volume_type": plain(self.volume_type.get("name") or ""),
            "availability_zones": [plain(zone, 64) for zone in self.availability_zones[:_MAX_IN_SUMMARY]],
            "extra_specs": {
                plain(key, 64): plain(self.extra_specs[key], 64) for key in matched[:_MAX_IN_SUMMARY]
            },
            "tried": [plain(pool) for pool in self.tried[-3:]],
            "hints": [plain(hint, 64) for hint in list(self.hints)[:_MAX_IN_SUMMARY]],
            "current_pool": self.current_pool and plain(self.current_pool),
        }

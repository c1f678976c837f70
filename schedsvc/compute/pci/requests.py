"""The PCI devices that a server requests through a flavor alias or a port."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from oslo_utils.strutils import bool_from_string

from schedsvc.compute.hardware_fields import fields_of, integer, list_field, string_map
from schedsvc.compute.pci.pools import DevicePool
from schedsvc.engine import fields

NUMA_POLICIES = ("required", "legacy", "preferred", "socket")
_PLACEMENT_KEYS = ("resource_class", "traits", "rp_uuids")
_EXPLICIT_DEVICE_TYPES = ("type-PF", "vdpa")

Mappings = Mapping[str, Sequence[str]]


def _lower(value: str | None) -> str | None:
    return value and value.lower()


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    """One PCI request. It compares equal across servers, so that results can be cached by it."""

    count: int
    specs: tuple[tuple[tuple[str, str | None], ...], ...]
    """Alternative device specs, each a list of tags with their values in lower case."""
    label: str
    numa_policy: str = "legacy"
    device_types: frozenset[str | None] = frozenset()
    remote_managed: bool = False
    live_migratable: str | None = None
    providers: tuple[str, ...] = ()
    """The resource provider that Placement chose for each device, if it tracks PCI devices."""
    group_prefix: str | None = field(default=None, compare=False)
    """The prefix of this request's group names in the Placement query. It is None for a port."""

    def matches(self, pool: DevicePool) -> bool:
        return any(all(_lower(pool.tags.get(key)) == value for key, value in spec) for spec in self.specs)

    def may_use(self, pool: DevicePool) -> bool:
        """Return whether the pool is allowed. PFs, vDPA and remote-managed devices must be asked for."""
        dev_type = pool.tags.get("dev_type")
        return (
            (dev_type not in _EXPLICIT_DEVICE_TYPES or dev_type in self.device_types)
            and (self.remote_managed or not bool_from_string(pool.tags.get("remote_managed")))
            and self.live_migratable in (None, pool.tags.get("live_migratable"))
            and (not self.providers or 0 < self.providers.count(pool.provider) <= pool.free)
        )

    def allocated(self, mappings: Mappings) -> "DeviceRequest":
        """Return the request restricted to the providers that one allocation candidate maps it to."""
        if self.group_prefix is None:
            return self
        chosen = (uuids[0] for group, uuids in mappings.items() if group.startswith(self.group_prefix))
        providers = tuple(sorted(chosen))
        return self if providers == self.providers else replace(self, providers=providers)


def _request(envelope: object) -> DeviceRequest:
    data = fields_of(envelope, "InstancePCIRequest")
    specs = [string_map(spec, "spec") for spec in list_field(data, "spec")]
    alias, policy = data.get("alias_name"), data.get("numa_policy") or "legacy"
    if policy not in NUMA_POLICIES:
        raise fields.BadField("numa_policy", f"one of {', '.join(NUMA_POLICIES)}", policy)
    physnet = specs[0].get("physical_network") if specs else None
    earlier_providers = specs[0].get("rp_uuids") if specs and alias is not None else None
    migratable = {spec.get("live_migratable") for spec in specs}
    return DeviceRequest(
        count=integer(data, "count", least=0),
        specs=tuple(
            tuple((key, _lower(value)) for key, value in spec.items() if key not in _PLACEMENT_KEYS)
            for spec in specs
        ),
        label=f"alias {alias}" if alias is not None else f"port on {physnet}" if physnet else "port",
        numa_policy=str(policy),
        device_types=frozenset(spec.get("dev_type") for spec in specs),
        remote_managed=any(bool_from_string(spec.get("remote_managed")) for spec in specs),
        live_migratable=migratable.pop() if migratable in ({"true"}, {"false"}) else None,
        providers=tuple(earlier_providers.split(",")) if earlier_providers else (),
        group_prefix=None if alias is None else fields.optional_text(data.get("request_id"), "request_id"),
    )


def read_requests(envelope: object) -> tuple[DeviceRequest, ...]:
    """Parse a request spec's `pci_requests`."""
    if envelope is None:
        return ()
    return tuple(map(_request, list_field(fields_of(envelope, "InstancePCIRequests"), "requests")))

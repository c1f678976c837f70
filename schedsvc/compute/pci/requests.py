"""The PCI devices that a server asks for, by flavor alias or by port."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from oslo_utils.strutils import bool_from_string

from schedsvc.compute.hardware_fields import fields_of, listed, number, texts
from schedsvc.compute.pci.pools import DevicePool

_POLICIES = ("required", "socket", "legacy", "preferred")
_PLACEMENT_KEYS = ("resource_class", "traits", "rp_uuids")
_ONLY_ON_REQUEST = ("type-PF", "vdpa")

Mappings = Mapping[str, Sequence[str]]


def _lower(value: str | None) -> str | None:
    return value and value.lower()


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    """Equal requests have equal answers, whichever server they come from."""

    count: int
    specs: tuple[tuple[tuple[str, str | None], ...], ...]
    """Alternatives, each a list of tags and their values in lower case."""
    label: str
    numa_policy: str = "legacy"
    device_types: frozenset[str | None] = frozenset()
    remote_managed: bool = False
    live_migratable: str | None = None
    providers: tuple[str, ...] = ()
    """Where Placement has put each device, if it tracks them."""
    group_prefix: str | None = field(default=None, compare=False)
    """How the names of this request's groups in Placement begin. Ports have none."""

    def describes(self, pool: DevicePool) -> bool:
        return any(all(_lower(pool.tags.get(key)) == value for key, value in spec) for spec in self.specs)

    def may_use(self, pool: DevicePool) -> bool:
        """Whole cards, vDPA and remote-managed devices go only to those who name them."""
        kind = pool.tags.get("dev_type")
        return (
            (kind not in _ONLY_ON_REQUEST or kind in self.device_types)
            and (self.remote_managed or not bool_from_string(pool.tags.get("remote_managed")))
            and self.live_migratable in (None, pool.tags.get("live_migratable"))
            and (not self.providers or 0 < self.providers.count(pool.provider) <= pool.free)
        )

    def allocated(self, mappings: Mappings) -> "DeviceRequest":
        """The request as one allocation candidate would serve it."""
        if self.group_prefix is None:
            return self
        own = (uuids[0] for group, uuids in mappings.items() if group.startswith(self.group_prefix))
        found = tuple(sorted(own))
        return self if found == self.providers else replace(self, providers=found)


def _request(envelope: object) -> DeviceRequest:
    fields = fields_of(envelope, "InstancePCIRequest")
    specs = [texts(spec) for spec in listed(fields, "spec")]
    alias, policy = fields.get("alias_name"), fields.get("numa_policy") or "legacy"
    if policy not in _POLICIES:
        raise ValueError(f"{policy} is not a PCI NUMA policy")
    if (count := number(fields, "count")) < 0:
        raise ValueError(f"count is {count}")
    physnet = specs[0].get("physical_network") if specs else None
    earlier_providers = specs[0].get("rp_uuids") if specs and alias is not None else None
    migratable = {spec.get("live_migratable") for spec in specs}
    return DeviceRequest(
        count=count,
        specs=tuple(
            tuple((key, _lower(value)) for key, value in spec.items() if key not in _PLACEMENT_KEYS)
            for spec in specs
        ),
        label=f"alias {alias}" if alias is not None else f"port on {physnet}" if physnet else "port",
        numa_policy=policy,
        device_types=frozenset(spec.get("dev_type") for spec in specs),
        remote_managed=any(bool_from_string(spec.get("remote_managed")) for spec in specs),
        live_migratable=migratable.pop() if migratable in ({"true"}, {"false"}) else None,
        providers=tuple(earlier_providers.split(",")) if earlier_providers else (),
        group_prefix=None if alias is None else fields.get("request_id"),
    )


def read_requests(envelope: object) -> tuple[DeviceRequest, ...]:
    """From a request's `pci_requests`."""
    if envelope is None:
        return ()
    return tuple(map(_request, listed(fields_of(envelope, "InstancePCIRequests"), "requests")))

"""What a request needs of a host, in the few terms that packing compares."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct

from schedsvc.compute.filters.aggregate import AggregateInstanceExtraSpecsFilter
from schedsvc.compute.hardware import hardware_request
from schedsvc.compute.numa.fit import HardwareRequest
from schedsvc.compute.numa.guest import ANY_PAGES, SMALL_PAGES
from schedsvc.compute.request import MAIN_RESOURCES, ComputeRequest
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest

Amount = Annotated[int, Meta(ge=0, le=fields.LARGEST)]
Count = Annotated[int, Meta(ge=1, le=fields.LARGEST)]

_SMALL_PAGE_KB = 4
_MAX_NEEDS = 8
_AGGREGATE_FILTER = AggregateInstanceExtraSpecsFilter({})


class Demand(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    shared_cpus: Amount
    memory_mb: Count
    disk_gb: Amount = 0
    dedicated_cpus: Amount = 0
    cells: Amount = 0
    """The number of guest NUMA cells, which are taken to be equal."""
    huge_pages: bool = False
    devices: tuple[tuple[str, Count], ...] = ()
    """The number of PCI devices, by `vendor:product`."""
    resources: tuple[tuple[str, Count], ...] = ()
    """The amounts of Placement's other resource classes, such as VGPU."""
    traits: tuple[str, ...] = ()
    aggregate_specs: tuple[tuple[str, str], ...] = ()

    @property
    def cpus(self) -> int:
        return self.shared_cpus + self.dedicated_cpus

    @property
    def is_particular(self) -> bool:
        return bool(self.devices or self.resources or self.traits or self.aggregate_specs)


def device_name(tags: Mapping[str, str | None]) -> str:
    return f"{tags.get('vendor_id')}:{tags.get('product_id')}".lower()


def _hardware(request: ComputeRequest) -> HardwareRequest | None:
    if request.spec.get("numa_topology") or request.spec.get("pci_requests"):
        with suppress(InvalidRequest):
            return hardware_request(request)
    return None


def _from_extra_specs(request: ComputeRequest) -> tuple[Counter[str], set[str]]:
    """Return the other resources and the traits that the flavor asks for, in any request group."""
    resources, traits = Counter[str](), set[str]()
    for key, value in request.flavor.extra_specs.items():
        scope, _, name = key.partition(":")
        if scope.startswith("trait") and value == "required":
            traits.add(name)
        elif scope.startswith("resources") and name not in MAIN_RESOURCES and value.isdecimal():
            resources[name] += int(value[:15])
    return +resources, traits


def demand_of(request: ComputeRequest) -> Demand | None:
    flavor = request.flavor
    # A bare metal flavor takes a whole node, and sets the usual resources to 0.
    if not (flavor.vcpus and flavor.memory_mb) or flavor.extra_specs.get("resources:MEMORY_MB") == "0":
        return None
    disk_gb = flavor.ephemeral_gb + (0 if request.boots_from_volume else flavor.root_gb)
    hardware = _hardware(request)
    if not (hardware or flavor.extra_specs):
        return Demand(flavor.vcpus, flavor.memory_mb, disk_gb)
    cells, devices = hardware.guest.cells if hardware else (), Counter[str]()
    for device in hardware.devices if hardware else ():
        devices[device_name(dict(next(iter(device.specs), ())))] += device.count
    dedicated = min(sum(cell.dedicated_cpus for cell in cells), flavor.vcpus)
    resources, traits = _from_extra_specs(request)
    specs = _AGGREGATE_FILTER.prepare(request)
    return Demand(
        flavor.vcpus - dedicated,
        flavor.memory_mb,
        disk_gb,
        dedicated,
        len(cells),
        any(cell.page_kb not in (None, SMALL_PAGES, ANY_PAGES, _SMALL_PAGE_KB) for cell in cells),
        tuple(sorted((+devices).items())[:_MAX_NEEDS]),
        tuple(sorted(resources.items())[:_MAX_NEEDS]),
        tuple(sorted(traits)[:_MAX_NEEDS]),
        tuple(sorted(specs)[:_MAX_NEEDS]) if isinstance(specs, tuple) else (),
    )

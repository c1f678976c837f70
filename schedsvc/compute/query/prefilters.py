"""What the cloud's own rules add to a request's query."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import os_traits

from schedsvc.compute import reading
from schedsvc.compute.filters.aggregate import TENANT_KEY
from schedsvc.compute.host import Aggregate
from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.compute.query import builder
from schedsvc.compute.query.features import Features
from schedsvc.compute.query.model import UNSUFFIXED, Query
from schedsvc.compute.refusal import Refusal
from schedsvc.compute.request import ComputeRequest

_OWNER_TRAIT_SINCE = 73
_TPM_SECRETS_SINCE = 72
# From which service version Nova derives each trait from a flavor or an image. Older computes may lack it.
_DERIVED_SINCE = {
    "COMPUTE_SECURITY_TPM_TIS": 68,
    "COMPUTE_SECURITY_TPM_CRB": 68,
    "COMPUTE_SOUND_MODEL_VIRTIO": 69,
    "HW_CPU_X86_AMD_SEV": 70,
    "HW_CPU_X86_AMD_SEV_ES": 70,
    "HW_CPU_X86_AMD_SEV_SNP": 73,
    "HW_CPU_X86_INTEL_TDX": 73,
}
_IMAGE_TRAITS = {
    "hw_cdrom_bus": "COMPUTE_STORAGE_BUS",
    "hw_disk_bus": "COMPUTE_STORAGE_BUS",
    "hw_video_model": "COMPUTE_GRAPHICS_MODEL",
    "hw_vif_model": "COMPUTE_NET_VIF_MODEL",
    "hw_viommu_model": "COMPUTE_VIOMMU",
    "hw_architecture": "HW_ARCH",
    "hw_emulation_architecture": "COMPUTE_ARCH",
}


@dataclass(frozen=True, slots=True)
class Switches:
    """Each is the option of the same name."""

    limit_tenants_to_placement_aggregate: bool = False
    placement_aggregate_required_for_tenants: bool = False
    query_placement_for_image_type_support: bool = False
    enable_isolated_aggregate_filtering: bool = False
    image_metadata_prefilter: bool = False
    query_placement_for_routed_network_aggregates: bool = False
    disable_fallback_pcpu_query: bool = False


@dataclass(frozen=True, slots=True)
class Networking:
    """What Neutron says of the request's ports and networks."""

    segment_aggregates: Sequence[Sequence[str]] = ()
    """For each routed network, the aggregates that reach it."""
    remote_managed: bool = False


@dataclass(frozen=True, slots=True)
class Surroundings:
    aggregates: Sequence[Aggregate]
    oldest_compute: int
    """The lowest service version."""
    networking: Networking = Networking()
    node: str | None = None
    """The id of the one node that the request names."""
    version: int = SERVICE_VERSION
    """The highest service version, which is that of the nova-scheduler that we stand in for."""


@cache
def _standard_traits() -> frozenset[str]:
    return frozenset(os_traits.get_traits())


def _same(value: str | None, wanted: str | None) -> bool:
    """Nova compares these in SQL, where MySQL ignores case and trailing spaces."""
    return value is not None and wanted is not None and value.rstrip().lower() == wanted.rstrip().lower()


def _required_aggregates(request: ComputeRequest, around: Surroundings, on: Switches) -> Iterator[list[str]]:
    if on.limit_tenants_to_placement_aggregate:
        own = [
            each.uuid
            for each in around.aggregates
            if any(
                k.startswith(TENANT_KEY) and _same(v, request.project_id) for k, v in each.metadata.items()
            )
        ]
        if not own and on.placement_aggregate_required_for_tenants:
            cause = f"no aggregate has a {TENANT_KEY} of {request.project_id}, and one is required"
            raise Refusal.by_prefilter("no_aggregate_for_project", cause, "No hosts available for tenant")
        yield own
    if zone := request.availability_zone:
        yield [each.uuid for each in around.aggregates if _same(each.metadata.get("availability_zone"), zone)]
    yield from map(list, around.networking.segment_aggregates)


def _isolated_from(query: Query, aggregates: Sequence[Aggregate]) -> set[str]:
    asked = {f"trait:{trait}".lower() for group in query.groups.values() for trait in group.required}
    return {
        each.uuid
        for each in aggregates
        for key, value in each.metadata.items()
        if key.lower().startswith("trait:") and _same(value, "required") and key.lower() not in asked
    }


def _image_traits(request: ComputeRequest, on: Switches) -> Iterator[str]:
    image = request.image
    if on.query_placement_for_image_type_support and image.disk_format and not request.boots_from_volume:
        yield from {f"COMPUTE_IMAGE_TYPE_{image.disk_format.upper()}"} & _standard_traits()
    if on.image_metadata_prefilter:
        traits = {
            f"{prefix}_{str(image.properties[key]).replace('-', '_').upper()}"
            for key, prefix in _IMAGE_TRAITS.items()
            if key in image.properties
        }
        yield from traits if traits <= _standard_traits() else ()


def _feature_traits(features: Features, version: int) -> Iterator[str]:
    extra_specs = features.flavor.extra_specs
    if extra_specs.get("accel:device_profile"):
        yield "COMPUTE_ACCELERATORS"
    if features.flag("hw:virtio_packed_ring"):
        yield "COMPUTE_NET_VIRTIO_PACKED"
    if features.flag("hw:ephemeral_encryption"):
        yield "COMPUTE_EPHEMERAL_ENCRYPTION"
        if kind := features.value("hw:ephemeral_encryption_format", ("plain", "luks", "luksv2")):
            yield f"COMPUTE_EPHEMERAL_ENCRYPTION_{kind.upper()}"
    if features.value("hw:sound_model") == "virtio":
        yield "COMPUTE_SOUND_MODEL_VIRTIO"
    if features.tpm_version and version >= _TPM_SECRETS_SINCE:
        security = extra_specs.get("hw:tpm_secret_security") or "user"
        if security not in ("user", "host", "deployment"):
            told = f"TPM secret security {security!r} is not supported."
            raise Refusal.by_prefilter("unknown_tpm_secret_security", told, told)
        yield f"COMPUTE_SECURITY_TPM_SECRET_SECURITY_{security.upper()}"


def _too_new(request: ComputeRequest, version: int) -> set[str]:
    """The traits that this release would not derive. Those that are asked for by name always stay."""
    named = {
        key.removeprefix("trait:") for key, value in request.flavor.extra_specs.items() if value == "required"
    }
    named.update(reading.texts(request.image.properties.get("traits_required"), "traits_required"))
    return {trait for trait, since in _DERIVED_SINCE.items() if version < since} - named


def _require_owner(query: Query, spec: Mapping[str, Any]) -> None:
    """The host, and the PCI devices that the flavor asks for, must be Nova's own."""
    query.root_required.add("OWNER_NOVA")
    requests = reading.listed(
        reading.mapping(spec.get("pci_requests"), "pci_requests").get("requests"), "pci"
    )
    entries = [reading.mapping(entry, "pci_requests") for entry in requests]
    of_flavor = [entry.get("request_id") for entry in entries if entry.get("alias_name") is not None]
    for suffix, group in query.groups.items():
        if suffix and suffix.rsplit("-", 1)[0] in of_flavor:
            group.required.add("OWNER_NOVA")


def queries(
    request: ComputeRequest, spec: Mapping[str, Any], around: Surroundings, on: Switches
) -> list[Query]:
    """One query; for dedicated CPUs also a second, for hosts that still report them as VCPU."""
    features, built = Features(request.flavor, request.image), [builder.build(request, spec)]
    if features.cpu_policy == "dedicated" and not on.disable_fallback_pcpu_query:
        built.append(builder.build(request, spec, pinned=False))
    too_new = _too_new(request, around.version)
    for query in built:
        if UNSUFFIXED in query.groups:
            query.group().required -= too_new
    member_of = list(filter(None, _required_aggregates(request, around, on)))
    isolated = (
        _isolated_from(built[0], around.aggregates) if on.enable_isolated_aggregate_filtering else set()
    )
    traits = {*_image_traits(request, on), *_feature_traits(features, around.version)} - too_new
    if around.networking.remote_managed:
        traits.add("COMPUTE_REMOTE_MANAGED_PORTS")
    for query in built:
        if around.oldest_compute >= _OWNER_TRAIT_SINCE and "OWNER_NOVA" not in query.root_required:
            _require_owner(query, spec)
        query.root_required |= traits
        query.root_forbidden.add("COMPUTE_STATUS_DISABLED")
        if member_of or isolated or around.node:
            main = query.group()
            main.member_of += member_of
            main.not_member_of |= isolated
            main.in_tree = around.node
    return built

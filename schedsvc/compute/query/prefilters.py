"""Add the deployment's restrictions to a Placement query, as Nova's request filters do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import os_traits

from schedsvc.compute.filters.aggregate import TENANT_KEY
from schedsvc.compute.host import Aggregate
from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.compute.query import builder
from schedsvc.compute.query.features import Features
from schedsvc.compute.query.model import UNSUFFIXED, Query
from schedsvc.compute.refusal import Refusal
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine import fields

_OWNER_TRAIT_SINCE = 73
_TPM_SECRETS_SINCE = 72
_TPM_MODELS, _TPM_MODELS_SINCE = ("COMPUTE_SECURITY_TPM_TIS", "COMPUTE_SECURITY_TPM_CRB"), 68
# The service version from which Nova derives each trait from a flavor or image. Older computes may lack it.
_DERIVED_SINCE = {
    **dict.fromkeys(_TPM_MODELS, _TPM_MODELS_SINCE),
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
class PrefilterOptions:
    """The options that enable each prefilter. Each field has the name of its option."""

    limit_tenants_to_placement_aggregate: bool = False
    placement_aggregate_required_for_tenants: bool = False
    query_placement_for_image_type_support: bool = False
    enable_isolated_aggregate_filtering: bool = False
    image_metadata_prefilter: bool = False
    query_placement_for_routed_network_aggregates: bool = False
    disable_fallback_pcpu_query: bool = False


@dataclass(frozen=True, slots=True)
class Networking:
    """The constraints from the request's ports and networks, as read from Neutron."""

    segment_aggregates: Sequence[Sequence[str]] = ()
    """For each routed network, the aggregates whose hosts can reach it."""
    remote_managed: bool = False


@dataclass(frozen=True, slots=True)
class PrefilterContext:
    aggregates: Sequence[Aggregate]
    oldest_compute: int
    """The lowest service version of any nova-compute."""
    networking: Networking = Networking()
    node: str | None = None
    """The UUID of the compute node, if the request names one."""
    version: int = SERVICE_VERSION
    """The highest service version, which is taken as that of the nova-scheduler being replaced."""
    any_host_has: Callable[[str], bool] = lambda _trait: False
    """Whether any host reports a trait. It may query Placement, so call it only if the answer matters."""


@cache
def _standard_traits() -> frozenset[str]:
    return frozenset(os_traits.get_traits())


def _sql_equal(value: str | None, wanted: str | None) -> bool:
    """Compare as Nova's SQL does on MySQL, which ignores case and trailing spaces."""
    return value is not None and wanted is not None and value.rstrip().lower() == wanted.rstrip().lower()


def _is_for_project(aggregate: Aggregate, project_id: str | None) -> bool:
    return any(k.startswith(TENANT_KEY) and _sql_equal(v, project_id) for k, v in aggregate.metadata.items())


def _member_of(
    request: ComputeRequest, context: PrefilterContext, options: PrefilterOptions
) -> Iterator[list[str]]:
    aggregates = context.aggregates
    if options.limit_tenants_to_placement_aggregate:
        for_project = [agg.uuid for agg in aggregates if _is_for_project(agg, request.project_id)]
        if not for_project and options.placement_aggregate_required_for_tenants:
            cause = f"no aggregate has a {TENANT_KEY} of {request.project_id}, and one is required"
            raise Refusal.by_prefilter("no_aggregate_for_project", cause, "No hosts available for tenant")
        yield for_project
    if zone := request.availability_zone:
        yield [agg.uuid for agg in aggregates if _sql_equal(agg.metadata.get("availability_zone"), zone)]
    yield from map(list, context.networking.segment_aggregates)


def _isolated_aggregates(query: Query, aggregates: Sequence[Aggregate]) -> set[str]:
    requested = {f"trait:{trait}".lower() for group in query.groups.values() for trait in group.required}
    return {
        agg.uuid
        for agg in aggregates
        for key, value in agg.metadata.items()
        if key.lower().startswith("trait:") and _sql_equal(value, "required") and key.lower() not in requested
    }


def _image_traits(request: ComputeRequest, options: PrefilterOptions) -> Iterator[str]:
    image = request.image
    if options.query_placement_for_image_type_support and image.disk_format and not request.boots_from_volume:
        yield from {f"COMPUTE_IMAGE_TYPE_{image.disk_format.upper()}"} & _standard_traits()
    if options.image_metadata_prefilter:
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
        if encryption := features.value("hw:ephemeral_encryption_format", ("plain", "luks", "luksv2")):
            yield f"COMPUTE_EPHEMERAL_ENCRYPTION_{encryption.upper()}"
    if features.value("hw:sound_model") == "virtio":
        yield "COMPUTE_SOUND_MODEL_VIRTIO"
    if features.tpm_version and version >= _TPM_SECRETS_SINCE:
        security = extra_specs.get("hw:tpm_secret_security") or "user"
        if security not in ("user", "host", "deployment"):
            message = f"TPM secret security {security!r} is not supported."
            raise Refusal.by_prefilter("unknown_tpm_secret_security", message, message)
        yield f"COMPUTE_SECURITY_TPM_SECRET_SECURITY_{security.upper()}"


def _unsupported_traits(request: ComputeRequest, features: Features, context: PrefilterContext) -> set[str]:
    """Return the traits that this Nova release would not derive, except those requested by name."""
    named = {
        key.removeprefix("trait:") for key, value in request.flavor.extra_specs.items() if value == "required"
    }
    named.update(fields.texts(request.image.properties.get("traits_required"), "traits_required"))
    too_new = {trait for trait, since in _DERIVED_SINCE.items() if context.version < since}
    # Nova 30 added the TPM's model but kept the service version of Nova 29. Only its computes report one.
    if (
        context.version < _TPM_MODELS_SINCE
        and features.tpm_version
        and any(map(context.any_host_has, _TPM_MODELS))
    ):
        too_new.difference_update(_TPM_MODELS)
    return too_new - named


def _require_owner(query: Query, spec: Mapping[str, object]) -> None:
    """Require the trait OWNER_NOVA on the host and on the PCI devices that the flavor requests."""
    query.root_required.add("OWNER_NOVA")
    pci_requests = fields.optional_mapping(spec.get("pci_requests"), "pci_requests")
    requests = fields.optional_sequence(pci_requests.get("requests"), "pci")
    entries = [fields.optional_mapping(entry, "pci_requests") for entry in requests]
    alias_ids = [entry.get("request_id") for entry in entries if entry.get("alias_name") is not None]
    for suffix, group in query.groups.items():
        if suffix and suffix.rsplit("-", 1)[0] in alias_ids:
            group.required.add("OWNER_NOVA")


def queries(
    request: ComputeRequest, spec: Mapping[str, object], context: PrefilterContext, options: PrefilterOptions
) -> list[Query]:
    """Return the query and, for dedicated CPUs, a fallback for hosts that still report them as VCPU."""
    features, built = Features(request.flavor, request.image), [builder.build(request, spec)]
    if features.cpu_policy == "dedicated" and not options.disable_fallback_pcpu_query:
        built.append(builder.build(request, spec, pinned=False))
    unsupported = _unsupported_traits(request, features, context)
    for query in built:
        if UNSUFFIXED in query.groups:
            query.group().required -= unsupported
    member_of = list(filter(None, _member_of(request, context, options)))
    isolated = (
        _isolated_aggregates(built[0], context.aggregates)
        if options.enable_isolated_aggregate_filtering
        else set()
    )
    traits = {*_image_traits(request, options), *_feature_traits(features, context.version)} - unsupported
    if context.networking.remote_managed:
        traits.add("COMPUTE_REMOTE_MANAGED_PORTS")
    for query in built:
        if context.oldest_compute >= _OWNER_TRAIT_SINCE and "OWNER_NOVA" not in query.root_required:
            _require_owner(query, spec)
        query.root_required |= traits
        query.root_forbidden.add("COMPUTE_STATUS_DISABLED")
        if member_of or isolated or context.node:
            main = query.group()
            main.member_of += member_of
            main.not_member_of |= isolated
            main.in_tree = context.node
    return built

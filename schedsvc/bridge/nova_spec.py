"""Convert a request to Nova's `RequestSpec`."""

from collections.abc import Mapping

from nova import objects
from nova.context import RequestContext

from schedsvc.compute.request import ComputeRequest

_HARDWARE_FIELDS = ("numa_topology", "pci_requests", "network_metadata")


def _is_envelope(value: object) -> bool:
    return isinstance(value, Mapping) and "nova_object.name" in value


def _deserialize(fields: Mapping[str, object], context: RequestContext | None) -> objects.RequestSpec:
    envelope = {
        "nova_object.name": "RequestSpec",
        "nova_object.namespace": "nova",
        "nova_object.version": objects.RequestSpec.VERSION,
        "nova_object.data": dict(fields),
    }
    return objects.RequestSpec.obj_from_primitive(envelope, context)


def _build_spec(request: ComputeRequest, context: RequestContext) -> objects.RequestSpec:
    """Build a spec for a request that did not come from Nova, such as one from a case file."""
    spec = _deserialize({k: v for k in _HARDWARE_FIELDS if _is_envelope(v := request.spec.get(k))}, context)
    flavor, image, group, destination = request.flavor, request.image, request.group, request.destination
    sizes = ("name", "vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap")
    spec.flavor = objects.Flavor(
        flavorid=flavor.name, extra_specs=dict(flavor.extra_specs), **{k: getattr(flavor, k) for k in sizes}
    )
    known = {key: value for key in ("id", "disk_format") if (value := getattr(image, key))}
    spec.image = objects.ImageMeta.from_dict({**known, "properties": dict(image.properties)})
    spec.project_id, spec.availability_zone = request.project_id, request.availability_zone
    spec.scheduler_hints = {key: list(values) for key, values in request.hints.items()}
    spec.is_bfv, spec.num_instances = request.boots_from_volume, 1
    for name in ("ignore_hosts", "force_hosts", "force_nodes"):
        setattr(spec, name, list(getattr(request, name)) or None)
    if destination.host:
        spec.requested_destination = objects.Destination(host=destination.host, node=destination.node)
    if group is not None:
        spec.instance_group = objects.InstanceGroup(
            uuid=group.uuid,
            policy=group.policy,
            policies=[group.policy],
            members=sorted(group.members),
            hosts=[],
            _rules={"max_server_per_host": str(group.max_server_per_host)},
        )
    for name, field in spec.fields.items():
        if field.nullable and name not in spec:
            setattr(spec, name, None)
    return spec


def spec_of(request: ComputeRequest, context: RequestContext) -> objects.RequestSpec:
    from_nova = _is_envelope(request.spec.get("flavor"))
    spec = _deserialize(request.spec, context) if from_nova else _build_spec(request, context)
    spec.instance_uuid = request.server
    if (group := request.group) is not None:
        # Include the members that this request has already placed, and those with pending claims.
        hosts = {*group.hosts, *request.count_by_host(group.members - {request.server})}
        spec.instance_group.hosts = sorted(hosts)
    return spec


def hardware_spec_of(fields: Mapping[str, object], mappings: Mapping[str, list[str]]) -> objects.RequestSpec:
    """Build the minimal spec with which Nova consumes a server's CPUs, huge pages and PCI devices."""
    spec = _deserialize({name: fields.get(name) for name in ("numa_topology", "pci_requests")}, None)
    spec.flavor = objects.Flavor(vcpus=0, memory_mb=0, root_gb=0, ephemeral_gb=0)
    spec.requested_resources = [
        objects.RequestGroup(requester_id=group, provider_uuids=uuids) for group, uuids in mappings.items()
    ]
    return spec

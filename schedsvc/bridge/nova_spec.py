"""A request as Nova's `RequestSpec`."""

from collections.abc import Mapping
from typing import Any

from nova import objects

from schedsvc.compute.request import ComputeRequest

_HARDWARE_FIELDS = ("numa_topology", "pci_requests", "network_metadata")


def _is_envelope(value: object) -> bool:
    return isinstance(value, Mapping) and "nova_object.name" in value


def _received(fields: Mapping[str, Any], context: Any) -> Any:
    envelope = {
        "nova_object.name": "RequestSpec",
        "nova_object.namespace": "nova",
        "nova_object.version": objects.RequestSpec.VERSION,
        "nova_object.data": dict(fields),
    }
    return objects.RequestSpec.obj_from_primitive(envelope, context)


def _described(request: ComputeRequest, context: Any) -> Any:
    """For a request that did not come from Nova, such as a case file's."""
    spec = _received({k: v for k in _HARDWARE_FIELDS if _is_envelope(v := request.spec.get(k))}, context)
    flavor, image, group, wanted = request.flavor, request.image, request.group, request.destination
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
    if wanted.host:
        spec.requested_destination = objects.Destination(host=wanted.host, node=wanted.node)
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


def spec_of(request: ComputeRequest, context: Any) -> Any:
    from_nova = _is_envelope(request.spec.get("flavor"))
    spec = _received(request.spec, context) if from_nova else _described(request, context)
    spec.instance_uuid = request.server
    if (group := request.group) is not None:
        # With the members that this request has placed already, and those in flight.
        hosts = {*group.hosts, *request.count_by_host(group.members - {request.server})}
        spec.instance_group.hosts = sorted(hosts)
    return spec


def hardware_spec_of(fields: Mapping[str, Any], mappings: Mapping[str, list[str]]) -> Any:
    """Enough of a spec for Nova to take a server's CPUs, pages and devices from a host."""
    spec = _received({name: fields.get(name) for name in ("numa_topology", "pci_requests")}, None)
    spec.flavor = objects.Flavor(vcpus=0, memory_mb=0, root_gb=0, ephemeral_gb=0)
    spec.requested_resources = [
        objects.RequestGroup(requester_id=group, provider_uuids=uuids) for group, uuids in mappings.items()
    ]
    return spec

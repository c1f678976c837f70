"""Build the request spec that nova-api would build from a flavor and an image, for use in dry runs."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from oslo_config import cfg

from schedsvc.compute import reading
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.options import GROUP
from schedsvc.compute.query import guest_numa, image_properties, pci_aliases
from schedsvc.compute.query.features import Features
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine import fields
from schedsvc.engine.text import plain, quoted

OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [cfg.StrOpt("default_schedule_zone")],
    "pci": [cfg.MultiStrOpt("alias", default=[], deprecated_name="pci_alias", deprecated_group="DEFAULT")],
    GROUP: [cfg.BoolOpt("pci_in_placement", default=False)],
}
"""These are nova-api's options. Only dry runs read them."""

_UNKNOWN_PROPERTIES = "unknown_image_properties"
_MAX_PROPERTY_WARNINGS = 5


@dataclass(frozen=True, slots=True)
class ApiSettings:
    default_zone: str | None = None
    pci_aliases: Sequence[str] = ()
    pci_in_placement: bool = False


def read_request(raw_spec: Mapping[str, object], settings: ApiSettings) -> ComputeRequest:
    """Build a request from a spec's fields. A `numa_topology` or `pci_requests` among them is kept."""
    request = reading.read_request(OBJECTS.flattened(raw_spec))
    image = replace(request.image, properties=image_properties.read(request.image.properties))
    features = Features(request.flavor, image)
    zone = request.availability_zone or settings.default_zone
    spec = {
        **raw_spec,
        "image": {**(OBJECTS.flattened(raw_spec.get("image")) or {}), "properties": image.properties},
        "availability_zone": zone,
    }
    spec[_UNKNOWN_PROPERTIES] = [key for key in request.image.properties if not image_properties.is_read(key)]
    if "numa_topology" not in raw_spec:
        spec["numa_topology"] = guest_numa.topology(features)
    if "pci_requests" not in raw_spec:
        spec["pci_requests"] = pci_aliases.requests(features, settings.pci_aliases)
        groups = pci_aliases.request_groups(spec["pci_requests"]) if settings.pci_in_placement else []
        others = fields.optional_sequence(raw_spec.get("requested_resources"), "requested_resources")
        spec["requested_resources"] = [*others, *groups]
    return replace(request, image=image, availability_zone=zone, spec=spec)


def gaps(request: ComputeRequest) -> Iterator[str]:
    """Yield a warning for each thing that `read_request` dropped from the request or could not add."""
    for key in request.spec.get(_UNKNOWN_PROPERTIES, ())[:_MAX_PROPERTY_WARNINGS]:
        similar = difflib.get_close_matches(key[:100], sorted(image_properties.NAMES), 1, 0.8)
        advice = f" Did you mean {similar[0]}?" if similar else ""
        yield f"Nova's scheduler never sees the image property {quoted(key)}.{advice}"
    devices = OBJECTS.flattened(request.spec.get("pci_requests")) or {}
    for device in devices.get("requests", ()):
        if device.get("spec") == [{}]:
            yield (
                f"The PCI alias {plain(device.get('alias_name'))} is not in [pci] alias here, so any device "
                "matched. Add nova-api's definition to the options; without one, Nova refuses the flavor."
            )
    if profile := request.flavor.extra_specs.get("accel:device_profile"):
        yield f"The devices of the Cyborg profile {plain(profile)} were left out of the request."

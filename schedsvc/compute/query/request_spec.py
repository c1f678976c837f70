"""What nova-api adds to a flavor and an image before the scheduler sees them. Dry runs have no nova-api."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from oslo_config import cfg

from schedsvc.compute import reading
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.options import GROUP
from schedsvc.compute.query import guest_numa, image_properties, pci_aliases
from schedsvc.compute.query.features import Features
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.text import plain, quoted

OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [cfg.StrOpt("default_schedule_zone")],
    "pci": [cfg.MultiStrOpt("alias", default=[], deprecated_name="pci_alias", deprecated_group="DEFAULT")],
    GROUP: [cfg.BoolOpt("pci_in_placement", default=False)],
}
"""nova-api's. The daemon reads none of them."""

_DROPPED = "unknown_image_properties"
_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class ApiSettings:
    default_zone: str | None = None
    pci_aliases: Sequence[str] = ()
    pci_in_placement: bool = False


def read_request(given: Mapping[str, Any], settings: ApiSettings) -> ComputeRequest:
    """`given` has a request spec's fields. A `numa_topology` or `pci_requests` among them is kept."""
    request = reading.read_request(OBJECTS.flattened(given))
    image = replace(request.image, properties=image_properties.read(request.image.properties))
    features = Features(request.flavor, image)
    spec = {
        **given,
        "image": {**(OBJECTS.flattened(given.get("image")) or {}), "properties": image.properties},
        "availability_zone": request.availability_zone or settings.default_zone,
    }
    spec[_DROPPED] = [key for key in request.image.properties if not image_properties.is_read(key)]
    if "numa_topology" not in given:
        spec["numa_topology"] = guest_numa.topology(features)
    if "pci_requests" not in given:
        spec["pci_requests"], groups = pci_aliases.requests(
            features, settings.pci_aliases, settings.pci_in_placement
        )
        others = reading.listed(given.get("requested_resources"), "requested_resources")
        spec["requested_resources"] = [*others, *groups]
    return replace(request, image=image, availability_zone=spec["availability_zone"], spec=spec)


def gaps(request: ComputeRequest) -> Iterator[str]:
    """What `read_request` left out of the request, or could not add to it."""
    for key in request.spec.get(_DROPPED, ())[:_MOST_NAMED]:
        close = difflib.get_close_matches(key[:100], sorted(image_properties.NAMES), 1, 0.8)
        advice = f" Did you mean {close[0]}?" if close else ""
        yield f"Nova's scheduler never sees the image property {quoted(key)}.{advice}"
    devices = OBJECTS.flattened(request.spec.get("pci_requests")) or {}
    for each in devices.get("requests", ()):
        if each.get("spec") == [{}]:
            yield (
                f"The PCI alias {plain(each.get('alias_name'))} is not in [pci] alias here, so any device "
                "counted. Add nova-api's definition to the options; without one, Nova refuses the flavor."
            )
    if profile := request.flavor.extra_specs.get("accel:device_profile"):
        yield f"The devices of the Cyborg profile {plain(profile)} were not asked for."

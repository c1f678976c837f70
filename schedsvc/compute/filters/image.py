from collections.abc import Hashable
from typing import ClassVar, NamedTuple

from oslo_config import cfg
from oslo_utils import versionutils

from schedsvc.compute import names
from schedsvc.compute.filters.base import HostFilter, KeyedFilter
from schedsvc.compute.filters.capabilities import decode_json
from schedsvc.compute.host import SERVICE_HOST, Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine import fields
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.fleet import Hosts, Mask


class _ImageRequirements(NamedTuple):
    platform: tuple[str, ...]
    version: str | None
    address_bits: int


def _address_bits(host: Host) -> object:
    info = decode_json(host.cpu_info or "")
    limits = info.get("maxphysaddr") if isinstance(info, dict) else None
    return limits.get("bits") if isinstance(limits, dict) else None


def _satisfies(version: int, wanted: str) -> bool:
    try:
        predicate = versionutils.VersionPredicate(wanted)
    except ValueError:
        raise fields.BadField("img_hv_requested_version", "a version predicate", wanted) from None
    return bool(predicate.satisfied_by(versionutils.convert_version_to_str(version)))


class ImagePropertiesFilter(KeyedFilter):
    """Pass hosts that support the image's architecture, hypervisor type and VM mode."""

    once_per_request = True
    on_rebuild = True
    options: ClassVar = [
        cfg.StrOpt(
            "image_properties_default_architecture", help="The architecture of an image that specifies none."
        )
    ]

    @staticmethod
    def key(host: Host) -> Hashable:
        return host.supported_instances, host.hypervisor_version, host.cpu_info

    def prepare(self, request: ComputeRequest) -> object:
        default = self.settings["image_properties_default_architecture"]
        properties = {"hw_architecture": default, **request.image.properties}
        platform = tuple(
            names.canonical(name, value)
            for name in names.PLATFORM_PROPERTIES
            if (value := fields.optional_text(properties.get(name), name))
        )
        if not platform:
            return SKIP
        version = fields.optional_text(properties.get("img_hv_requested_version"), "img_hv_requested_version")
        bits = fields.whole(properties.get("hw_maxphysaddr_bits"), "hw_maxphysaddr_bits", 0)
        return _ImageRequirements(platform, version, bits)

    def check(self, host: Host, image: _ImageRequirements) -> Rejection | None:
        if not any(set(image.platform) <= set(triple) for triple in host.supported_instances):
            found = ["/".join(triple) for triple in host.supported_instances]
            return Rejection("platform_not_supported", wanted="/".join(image.platform), found=found)
        version = host.hypervisor_version
        if image.version and version and not _satisfies(version, image.version):
            return Rejection("wrong_hypervisor_version", "", image.version, version)
        bits = _address_bits(host) if image.address_bits else None
        if isinstance(bits, int) and 0 < bits < image.address_bits:
            return Rejection("too_few_address_bits", "hw_maxphysaddr_bits", image.address_bits, bits)
        return None


class IsolatedHostsFilter(HostFilter):
    """Run isolated images only on isolated hosts and, by default, no other images there."""

    once_per_request = True
    on_rebuild = True
    options: ClassVar = [
        cfg.ListOpt("isolated_images", default=[], help="The ids of images that need an isolated host."),
        cfg.ListOpt("isolated_hosts", default=[], help="The isolated hosts."),
        cfg.BoolOpt(
            "restrict_isolated_hosts_to_isolated_images",
            default=True,
            help="Keep other images off the isolated hosts.",
        ),
    ]

    def prepare(self, request: ComputeRequest) -> object:
        isolated = request.image.id in self.settings["isolated_images"]
        return isolated if isolated or self.settings["restrict_isolated_hosts_to_isolated_images"] else SKIP

    def check(self, host: Host, isolated: bool) -> Rejection | None:
        if (host.host in self.settings["isolated_hosts"]) == isolated:
            return None
        return Rejection("image_needs_isolated_host" if isolated else "host_only_for_isolated_images")

    def screen(self, hosts: Hosts[Host], isolated: bool) -> Mask:
        isolated_hosts = hosts.among(SERVICE_HOST, self.settings["isolated_hosts"])
        return ~isolated_hosts if isolated else isolated_hosts

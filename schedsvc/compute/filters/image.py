from collections.abc import Hashable
from typing import ClassVar, NamedTuple

from oslo_config import cfg
from oslo_utils import versionutils

from schedsvc.compute import names, reading
from schedsvc.compute.filters.base import HostFilter, KeyedFilter
from schedsvc.compute.filters.capabilities import decoded
from schedsvc.compute.host import SERVICE_HOST, Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, InvalidRequest, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.text import quoted


class _Needs(NamedTuple):
    platform: tuple[str, ...]
    version: str | None
    address_bits: int


def _address_bits(host: Host) -> object:
    info = decoded(host.cpu_info or "")
    limits = info.get("maxphysaddr") if isinstance(info, dict) else None
    return limits.get("bits") if isinstance(limits, dict) else None


def _satisfies(version: int, wanted: str) -> bool:
    try:
        predicate = versionutils.VersionPredicate(wanted)
    except ValueError:
        raise InvalidRequest(f"img_hv_requested_version is not a version rule: {quoted(wanted)}") from None
    return bool(predicate.satisfied_by(versionutils.convert_version_to_str(version)))


class ImagePropertiesFilter(KeyedFilter):
    """The host can run the image's architecture, hypervisor type and mode."""

    once_per_request = True
    on_rebuild = True
    options: ClassVar = [
        cfg.StrOpt(
            "image_properties_default_architecture", help="The architecture of an image that names none."
        )
    ]

    @staticmethod
    def key(host: Host) -> Hashable:
        return host.supported_instances, host.hypervisor_version, host.cpu_info

    def prepare(self, request: ComputeRequest) -> object:
        default = self.settings["image_properties_default_architecture"]
        given = {"hw_architecture": default, **request.image.properties}
        platform = tuple(
            names.canonical(name, value)
            for name in names.PLATFORM_PROPERTIES
            if (value := reading.text(given.get(name), name))
        )
        if not platform:
            return SKIP
        version = reading.text(given.get("img_hv_requested_version"), "img_hv_requested_version")
        bits = reading.whole(given.get("hw_maxphysaddr_bits"), "hw_maxphysaddr_bits", 0)
        return _Needs(platform, version, bits)

    def check(self, host: Host, needs: _Needs) -> Rejection | None:
        if not any(set(needs.platform) <= set(triple) for triple in host.supported_instances):
            found = ["/".join(triple) for triple in host.supported_instances]
            return Rejection("platform_not_supported", wanted="/".join(needs.platform), found=found)
        version = host.hypervisor_version
        if needs.version and version and not _satisfies(version, needs.version):
            return Rejection("wrong_hypervisor_version", "", needs.version, version)
        bits = _address_bits(host) if needs.address_bits else None
        if isinstance(bits, int) and 0 < bits < needs.address_bits:
            return Rejection("too_few_address_bits", "hw_maxphysaddr_bits", needs.address_bits, bits)
        return None


class IsolatedHostsFilter(HostFilter):
    """Isolated images run only on isolated hosts, and by default nothing else does."""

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
        listed = hosts.among(SERVICE_HOST, self.settings["isolated_hosts"])
        return ~listed if isolated else listed

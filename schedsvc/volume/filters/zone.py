from collections.abc import Callable
from operator import attrgetter

from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

_ZONE: Callable[[Pool], str | None] = attrgetter("availability_zone")


class AvailabilityZoneFilter(Filter[Pool, VolumeRequest]):
    """Passes pools whose service is in one of the requested availability zones."""

    def prepare(self, request: VolumeRequest) -> object:
        return request.availability_zones or SKIP

    def check(self, pool: Pool, zones: tuple[str, ...]) -> Rejection | None:
        if pool.availability_zone in zones:
            return None
        wanted = zones[0] if len(zones) == 1 else list(zones)
        return Rejection("wrong_zone", wanted=wanted, found=pool.availability_zone)

    def screen(self, pools: Hosts[Pool], zones: tuple[str, ...]) -> Mask:
        return pools.having(_ZONE, lambda pool: pool.availability_zone not in zones, remember=zones)

"""Virtual storage array (VSA) drivers, which spread a set of volumes over whole drives or partitions."""

import math
from typing import ClassVar

from oslo_config import cfg

from schedsvc.engine.contracts import SKIP, Filter, InvalidRequest, Rejection, Weigher
from schedsvc.engine.driver import Driver, Filters, Weighers
from schedsvc.engine.text import quoted
from schedsvc.standalone.model import USED_BY_BACKEND, SetRequest
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

# These extra specs have a scope, so CapabilitiesFilter ignores them.
TYPE_SPEC, SIZE_SPEC = "vsa:drive_type", "vsa:drive_size"
_DriveRequest = tuple[VolumeRequest, str, float | None]


def _size_gb(pool: Pool, key: str) -> float:
    value = pool.capabilities.get(key)
    return value if isinstance(value, int | float) and 0 < value < math.inf else 0


def _free(pool: Pool) -> float:
    return pool.free_capacity_gb if isinstance(pool.free_capacity_gb, int | float) else 0


def footprint(pool: Pool, size: int) -> int:
    """Return the gigabytes that a volume uses: a whole partition or drive, if the pool has those."""
    return max(size, math.ceil(_size_gb(pool, "partition_size_gb") or _size_gb(pool, "drive_size_gb")))


class _DriveFilter(Filter[Pool, VolumeRequest]):
    """Passes pools of the requested drive type that have a free drive (for size 0) or partition."""

    def prepare(self, request: VolumeRequest) -> _DriveRequest:
        drive_type, size_spec = request.extra_specs.get(TYPE_SPEC), request.extra_specs.get(SIZE_SPEC)
        try:
            drive_size = float(size_spec) if size_spec else None
        except ValueError:
            drive_size = math.nan
        if drive_size is not None and not 0 < drive_size < math.inf:
            raise InvalidRequest(f"the extra spec {SIZE_SPEC} must be gigabytes, not {quoted(size_spec)}")
        return request, drive_type or "", drive_size

    def check(self, pool: Pool, wanted: _DriveRequest) -> Rejection | None:
        request, drive_type, drive_size = wanted
        pool_type = str(pool.capabilities.get("drive_type") or "")
        if pool_type.lower() != drive_type.lower():
            return Rejection("wrong_drive_type", "drive_type", drive_type or None, pool_type or None)
        if not drive_type:
            return None
        drive, partition = _size_gb(pool, "drive_size_gb"), _size_gb(pool, "partition_size_gb")
        percent = self.settings["drive_type_approx_capacity_percent"]
        if drive_size and abs(drive - drive_size) * 100 > drive_size * percent:
            return Rejection("wrong_drive_size", f"GB, within {percent}%", drive_size, drive)
        if not request.size and (partition or not drive):
            return Rejection("has_no_whole_drives")
        if request.size > partition:
            return Rejection("partition_too_small", "partition_size_gb", request.size, partition or None)
        if (needed := footprint(pool, request.size)) > (free := _free(pool)):
            return Rejection("no_free_partition" if partition else "no_free_drive", "GB", needed, free)
        return None


class _SpreadFilter(Filter[Pool, SetRequest]):
    def prepare(self, request: SetRequest) -> object:
        used = request.set_backends
        return used if len(used) >= self.settings["vsa_unique_hosts_per_alloc"] else SKIP

    def check(self, pool: Pool, used: frozenset[str]) -> Rejection | None:
        return None if pool.backend in used else Rejection("set_is_on_enough_hosts", found=len(used))


class _NewHostWeigher(Weigher[Pool, SetRequest]):
    """Prefers a backend that the set does not use yet. Its multiplier outweighs the other weigher."""

    @property
    def multiplier(self) -> float:
        return 2.0

    def weigh(self, pool: Pool, request: SetRequest) -> float:
        return pool.backend not in request.set_backends


class _LeastUsedWeigher(Weigher[Pool, SetRequest]):
    needs = (USED_BY_BACKEND,)

    @property
    def multiplier(self) -> float:
        return -1.0

    def weigh(self, pool: Pool, request: SetRequest) -> float:
        return request.used_by_backend[pool.backend]


class _MostFreeWeigher(Weigher[Pool, SetRequest]):
    def weigh(self, pool: Pool, request: SetRequest) -> float:
        return _free(pool)


class VsaScheduler(Driver):
    topics = ("volume",)
    options: ClassVar = [
        cfg.IntOpt("vsa_unique_hosts_per_alloc", default=10, min=1, help="Maximum hosts per set of volumes."),
        cfg.IntOpt(
            "drive_type_approx_capacity_percent",
            default=10,
            min=0,
            help=f"Percentage by which a drive's size may differ from the extra spec {SIZE_SPEC}.",
        ),
    ]

    def filters(self, topic: str, configured: Filters) -> Filters:
        return [("Drive", _DriveFilter(self.settings)), *configured, ("Spread", _SpreadFilter(self.settings))]


class VsaSchedulerLeastUsedHost(VsaScheduler):
    """Picks the host with the fewest gigabytes in use over all its pools."""

    def weighers(self, topic: str, configured: Weighers) -> Weighers:
        return [("NewHost", _NewHostWeigher({})), ("LeastUsedHost", _LeastUsedWeigher({}))]


class VsaSchedulerMostAvailCapacity(VsaScheduler):
    """Picks the pool of the requested drive type that has the most gigabytes free."""

    def weighers(self, topic: str, configured: Weighers) -> Weighers:
        return [("NewHost", _NewHostWeigher({})), ("MostFree", _MostFreeWeigher({}))]

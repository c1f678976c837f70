from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest


class RetryFilter(Filter[Pool, VolumeRequest]):
    """Passes pools on which no earlier attempt at this request failed."""

    def prepare(self, request: VolumeRequest) -> object:
        return request.tried or SKIP

    def check(self, pool: Pool, tried: tuple[str, ...]) -> Rejection | None:
        return Rejection("already_tried") if pool.name in tried else None

    def screen(self, pools: Hosts[Pool], tried: tuple[str, ...]) -> Mask:
        return pools.named(tried)

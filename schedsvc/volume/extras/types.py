"""Backends that take only some volume types."""

from collections.abc import Mapping, Sequence
from typing import Any

from oslo_config import cfg

from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

OPTION = cfg.ListOpt("volume_type", default=[], help="In a backend's section: the only types that it takes.")

# These ask about a volume that is already where it is.
_IN_PLACE = ("extend_volume", "create_snapshot", "manage_existing_snapshot")


def _names(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [] if value is None else str(value).split(",")
    return tuple(name for item in items if (name := str(item).strip()))


class BackendVolumeTypeFilter(Filter[Pool, VolumeRequest]):
    """A backend that declares `volume_type = a,b` takes only those. Its report comes before its section."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.by_section: Mapping[str, Sequence[str]] = {}

    def _declared(self, pool: Pool) -> tuple[str, ...]:
        section = pool.service.host.partition("@")[2]
        return _names(pool.capabilities.get("volume_type")) or _names(self.by_section.get(section))

    def prepare(self, request: VolumeRequest) -> object:
        name = str(request.volume_type.get("name") or "")
        # A group's own check has no volume type; each of its types is asked about in turn.
        whole_group = request.operation == "create_group" and not name
        return SKIP if whole_group or request.operation in _IN_PLACE else name

    def check(self, pool: Pool, name: str) -> Rejection | None:
        declared = self._declared(pool)
        if not declared or name in declared:
            return None
        return Rejection("type_not_taken", "volume_type", name, list(declared))

    def screen(self, pools: Hosts[Pool], name: str) -> Mask:
        return pools.having(self._declared, lambda pool: self.check(pool, name) is not None, (self, name))

"""A filter for backends that accept only some volume types."""

from collections.abc import Mapping, Sequence

from oslo_config import cfg

from schedsvc.engine.contracts import SKIP, Filter, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

OPTION = cfg.ListOpt("volume_type", default=[], help="Limits this section's backend to these volume types.")

# These operations act on a volume that stays on its pool, so its type is not checked.
_IN_PLACE = ("extend_volume", "create_snapshot", "manage_existing_snapshot")


def _names(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [] if value is None else str(value).split(",")
    return tuple(name for item in items if (name := str(item).strip()))


class BackendVolumeTypeFilter(Filter[Pool, VolumeRequest]):
    """Limits a backend to the types in its `volume_type` capability, or else in its config section."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self.by_section: Mapping[str, Sequence[str]] = {}

    def _declared(self, pool: Pool) -> tuple[str, ...]:
        section = pool.service.host.partition("@")[2]
        return _names(pool.capabilities.get("volume_type")) or _names(self.by_section.get(section))

    def prepare(self, request: VolumeRequest) -> object:
        name = str(request.volume_type.get("name") or "")
        # The request for the group itself has no volume type; each of its types is checked separately.
        whole_group = request.operation == "create_group" and not name
        return SKIP if whole_group or request.operation in _IN_PLACE else name

    def check(self, pool: Pool, name: str) -> Rejection | None:
        declared = self._declared(pool)
        if not declared or name in declared:
            return None
        return Rejection("type_not_taken", "volume_type", name, list(declared))

    def screen(self, pools: Hosts[Pool], name: str) -> Mask:
        return pools.having(self._declared, lambda pool: self.check(pool, name) is not None, (self, name))

"""The settings that `tune` tries. Each changes only how hosts are ranked by their free capacity."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from schedsvc.compute.options import GROUP
from schedsvc.engine.options import OWN_GROUP, PACKING_MULTIPLIER
from schedsvc.engine.policy import Policy
from schedsvc.engine.weighing import Handler

TODAY = "today"
PACKING = "PackingWeigher"

Conf = dict[str, dict[str, str]]

_SERVER_OPTIONS = {f"{name}Weigher": f"{name.lower()}_weight_multiplier" for name in ("RAM", "CPU", "Disk")}
_VOLUME_OPTIONS = {"CapacityWeigher": "capacity_weight_multiplier"}
_OTHERS_BY_CAPACITY = {
    *("NumInstancesWeigher", "LeastCostWeigher", "AllocatedCapacityWeigher", "VolumeNumberWeigher"),
    *("AllocatedRatioWeigher", "FreeRatioWeigher", "ChanceWeigher", PACKING),
}
# These would outweigh packing for the sake of one running build, a newer hypervisor or one more device.
_OUTWEIGH_PACKING = {"IoOpsWeigher", "HypervisorVersionWeigher", "PCIWeigher"}
# With so low a multiplier, soft group policies and the site's own weighers still decide first.
_PACKING_MULTIPLIER = "0.01"
_SUBSET_SIZE = 3


@dataclass(frozen=True)
class Candidate:
    name: str
    conf: Conf
    """The options that it sets, by section."""

    def lines(self) -> list[str]:
        return [
            line
            for section, options in self.conf.items()
            for line in (f"[{section}]", *(f"{key} = {value}" for key, value in options.items()))
        ]


class _Builder:
    def __init__(self, kind: str, policy: Policy[Any, Any]) -> None:
        self._kind, self._policy = kind, policy
        self._options = _SERVER_OPTIONS if kind == "compute" else _VOLUME_OPTIONS
        self._section = GROUP if kind == "compute" else "DEFAULT"

    def _listed(self, dropped: set[str], added: list[str]) -> dict[str, str]:
        """Return the option that lists today's weighers with these changes."""
        kept = []
        for name, plugin in self._policy.weighers:
            stock_class = getattr(plugin, "stock_class", None)
            if stock_class and self._kind == "compute":
                kept.append(f"{stock_class.__module__}.{name}")
            elif name not in dropped:
                kept.append(name)
        return {f"{self._kind}_weighers": ", ".join([*added, *kept])}

    def _choice(self, subset_size: int) -> dict[str, str]:
        """Return the options that undo today's random choice among hosts, if there is one."""
        option = "host_subset_size" if self._kind == "compute" else "scheduler_host_subset_size"
        changes = {option: str(subset_size)} if self._policy.subset_size != subset_size else {}
        if self._policy.handler is not Handler.ORDERED:
            changes["scheduler_weight_handler"] = "cinder.scheduler.weights.OrderedHostWeightHandler"
        return changes

    def with_multipliers(self, name: str, *multipliers: int) -> Candidate:
        values = dict(zip(self._options.values(), map(str, multipliers), strict=True))
        conf = {self._section: values | self._choice(1)}
        active: Mapping[str, float] = {name: plugin.multiplier for name, plugin in self._policy.weighers}
        if self._options.keys() - active.keys() or any(map(active.get, _OTHERS_BY_CAPACITY)):
            conf[OWN_GROUP] = self._listed({*self._options, *_OTHERS_BY_CAPACITY}, list(self._options))
        return Candidate(name, conf)

    def packing(self, name: str, subset_size: int) -> Candidate:
        listed = self._listed({*self._options, *_OTHERS_BY_CAPACITY, *_OUTWEIGH_PACKING}, [PACKING])
        conf = {OWN_GROUP: {**listed, PACKING_MULTIPLIER.dest: _PACKING_MULTIPLIER}}
        if choice := self._choice(subset_size):
            conf[self._section] = choice
        return Candidate(name, conf)


def for_policy(kind: str, policy: Policy[Any, Any]) -> list[Candidate]:
    """Return today's settings and the others. Those that stock could run too come before packing."""
    builder = _Builder(kind, policy)
    if kind == "volume":
        stock = [builder.with_multipliers("spreading", 1), builder.with_multipliers("stacking", -1)]
    else:
        stock = [
            builder.with_multipliers("spreading", 1, 1, 1),
            builder.with_multipliers("stacking", -1, -1, -1),
            builder.with_multipliers("stacking by memory", -1, 0, 0),
            builder.with_multipliers("stacking by CPU", 0, -1, 0),
        ]
    packing = [builder.packing("packing", 1), builder.packing(f"packing, best {_SUBSET_SIZE}", _SUBSET_SIZE)]
    return [Candidate(TODAY, {}), *stock, *packing]

"""A filter and a weigher that use the hosts' measured load. Without recent figures, they do nothing."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
from oslo_config import cfg

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.compute.weighers.base import HostWeigher, multiplier_option
from schedsvc.contrib.load_figures import OPTIONS, LoadFigures
from schedsvc.engine.contracts import SKIP, Plugin, Rejection
from schedsvc.engine.fleet import Floats, Hosts, Mask
from schedsvc.engine.options import OWN_GROUP
from schedsvc.engine.stateful import Measuring

_MAX_LOAD = cfg.FloatOpt("max_load", default=0.9, min=0, help="LoadFilter rejects a host above this load.")

_in_use: WeakValueDictionary[tuple[object, ...], LoadFigures] = WeakValueDictionary()
"""The daemon's figures by their options, so that both plugins share one query, and a reload keeps them."""


class LoadPlugin(Plugin[ComputeRequest], Measuring):
    option_group = OWN_GROUP

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._key = tuple(settings[option.dest] for option in OPTIONS)
        self.figures = _in_use.setdefault(self._key, LoadFigures(settings))

    def refresh(self) -> None:
        self.figures.refresh()

    def saved_state(self) -> object:
        return self.figures.saved_state()

    def restore_state(self, state: object) -> None:
        self.figures = LoadFigures(self.settings)
        self.figures.restore_state(state)

    def freeze(self, hosts: Iterable[Host]) -> None:
        self.restore_state(self.saved_state() or {})
        self.figures.freeze(hosts)

    def prepare(self, request: ComputeRequest) -> object:
        return request if self.figures.current() else SKIP

    def _load_of(self, host: Host) -> float:
        loads = self.figures.current()
        return loads.of(host) if loads else math.nan

    def _loads_of(self, hosts: Hosts[Host]) -> Floats:
        loads = self.figures.current(hosts)
        return hosts.column(loads.of) if loads else np.full(len(hosts), math.nan)


class LoadFilter(LoadPlugin, HostFilter):
    """Reject hosts whose load is above `max_load`. A host that was not measured passes."""

    options: ClassVar = [_MAX_LOAD, *OPTIONS]

    def check(self, host: Host, request: ComputeRequest) -> Rejection | None:
        load, limit = self._load_of(host), self.settings[_MAX_LOAD.dest]
        return Rejection("overloaded", _MAX_LOAD.dest, limit, round(load, 3)) if load > limit else None

    def screen(self, hosts: Hosts[Host], request: ComputeRequest) -> Mask:
        return self._loads_of(hosts) > float(self.settings[_MAX_LOAD.dest])

    def shortfall(self, hosts: Hosts[Host], request: ComputeRequest) -> Floats:
        return self._loads_of(hosts)


class LoadWeigher(LoadPlugin, HostWeigher):
    """Weigh a host by 1 minus its load. A host that was not measured counts as an average one."""

    options: ClassVar = [multiplier_option("load", 1.0, "a low measured load"), *OPTIONS]

    def weigh(self, host: Host, request: ComputeRequest) -> float:
        return 1 - (0.5 if math.isnan(load := self._load_of(host)) else load)

    def weigh_all(self, hosts: Hosts[Host], request: ComputeRequest) -> Floats:
        loads = self._loads_of(hosts)
        known = loads[~np.isnan(loads)]
        return 1 - np.nan_to_num(loads, nan=known.mean() if len(known) else 0.5)

    def scale(self, values: Floats) -> Floats:
        """Keep the true differences, so that a trifling one does not outweigh the other weighers."""
        lowest = min(values.min(), 0)
        return np.asarray((values - lowest) / (1 - lowest))

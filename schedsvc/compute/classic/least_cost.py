"""Prefer the host with the lowest weighted sum of cost functions."""

import math
from collections.abc import Callable, Mapping
from typing import ClassVar

from oslo_config import cfg
from oslo_utils import importutils

from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Weigher
from schedsvc.engine.text import quoted

CostFunction = Callable[[Host, ComputeRequest], float]

_HISTORICAL_MODULES = ("", "nova.scheduler.least_cost", "nova.scheduler.weights.least_cost")


def noop_cost_fn(host: Host, request: ComputeRequest) -> float:
    return 1


def compute_fill_first_cost_fn(host: Host, request: ComputeRequest) -> float:
    return host.free_ram_mb


_BUILT_IN: dict[str, CostFunction] = {f.__name__: f for f in (noop_cost_fn, compute_fill_first_cost_fn)}


class LeastCostWeigher(Weigher[Host, ComputeRequest]):
    options: ClassVar = [
        cfg.ListOpt(
            "least_cost_functions",
            default=["compute_fill_first_cost_fn"],
            help="Cost functions, by built-in name or import path. Each may end in =weight.",
        ),
        cfg.FloatOpt("noop_cost_fn_weight", default=1.0, help="Weight of a cost that is always 1."),
        cfg.FloatOpt(
            "compute_fill_first_cost_fn_weight",
            default=-1.0,
            help="Weight of free memory as a cost. Positive fills a host first; negative spreads servers.",
        ),
    ]

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._terms = [self._term(entry) for entry in self.settings["least_cost_functions"] if entry.strip()]

    def _term(self, entry: str) -> tuple[float, CostFunction]:
        path, _, suffix = (part.strip() for part in entry.partition("="))
        module, _, name = path.rpartition(".")
        if module not in _HISTORICAL_MODULES:
            function, weight = importutils.import_class(path), 1.0
        elif name in _BUILT_IN:
            function, weight = _BUILT_IN[name], self.settings[f"{name}_weight"]
        else:
            raise ValueError(f"least_cost_functions: {quoted(path)} is not {' or '.join(_BUILT_IN)}")
        weight = float(suffix or weight)
        if not (callable(function) and math.isfinite(weight)):
            raise ValueError(f"least_cost_functions: {quoted(entry)} is not a function with a finite weight")
        return weight, function

    @property
    def multiplier(self) -> float:
        return -1.0

    def weigh(self, host: Host, request: ComputeRequest) -> float:
        return sum(weight * function(host, request) for weight, function in self._terms)

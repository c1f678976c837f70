"""Filters on a host's load: its I/O operations, its servers and its metrics."""

from collections.abc import Hashable, Mapping
from typing import ClassVar

from oslo_config import cfg

from schedsvc.compute import aggregates, options
from schedsvc.compute.filters.base import HostFilter, KeyedFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.fleet import Floats, Hosts, Mask


class _CountFilter(HostFilter):
    """Pass hosts whose field `counted` is below a limit, which is the filter's only option."""

    counted: ClassVar[str]
    code: ClassVar[str]
    aggregates_override: ClassVar[bool] = False

    def _limit(self, host: Host) -> int:
        name = self.options[0].dest
        limit = int(self.settings[name])
        return aggregates.smallest(host, name, int, limit) if self.aggregates_override else limit

    def _excess(self, host: Host) -> float:
        return float(getattr(host, self.counted) + 1 - self._limit(host))

    def check(self, host: Host, request: ComputeRequest) -> Rejection | None:
        count, limit = getattr(host, self.counted), self._limit(host)
        return None if count < limit else Rejection(self.code, self.options[0].dest, f"under {limit}", count)

    def screen(self, hosts: Hosts[Host], request: ComputeRequest) -> Mask:
        return hosts.column(self._excess) > 0

    def shortfall(self, hosts: Hosts[Host], request: ComputeRequest) -> Floats:
        return hosts.column(self._excess)


class IoOpsFilter(_CountFilter):
    """Pass hosts with fewer than `max_io_ops_per_host` builds, resizes, snapshots and so on in progress."""

    counted, code = "io_ops", "too_many_operations"
    options: ClassVar = [
        cfg.IntOpt("max_io_ops_per_host", default=8, min=0, help="Limit on a host's I/O operations.")
    ]


class AggregateIoOpsFilter(IoOpsFilter):
    """The smallest `max_io_ops_per_host` among the host's aggregates overrides the option."""

    aggregates_override = True


class NumInstancesFilter(_CountFilter):
    """Pass hosts with fewer than `max_instances_per_host` servers."""

    counted, code = "num_instances", "too_many_servers"
    options: ClassVar = [
        cfg.IntOpt("max_instances_per_host", default=50, min=1, help="Reject hosts with this many servers.")
    ]


class AggregateNumInstancesFilter(NumInstancesFilter):
    """The smallest `max_instances_per_host` among the host's aggregates overrides the option."""

    aggregates_override = True


class MetricsFilter(KeyedFilter):
    """Pass hosts that report every metric that MetricsWeigher uses."""

    option_group = "metrics"
    options: ClassVar = [options.METRIC_WEIGHTS]

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        weighed = options.ratios(self.settings["weight_setting"], "[metrics] weight_setting")
        self._names = tuple(name for name, _ in weighed)

    @staticmethod
    def key(host: Host) -> Hashable:
        return frozenset(host.metrics)

    def prepare(self, request: ComputeRequest) -> object:
        return self._names or SKIP

    def check(self, host: Host, names: tuple[str, ...]) -> Rejection | None:
        return next((Rejection("metric_missing", name) for name in names if name not in host.metrics), None)

"""Weighers of a host's free resources, load, build failures, hypervisor version and metrics."""

from collections.abc import Mapping
from typing import ClassVar

from oslo_config import cfg

from schedsvc.compute import options
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.compute.weighers.base import HostValueWeigher, HostWeigher, multiplier_option
from schedsvc.engine.contracts import SKIP
from schedsvc.engine.fleet import Floats, Hosts


class RAMWeigher(HostValueWeigher):
    floor = 0
    options: ClassVar = [multiplier_option("ram", 1.0, "free memory; negative stacks servers")]

    @staticmethod
    def value_of(host: Host) -> float:
        return host.free_ram_mb


class CPUWeigher(HostValueWeigher):
    floor = 0
    options: ClassVar = [multiplier_option("cpu", 1.0, "free virtual CPUs; negative stacks servers")]

    @staticmethod
    def value_of(host: Host) -> float:
        return host.vcpus * host.cpu_allocation_ratio - host.vcpus_used


class DiskWeigher(HostValueWeigher):
    floor = 0
    options: ClassVar = [multiplier_option("disk", 1.0, "free disk; negative stacks servers")]

    @staticmethod
    def value_of(host: Host) -> float:
        return host.free_disk_mb


class IoOpsWeigher(HostValueWeigher):
    floor = 0
    options: ClassVar = [multiplier_option("io_ops", -1.0, "I/O operations; negative avoids busy hosts")]

    @staticmethod
    def value_of(host: Host) -> float:
        return host.io_ops


class NumInstancesWeigher(HostValueWeigher):
    options: ClassVar = [
        multiplier_option("num_instances", 0.0, "the number of servers; positive stacks them")
    ]

    @staticmethod
    def value_of(host: Host) -> float:
        return host.num_instances


class BuildFailureWeigher(HostValueWeigher):
    sign = -1
    options: ClassVar = [multiplier_option("build_failure", 1e6, "failed builds; positive avoids such hosts")]

    @staticmethod
    def value_of(host: Host) -> float:
        return host.failed_builds


class HypervisorVersionWeigher(HostValueWeigher):
    options: ClassVar = [multiplier_option("hypervisor_version", 1.0, "a newer hypervisor")]

    @staticmethod
    def value_of(host: Host) -> float:
        return host.hypervisor_version or 0


class MetricsWeigher(HostWeigher):
    """Weigh a host by the sum of its metrics, each multiplied by its configured ratio."""

    option_group = "metrics"
    aggregate_key = "metrics_weight_multiplier"
    options: ClassVar = [
        cfg.FloatOpt("weight_multiplier", default=1.0, help="Weight of the sum of the metrics."),
        options.METRIC_WEIGHTS,
        cfg.BoolOpt("required", default=True, help="Exclude a host that lacks one of the metrics."),
        cfg.FloatOpt("weight_of_unavailable", default=-10000.0, help="Sum to use if a metric is missing."),
    ]

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._ratios = options.ratios(self.settings["weight_setting"], "[metrics] weight_setting")

    def prepare(self, request: ComputeRequest) -> object:
        return self._ratios or SKIP

    def _sum(self, host: Host) -> float:
        total = 0.0
        for name, ratio in self._ratios:
            if name in host.metrics:
                total += host.metrics[name] * ratio
            elif self.settings["required"]:
                raise LookupError(f"the required metric {name} is not reported")
            elif ratio and self.multiplier_for(host):
                return float(self.settings["weight_of_unavailable"])
        return total

    def weigh(self, host: Host, prepared: object) -> float:
        return self._sum(host)

    def weigh_all(self, hosts: Hosts[Host], prepared: object) -> Floats:
        return hosts.column(self._sum)

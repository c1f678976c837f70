"""Weighers of where other servers are, and where this one was."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from oslo_config import cfg

from schedsvc.compute import options
from schedsvc.compute.host import CELL, SERVICE_HOST, Host
from schedsvc.compute.request import ComputeFact, ComputeRequest
from schedsvc.compute.weighers.base import HostWeigher, multiplier_option
from schedsvc.engine.contracts import SKIP
from schedsvc.engine.fleet import Floats, Hosts


class _TableWeigher(HostWeigher):
    """`prepare` returns the raw values that are not 0, by `Host.host`."""

    def weigh(self, host: Host, table: Mapping[str, float]) -> float:
        return table.get(host.host, 0)

    def weigh_all(self, hosts: Hosts[Host], table: Mapping[str, float]) -> Floats:
        return hosts.looked_up(SERVICE_HOST, table)


def _members(request: ComputeRequest, policy: str, each: int) -> object:
    if request.group is None or request.group.policy != policy:
        return SKIP
    return {host: each * count for host, count in request.count_by_host(request.group.members).items()}


class ServerGroupSoftAffinityWeigher(_TableWeigher):
    options: ClassVar = [multiplier_option("soft_affinity", 1.0, "soft-affinity groups", least=0)]

    def prepare(self, request: ComputeRequest) -> object:
        return _members(request, "soft-affinity", 1)


class ServerGroupSoftAntiAffinityWeigher(_TableWeigher):
    options: ClassVar = [multiplier_option("soft_anti_affinity", 1.0, "soft-anti-affinity groups", least=0)]

    def prepare(self, request: ComputeRequest) -> object:
        return _members(request, "soft-anti-affinity", -1)


class ImagePropertiesWeigher(_TableWeigher):
    """The image properties that the host's servers share with this one."""

    options: ClassVar = [
        multiplier_option("image_props", 0.0, "image properties shared with the host's servers"),
        cfg.ListOpt(
            "image_props_weight_setting",
            default=[],
            help="The properties that count and their ratios, as os_type=2,os_distro=1; empty for all alike.",
        ),
    ]

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        name = "image_props_weight_setting"
        self._ratios = dict(options.ratios(settings[name], f"[{options.GROUP}] {name}"))
        self.needs = (ComputeFact.SHARED_IMAGE_PROPERTIES,) if self.multiplier else ()

    def prepare(self, request: ComputeRequest) -> object:
        if not self.multiplier:
            return SKIP
        return {
            host: sum(
                self._ratios.get(key, 0 if self._ratios else 1) * count for key, count in shared.items()
            )
            for host, shared in request.facts.shared_image_properties.items()
        }


class CrossCellWeigher(HostWeigher):
    """On a move that may leave the cell, whether the host is in it."""

    options: ClassVar = [multiplier_option("cross_cell_move", 1e6, "staying in the same cell")]

    def prepare(self, request: ComputeRequest) -> object:
        return (request.destination.allow_cross_cell_move and request.destination.cell) or SKIP

    def weigh(self, host: Host, cell: str) -> float:
        return 1 if host.cell == cell else -1

    def weigh_all(self, hosts: Hosts[Host], cell: str) -> Floats:
        return np.where(hosts.among(CELL, [cell]), 1.0, -1.0)

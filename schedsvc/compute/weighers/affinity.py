"""Weighers based on where other servers are, and on the cell that a moving server is in."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from oslo_config import cfg

from schedsvc.compute import options
from schedsvc.compute.host import CELL, SERVICE_HOST, Host
from schedsvc.compute.request import ComputeFact, ComputeRequest
from schedsvc.compute.weighers.base import HostWeigher, multiplier_option
from schedsvc.engine.contracts import SKIP
from schedsvc.engine.fleet import Floats, Hosts


class _TableWeigher(HostWeigher):
    """The base of the weighers whose `prepare` returns the non-zero raw weights, by `Host.host`."""

    def weigh(self, host: Host, table: Mapping[str, float]) -> float:
        return table.get(host.host, 0)

    def weigh_all(self, hosts: Hosts[Host], table: Mapping[str, float]) -> Floats:
        return hosts.looked_up(SERVICE_HOST, table)


def _members_by_host(request: ComputeRequest, policy: str, sign: int) -> object:
    if request.group is None or request.group.policy != policy:
        return SKIP
    return {host: sign * count for host, count in request.count_by_host(request.group.members).items()}


class ServerGroupSoftAffinityWeigher(_TableWeigher):
    options: ClassVar = [multiplier_option("soft_affinity", 1.0, "soft-affinity groups", least=0)]

    def prepare(self, request: ComputeRequest) -> object:
        return _members_by_host(request, "soft-affinity", 1)


class ServerGroupSoftAntiAffinityWeigher(_TableWeigher):
    options: ClassVar = [multiplier_option("soft_anti_affinity", 1.0, "soft-anti-affinity groups", least=0)]

    def prepare(self, request: ComputeRequest) -> object:
        return _members_by_host(request, "soft-anti-affinity", -1)


class ImagePropertiesWeigher(_TableWeigher):
    """Weigh a host by the image properties that its servers share with the requested image."""

    options: ClassVar = [
        multiplier_option("image_props", 0.0, "image properties shared with the host's servers"),
        cfg.ListOpt(
            "image_props_weight_setting",
            default=[],
            help="The properties to count and their ratios, as os_type=2,os_distro=1. If empty, all count 1.",
        ),
    ]

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        name = "image_props_weight_setting"
        self._ratios = dict(options.ratios(self.settings[name], f"[{options.GROUP}] {name}"))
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
    """Prefer hosts in the server's current cell, for a move that is allowed to leave the cell."""

    options: ClassVar = [multiplier_option("cross_cell_move", 1e6, "staying in the same cell")]

    def prepare(self, request: ComputeRequest) -> object:
        return (request.destination.allow_cross_cell_move and request.destination.cell) or SKIP

    def weigh(self, host: Host, cell: str) -> float:
        return 1 if host.cell == cell else -1

    def weigh_all(self, hosts: Hosts[Host], cell: str) -> Floats:
        return np.where(hosts.among(CELL, [cell]), 1.0, -1.0)

"""What a server in flight takes of a host's NUMA cells and PCI devices."""

from collections.abc import Mapping
from typing import Any

from oslo_config import cfg

from schedsvc.compute.host import Host
from schedsvc.compute.request import Candidate, ComputeRequest

OPTIONS: dict[str, list[cfg.Opt]] = {}


def consume(host: Host, request: ComputeRequest, candidate: Candidate, settings: Mapping[str, Any]) -> Host:
    return host

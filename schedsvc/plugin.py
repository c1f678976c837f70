"""The stable API for third-party filters, weighers and drivers. See docs/extend/plugins.md."""

from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.request import ComputeFact, ComputeRequest
from schedsvc.engine.contracts import SKIP, Accept, Filter, InvalidRequest, Rejection, Weigher
from schedsvc.engine.driver import Driver
from schedsvc.engine.fleet import Hosts
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import Fact, VolumeRequest

__all__ = [
    "SKIP",
    "Accept",
    "Aggregate",
    "ComputeFact",
    "ComputeRequest",
    "Driver",
    "Fact",
    "Filter",
    "Host",
    "Hosts",
    "InvalidRequest",
    "Pool",
    "Rejection",
    "VolumeRequest",
    "Weigher",
]

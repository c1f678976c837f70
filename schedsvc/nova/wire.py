"""Nova's names on the bus, and the objects of a reply."""

import json
from collections.abc import Mapping
from typing import Any

from schedsvc.compute import aggregates
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.selector import HostOption
from schedsvc.engine.envelopes import Envelope

EXCHANGE = "nova"
TOPIC = "scheduler"
SCHEDULER, COMPUTE = "nova-scheduler", "nova-compute"
RPC_VERSION = "4.5"
PLACEMENT_VERSION = "1.36"


_LIMITS = ("numa_topology", "vcpu", "disk_gb", "memory_mb")


def selection(option: HostOption, default_zone: str, with_candidate: bool) -> Envelope:
    host = option.host
    limits = {name: option.limits.get(name) for name in _LIMITS}
    return OBJECTS.make(
        "Selection",
        "1.1",
        {
            "compute_node_uuid": host.uuid,
            "service_host": host.host,
            "nodename": host.node,
            "cell_uuid": host.cell,
            "availability_zone": aggregates.zone(host, default_zone),
            "limits": OBJECTS.make("SchedulerLimits", "1.0", limits),
            "allocation_request": json.dumps(option.candidate if with_candidate else None),
            "allocation_request_version": PLACEMENT_VERSION if with_candidate else None,
        },
    )


def as_plain_host(chosen: Envelope) -> Mapping[str, Any]:
    """The reply to a caller that does not ask for objects."""
    fields = OBJECTS.fields(chosen)
    limits = {name: limit for name, limit in OBJECTS.fields(fields["limits"]).items() if limit is not None}
    return {"host": fields["service_host"], "nodename": fields["nodename"], "limits": limits}

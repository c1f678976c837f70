"""The whole plan for a compute case, alternates included."""

from collections.abc import Mapping
from typing import Any

from schedsvc.compute.census import Census
from schedsvc.compute.planning import Plan
from schedsvc.compute.request import ComputeFacts, ComputeRequest
from schedsvc.engine.policy import Policy
from schedsvc.insight import hosts, offline
from schedsvc.insight.hosts import NEW_SERVER, HostSandbox


def plan(case: dict[str, Any], servers: list[str] | None = None, alternates: int = 0) -> Plan:
    sandbox = offline.sandbox({**case, "service": "compute"})
    assert isinstance(sandbox, HostSandbox)
    request = offline.request_in(case, sandbox)
    return sandbox.plan(request, servers or [request.server or NEW_SERVER], alternates)


def populate(
    census: Census, case: dict[str, Any], request: ComputeRequest, ratios: Mapping[str, float]
) -> ComputeFacts:
    return hosts.from_case(case, Policy([], []), census, ratios).facts(request)

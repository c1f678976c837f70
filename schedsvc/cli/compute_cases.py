"""The whole plan for a compute case, alternates included."""

from typing import Any

from schedsvc.compute.planning import Plan
from schedsvc.insight import offline
from schedsvc.insight.hosts import NEW_SERVER, HostSandbox


def plan(case: dict[str, Any], servers: list[str] | None = None, alternates: int = 0) -> Plan:
    sandbox = offline.sandbox({**case, "service": "compute"})
    assert isinstance(sandbox, HostSandbox)
    request = offline.request_in(case, sandbox)
    return sandbox.plan(request, servers or [request.server or NEW_SERVER], alternates)

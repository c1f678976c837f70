"""Run host selection on a compute case, including alternates."""

from typing import Any

from schedsvc.compute.selector import HostChoices
from schedsvc.frontends import offline
from schedsvc.snapshot.hosts import NEW_SERVER, HostSandbox


def select(case: dict[str, Any], servers: list[str] | None = None, alternates: int = 0) -> HostChoices:
    sandbox = offline.sandbox({**case, "service": "compute"})
    assert isinstance(sandbox, HostSandbox)
    request = offline.request_in(case, sandbox)
    return sandbox.select(request, servers or [request.server or NEW_SERVER], alternates)

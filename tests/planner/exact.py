"""Solve small clouds without NUMA exactly, as integer programs."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from tests.planner.random_clouds import DEVICES, amounts, devices


def fewest_moves(cloud, emptied, others_may_move=True):
    """Return the fewest servers that must change host, or None. It ignores order, so no plan has fewer."""
    hosts = [host for host in cloud.hosts if host.name not in emptied]
    homes = {server: host for host in cloud.hosts for server in host.servers}
    choices = [
        (server, host)
        for server, home in homes.items()
        for host in hosts
        if server.flavor in host.flavors and server.zone in (None, host.zone)
        if others_may_move or host is home or home.name in emptied
    ]
    rows = [([each is server for each, _ in choices], 1, 1) for server in homes]
    for host in hosts:
        here = [server if each is host else None for server, each in choices]
        for resource, capacity in host.capacity.items():
            rows.append(([amounts(s.flavor).get(resource, 0) if s else 0 for s in here], 0, capacity))
        rows.append(([devices(s.flavor) if s else 0 for s in here], 0, DEVICES))
        rows += [([bool(s) and s.group is group for s in here], 0, 1) for group in cloud.groups]
    matrix, least, most = zip(*rows, strict=True)
    costs = [homes[server] is not host for server, host in choices]
    constraints = LinearConstraint(np.array(matrix, dtype=float), least, most)
    result = milp(np.array(costs, dtype=float), constraints=constraints, integrality=1, bounds=Bounds(0, 1))
    assert result.status in (0, 2), result.message
    return round(result.fun) if result.success else None

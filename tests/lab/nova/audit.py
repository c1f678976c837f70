"""Compare Placement's tables with Nova's. It works on the real cloud and on the simulated one."""

from tests.lab.databases import sql

CELLS = ("cell1", "cell2")
RUNNING = ("active", "stopped", "resized")
_ALLOCATIONS = """SELECT DISTINCT consumer_id, root.name FROM allocations a
JOIN resource_providers p ON p.id = a.resource_provider_id
JOIN resource_providers root ON root.id = p.root_provider_id"""
_OVER_CAPACITY = """SELECT p.name FROM allocations a
JOIN inventories i USING (resource_provider_id, resource_class_id)
JOIN resource_providers p ON p.id = i.resource_provider_id
GROUP BY i.id, p.name HAVING SUM(used) > MAX((total - reserved) * allocation_ratio)"""
_MIGRATIONS = "SELECT uuid, instance_uuid FROM migrations"
_ON_A_HOST = "SELECT uuid, node FROM instances WHERE deleted = 0 AND hidden = 0 AND node IS NOT NULL"


def allocations(cloud):
    """Pairs of a consumer and the name of a root provider."""
    return set(map(tuple, sql(cloud.db["placement"], _ALLOCATIONS)))


def providers_over_capacity(cloud):
    return {name for (name,) in sql(cloud.db["placement"], _OVER_CAPACITY)}


def servers_on_hosts(cloud, condition="TRUE"):
    """Pairs of a server and its node."""
    return {tuple(row) for cell in CELLS for row in sql(cloud.db[cell], f"{_ON_A_HOST} AND {condition}")}


def running_without_allocation(cloud):
    """Pairs of a server and its node. While Nova moves a server, a migration holds the room on its source."""
    running = servers_on_hosts(cloud, f"vm_state IN {RUNNING}")
    held = allocations(cloud)
    migrations = {uuid: server for cell in CELLS for uuid, server in sql(cloud.db[cell], _MIGRATIONS)}
    return running - {(migrations.get(consumer, consumer), node) for consumer, node in held}


def check(cloud):
    """For a cloud at rest: each server is allocated on its host, and nothing else is allocated."""
    assert allocations(cloud) == servers_on_hosts(cloud)
    assert not providers_over_capacity(cloud)

"""The columns of Nova's tables that the scheduler uses. Nova soft-deletes the rows in a cell."""

import sqlalchemy as sa


def _table(name: str, untyped: str, **typed: type[sa.Boolean | sa.DateTime]) -> sa.TableClause:
    """Define a table with Nova's common columns. `untyped` names more columns, separated by spaces."""
    times = {"created_at": sa.DateTime, "updated_at": sa.DateTime}
    columns = (sa.column(column, kind) for column, kind in {"id": sa.Integer, **times, **typed}.items())
    return sa.table(name, *columns, *map(sa.column, untyped.split()))


# These tables are in the API database.
cell_mappings = _table("cell_mappings", "uuid name database_connection", disabled=sa.Boolean)
host_mappings = _table("host_mappings", "cell_id host")
instance_mappings = _table("instance_mappings", "instance_uuid cell_id", queued_for_delete=sa.Boolean)
aggregates = _table("aggregates", "uuid name")
aggregate_hosts = _table("aggregate_hosts", "aggregate_id host")
aggregate_metadata = _table("aggregate_metadata", "aggregate_id key value")
instance_groups = _table("instance_groups", "uuid")
instance_group_policy = _table("instance_group_policy", "group_id policy rules")
request_specs = _table("request_specs", "instance_uuid spec")
instance_group_member = _table("instance_group_member", "group_id instance_uuid")

# These tables are in each cell's database.
services = _table(
    "services",
    "uuid host binary topic report_count disabled_reason version deleted",
    disabled=sa.Boolean,
    forced_down=sa.Boolean,
    last_seen_up=sa.DateTime,
)
compute_nodes = _table(
    "compute_nodes",
    "uuid host hypervisor_hostname hypervisor_type hypervisor_version host_ip "
    "vcpus vcpus_used memory_mb free_ram_mb local_gb local_gb_used free_disk_gb "
    "disk_available_least cpu_allocation_ratio ram_allocation_ratio disk_allocation_ratio "
    "cpu_info supported_instances stats metrics numa_topology pci_stats mapped deleted",
)
instances = _table(
    "instances",
    "uuid host node project_id vm_state task_state power_state instance_type_id deleted",
    hidden=sa.Boolean,
    locked=sa.Boolean,
)
instance_system_metadata = _table("instance_system_metadata", "instance_uuid key value deleted")
instance_extra = _table("instance_extra", "instance_uuid numa_topology pci_requests vcpu_model deleted")
instance_info_caches = _table("instance_info_caches", "instance_uuid network_info deleted")
pci_devices = _table("pci_devices", "instance_uuid status vendor_id product_id numa_node dev_type deleted")
share_mapping = _table("share_mapping", "instance_uuid")
migrations = _table("migrations", "instance_uuid dest_node status migration_type deleted")
instance_actions = _table("instance_actions", "instance_uuid action request_id deleted")
instance_actions_events = _table("instance_actions_events", "action_id event")


def live(table: sa.TableClause) -> sa.ColumnElement[bool]:
    return table.c.deleted == 0

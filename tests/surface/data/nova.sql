-- Empty tables with the columns of Nova's that the daemon uses. One database serves as the API's and the cell's.
CREATE TABLE "cell_mappings" (id INTEGER PRIMARY KEY, created_at, updated_at, disabled, uuid, name,
  database_connection);
CREATE TABLE "host_mappings" (id INTEGER PRIMARY KEY, created_at, updated_at, cell_id, host);
CREATE TABLE "instance_mappings" (id INTEGER PRIMARY KEY, created_at, updated_at, queued_for_delete,
  instance_uuid, cell_id);
CREATE TABLE "aggregates" (id INTEGER PRIMARY KEY, created_at, updated_at, uuid, name);
CREATE TABLE "aggregate_hosts" (id INTEGER PRIMARY KEY, created_at, updated_at, aggregate_id, host);
CREATE TABLE "aggregate_metadata" (id INTEGER PRIMARY KEY, created_at, updated_at, aggregate_id, "key",
  "value");
CREATE TABLE "instance_groups" (id INTEGER PRIMARY KEY, created_at, updated_at, uuid);
CREATE TABLE "instance_group_member" (id INTEGER PRIMARY KEY, created_at, updated_at, group_id,
  instance_uuid);
CREATE TABLE "services" (id INTEGER PRIMARY KEY, created_at, updated_at, disabled, forced_down, last_seen_up,
  uuid, host, "binary", topic, report_count, disabled_reason, version, deleted);
CREATE TABLE "compute_nodes" (id INTEGER PRIMARY KEY, created_at, updated_at, uuid, host, hypervisor_hostname,
  hypervisor_type, hypervisor_version, host_ip, vcpus, vcpus_used, memory_mb, free_ram_mb, local_gb,
  local_gb_used, free_disk_gb, disk_available_least, cpu_allocation_ratio, ram_allocation_ratio,
  disk_allocation_ratio, cpu_info, supported_instances, stats, metrics, numa_topology, pci_stats, mapped,
  deleted);
CREATE TABLE "instances" (id INTEGER PRIMARY KEY, created_at, updated_at, hidden, uuid, host, node, vm_state,
  task_state, instance_type_id, deleted);
CREATE TABLE "instance_system_metadata" (id INTEGER PRIMARY KEY, created_at, updated_at, instance_uuid, "key",
  "value", deleted);
CREATE TABLE "migrations" (id INTEGER PRIMARY KEY, created_at, updated_at, instance_uuid, dest_node, status,
  migration_type, deleted);
CREATE TABLE "instance_actions" (id INTEGER PRIMARY KEY, created_at, updated_at, instance_uuid, "action",
  request_id, deleted);
CREATE TABLE "instance_actions_events" (id INTEGER PRIMARY KEY, created_at, updated_at, action_id, event);

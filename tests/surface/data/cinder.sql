-- Empty tables with the columns of Cinder's that the daemon uses.
CREATE TABLE "services" (id INTEGER PRIMARY KEY, created_at, updated_at, deleted_at, deleted, host, "binary",
  topic, cluster_name, availability_zone, uuid, disabled_reason, rpc_current_version, object_current_version,
  replication_status, active_backend_id, report_count, disabled, frozen, modified_at);
CREATE TABLE "clusters" (id INTEGER PRIMARY KEY, created_at, updated_at, deleted_at, deleted, name, "binary",
  disabled, frozen);
CREATE TABLE "volumes" (id PRIMARY KEY, created_at, updated_at, deleted_at, deleted, project_id, host,
  cluster_name, availability_zone, status, previous_status, migration_status, size, scheduled_at,
  volume_type_id, replication_status, group_id, consistencygroup_id);
CREATE TABLE "snapshots" (id PRIMARY KEY, created_at, updated_at, deleted_at, deleted, status, volume_id);
CREATE TABLE "volume_attachment" (id PRIMARY KEY, created_at, updated_at, deleted_at, deleted, volume_id);
CREATE TABLE "groups" (id PRIMARY KEY, created_at, updated_at, deleted_at, deleted, status, host,
  cluster_name);
CREATE TABLE "backups" (id PRIMARY KEY, created_at, updated_at, deleted_at, deleted, status, host,
  fail_reason, restore_volume_id);
CREATE TABLE "workers" (id INTEGER PRIMARY KEY, created_at, updated_at, deleted_at, deleted, resource_type,
  resource_id, status, service_id, race_preventer);
CREATE TABLE "messages" (id PRIMARY KEY, created_at, updated_at, deleted_at, deleted, project_id, request_id,
  resource_type, resource_uuid, event_id, action_id, detail_id, message_level, expires_at);
CREATE TABLE "reservations" (id INTEGER PRIMARY KEY, created_at, updated_at, deleted_at, deleted, uuid,
  usage_id, delta, expire);
CREATE TABLE "quota_usages" (id INTEGER PRIMARY KEY, created_at, updated_at, deleted_at, deleted, reserved);
CREATE TABLE "volume_types" (id PRIMARY KEY, created_at, updated_at, deleted_at, deleted, name, qos_specs_id,
  is_public);
CREATE TABLE "volume_type_extra_specs" (id INTEGER PRIMARY KEY, created_at, updated_at, deleted_at, deleted,
  volume_type_id, "key", "value");

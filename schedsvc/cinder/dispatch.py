"""Cinder's RPC methods, and the decoding of their arguments."""

from functools import partial

from oslo_utils.uuidutils import is_uuid_like

from schedsvc.cinder.nova_client import Compute
from schedsvc.cinder.operations import admin, backups, cleanup, create, groups, reports, snapshots, volumes
from schedsvc.cinder.operations.base import CinderOperation, SchedulingOperation
from schedsvc.service.threads import DaemonExecutor

METHODS: dict[str, type[CinderOperation]] = {
    "create_volume": create.CreateVolume,
    "extend_volume": volumes.ExtendVolume,
    "retype": volumes.Retype,
    "migrate_volume": volumes.MigrateVolume,
    "migrate_volume_to_host": volumes.MigrateVolume,
    "manage_existing": volumes.ManageExisting,
    "create_snapshot": snapshots.CreateSnapshot,
    "manage_existing_snapshot": snapshots.ManageExistingSnapshot,
    "create_group": groups.CreateGroup,
    "validate_host_capacity": groups.ValidateHostCapacity,
    "create_backup": backups.CreateBackup,
    "get_pools": reports.GetPools,
    "update_service_capabilities": reports.UpdateServiceCapabilities,
    "notify_service_capabilities": reports.NotifyServiceCapabilities,
    "work_cleanup": cleanup.WorkCleanup,
    "do_cleanup": cleanup.DoCleanup,
    "set_log_levels": admin.SetLogLevels,
    "get_log_levels": admin.GetLogLevels,
}

_CALLS_TO_NOVA = DaemonExecutor("nova", 8)


def decode(operation: CinderOperation, nova: Compute | None) -> None:
    """Decode the arguments. If `nova` is given, also ask it on another thread where a hinted server is."""
    operation.decode()
    if nova and isinstance(operation, SchedulingOperation) and operation.request:
        server_id = operation.request.hints.get("local_to_instance", "")
        if is_uuid_like(server_id):
            operation.locating = _CALLS_TO_NOVA.submit(partial(_locate, nova, server_id, operation))


def _locate(nova: Compute, server_id: str, operation: SchedulingOperation) -> None:
    try:
        operation.server_host = nova.host_of(server_id, operation.message)
    except Exception as error:
        operation.set_error(error)

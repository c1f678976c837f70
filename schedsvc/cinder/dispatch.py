"""Turn a message into an operation that is ready for the deciding thread."""

import json
from collections.abc import Callable
from functools import partial

from oslo_utils.uuidutils import is_uuid_like

from schedsvc.cinder import wire
from schedsvc.cinder.nova_client import Compute
from schedsvc.cinder.operations import admin, backups, cleanup, create, groups, reports, snapshots, volumes
from schedsvc.cinder.operations.base import CinderOperation, SchedulingOperation, Undeliverable
from schedsvc.engine.text import plain
from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.rpc.server import Receipt
from schedsvc.service.plugin_lookups import DaemonExecutor

_METHODS: dict[str, Callable[[Message, Receipt | None], CinderOperation]] = {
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
_PING = "oslo_rpc_server_ping"
_MOST_CALLS_TO_NOVA = 8


class Dispatcher:
    def __init__(self, submit: Callable[[CinderOperation], None], answer_pings: bool) -> None:
        self.compute: Compute | None = None
        """Set while a plugin needs to know where servers are."""
        self._submit = submit
        self._answer_pings = answer_pings
        self._callers = DaemonExecutor("nova", _MOST_CALLS_TO_NOVA)

    def receive(self, message: Message, receipt: Receipt | None) -> None:
        known = _METHODS.get(message.method) if message.namespace is None else None
        operation = (known or admin.Ping)(message, receipt)
        if message.redelivered:
            # It may be what killed the last process, so it is read only once it is on trial.
            operation.deferred = partial(self._decode, operation, known is not None, lambda _: None)
            self._submit(operation)
        else:
            self._decode(operation, known is not None, self._submit)

    def fail_undeliverable(self, cast: Outgoing) -> None:
        """A cast has the method and the resource of its request, so it can take the same failure path."""
        if cast.is_reply:
            return
        message = Message.decode(json.loads(cast.body))
        operation = _METHODS.get(message.method, admin.Ping)(message, None)
        if isinstance(operation, SchedulingOperation):
            operation.repeated = True
            operation.blame(Undeliverable(f"the broker could not deliver it to {plain(cast.routing_key)}"))
            self._submit(operation)

    def _decode(
        self, operation: CinderOperation, known: bool, then: Callable[[CinderOperation], None]
    ) -> None:
        message = operation.message
        try:
            if known:
                message.check_version(wire.RPC_VERSION)
            elif not (message.method == _PING and self._answer_pings):
                raise message.no_such_method()
            operation.decode()
        except Exception as error:
            operation.blame(error)
        if (
            isinstance(operation, SchedulingOperation)
            and operation.request
            and not operation.error
            and self.compute
        ):
            server_id = operation.request.hints.get("local_to_instance", "")
            if is_uuid_like(server_id):
                operation.locating = True
                call = self._callers.submit(partial(self._locate, self.compute, server_id, operation))
                call.add_done_callback(lambda _: then(operation))
                return
        then(operation)

    def _locate(self, compute: Compute, server_id: str, operation: SchedulingOperation) -> None:
        """Off the deciding thread, so that a slow Nova delays only the requests that name a server."""
        try:
            operation.server_host = compute.host_of(server_id, operation.message)
        except Exception as error:
            operation.blame(error)
        else:
            operation.locating = False

"""create_backup: choose a backup service."""

import random

import sqlalchemy as sa

from schedsvc.cinder.cycle import HEARTBEAT_CHECK_SECONDS, Cycle
from schedsvc.cinder.db import services, tables, user_messages
from schedsvc.cinder.operations.base import Refusal
from schedsvc.cinder.operations.creating import Creating
from schedsvc.engine.text import quoted
from schedsvc.rpc.messages import Outgoing
from schedsvc.service.operation import Done
from schedsvc.service.waiting import Wait
from schedsvc.volume import names, specs
from schedsvc.volume.cinder_objects import OBJECTS

# Clients show this, and some match on it.
_FAIL_REASON = "Service not found for creating backup."


class CreateBackup(Creating):
    name = "create_backup"
    subject = "backup"
    table = tables.backups

    def decode(self) -> None:
        self._backup = specs.envelope(self.args.get("backup"), "backup")

    def _volume(self, cycle: Cycle) -> sa.RowMapping | None:
        volume_id = specs.identifier(self.given("backup", "volume_id"))
        return tables.find(cycle.db, tables.volumes, volume_id) if volume_id else None

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        self.check_wanted(cycle, resource_id)
        backup = self.args["backup"]
        if self._backup.get("host"):
            # An incremental backup must go where its parent is.
            host = specs.name(self._backup["host"], "the backup's host")
        else:
            host = self._choose_host(cycle)
            tables.update(cycle.db, self.table, resource_id, cycle.now, {"host": host})
            backup = OBJECTS.saved(backup, host=host)
        return host, [cycle.state.pins.to_backup(self.message, host, self.name, "2.0", backup=backup)]

    def _choose_host(self, cycle: Cycle) -> str:
        volume = self._volume(cycle)
        if volume is None:
            raise Refusal("its volume was deleted")
        zone = self._backup.get("availability_zone") or volume["availability_zone"]
        zones = services.backup_zones(cycle.db, cycle.alive_since)
        up = {host for host in zones if not zone or zones[host] == zone}
        if cycle.settings.backup_use_same_host and volume["host"]:
            if (own := names.node_of(volume["host"])) in up:
                return own
            if cycle.heartbeats_in_doubt:
                raise Wait(HEARTBEAT_CHECK_SECONDS)
            raise Refusal(
                f"backup_use_same_host is set, and {quoted(own)} has no live backup service in {quoted(zone)}"
            )
        reports = cycle.state.backup_reports
        ready = {
            host
            for host, report in reports.items()
            if report.get("backend_state") and (not zone or report.get("availability_zone") == zone)
        }
        if up - reports.keys() and not ready & up and cycle.state.just_started(cycle.settings.init_wait):
            raise cycle.state.wait_for_first_reports(cycle.settings.init_wait)
        if not ready:
            raise Refusal(f"no backup service in zone {quoted(zone)} reports that it is working")
        # With none up, the request waits in a queue for one to come back.
        return random.Random(self.seed).choice(sorted(ready & up or ready))

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        self.set_status_error(cycle, resource_id, fail_reason=_FAIL_REASON)
        if snapshot_id := specs.identifier(self.given("backup", "snapshot_id")):
            available = {"status": "available"}
            tables.update(cycle.db, tables.snapshots, snapshot_id, cycle.now, available, status="backing-up")
        elif volume := self._volume(cycle):
            swapped = {"status": volume["previous_status"], "previous_status": volume["status"]}
            tables.update(cycle.db, tables.volumes, volume["id"], cycle.now, swapped, status="backing-up")
        self.add_user_message(cycle, user_messages.CREATE_BACKUP, user_messages.BACKUP_NOT_SCHEDULED)

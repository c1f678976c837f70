"""create_snapshot and manage_existing_snapshot. A snapshot stays with its volume, if there is space."""

from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import tables, workers
from schedsvc.cinder.db.progress import Work
from schedsvc.cinder.operations.creating import Creating
from schedsvc.rpc.messages import Outgoing
from schedsvc.service.operation import Done
from schedsvc.volume import specs


class _OnSnapshot(Creating):
    subject = "snapshot"
    table = tables.snapshots

    def decode(self) -> None:
        specs.envelope(self.args.get("snapshot"), "snapshot")
        volume = specs.fields(self.args.get("volume"), "volume")
        self.source = specs.queue_name(volume, "the volume")
        self.target = specs.name(self.args.get("backend", self.source), "backend")
        spec = self.args.get("request_spec") or {"volume_properties": {"size": volume.get("size")}}
        self.request = specs.request(self.name, spec, self.args.get("filter_properties"))

    def send_on(self, cycle: Cycle, resource_id: str, **args: object) -> tuple[str, list[Outgoing]]:
        assert self.request is not None
        self.check_wanted(cycle, resource_id)
        pool = self.place(cycle)
        self.claim(cycle, pool, Work.SNAPSHOT, self.request.size)
        args = {"snapshot": self.args["snapshot"], **args}
        return pool.name, [cycle.state.pins.to_volume(self.message, self.source, self.name, "3.0", **args)]

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        self.set_status_error(cycle, resource_id)
        self.notify_failure(cycle, done, error, "error")


class CreateSnapshot(_OnSnapshot):
    name = "create_snapshot"

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        result = self.send_on(cycle, resource_id)
        workers.assign(cycle.db, "Snapshot", resource_id, None, cycle.now)
        return result


class ManageExistingSnapshot(_OnSnapshot):
    name = "manage_existing_snapshot"

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        return self.send_on(cycle, resource_id, ref=self.args.get("ref"))

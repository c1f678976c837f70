"""A snapshot stays with its volume, so the only question is whether there is room."""

from schedsvc.cinder import specs, tables, workers
from schedsvc.cinder.operations.rows import Creating
from schedsvc.cinder.progress import Work
from schedsvc.cinder.turn import Turn
from schedsvc.daemon.worker import Outcome
from schedsvc.rpc.messages import Outgoing


class _OnSnapshot(Creating):
    subject = "snapshot"
    table = tables.snapshots

    def decode(self) -> None:
        specs.envelope(self.args.get("snapshot"), "snapshot")
        volume = specs.fields(self.args.get("volume"), "volume")
        self.home = specs.queue_name(volume, "the volume")
        self.target = specs.name(self.args.get("backend", self.home), "backend")
        spec = self.args.get("request_spec") or {"volume_properties": {"size": volume.get("size")}}
        self.request = specs.request(self.name, spec, self.args.get("filter_properties"))

    def send_on(self, turn: Turn, resource_id: str, **args: object) -> tuple[str, list[Outgoing]]:
        assert self.request is not None
        self.check_wanted(turn, resource_id)
        pool = self.place(turn)
        self.claim(turn, pool, Work.SNAPSHOT, self.request.size)
        snapshot = self.args["snapshot"]
        return pool.name, [
            turn.state.pins.to_volume(self.message, self.home, self.name, "3.0", snapshot=snapshot, **args)
        ]

    def give_up(self, turn: Turn, resource_id: str, error: Exception, outcome: Outcome) -> None:
        self.set_error(turn, resource_id)
        self.notify_failure(turn, outcome, error, "error")


class CreateSnapshot(_OnSnapshot):
    name = "create_snapshot"

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        result = self.send_on(turn, resource_id)
        workers.assign(turn.db, "Snapshot", resource_id, None, turn.now)
        return result


class ManageExistingSnapshot(_OnSnapshot):
    name = "manage_existing_snapshot"

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        return self.send_on(turn, resource_id, ref=self.args.get("ref"))

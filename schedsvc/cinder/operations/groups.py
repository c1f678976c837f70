"""Groups of volumes, which live on one backend."""

from itertools import zip_longest

from schedsvc.cinder import specs, tables
from schedsvc.cinder.deciding import Question
from schedsvc.cinder.operations.base import Refusal, Scheduling
from schedsvc.cinder.operations.rows import Creating
from schedsvc.cinder.progress import Work
from schedsvc.cinder.turn import Turn
from schedsvc.cinder.wire import OBJECTS
from schedsvc.daemon.worker import Outcome
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.rpc.messages import Outgoing
from schedsvc.rpc.objects import object_time


class CreateGroup(Creating):
    name = "create_group"
    subject = "group"
    table = tables.groups

    def decode(self) -> None:
        specs.envelope(self.args.get("group"), "group")
        members, properties = (
            self.args.get("request_spec_list"),
            self.args.get("filter_properties_list") or [],
        )
        if not (members and isinstance(members, list) and isinstance(properties, list)):
            raise InvalidRequest("request_spec_list must list at least one volume type")
        pairs = zip_longest(members, properties[: len(members)])
        self._members = [specs.request(self.name, spec, given) for spec, given in pairs]
        self._whole = specs.request(
            self.name, self.args.get("group_spec"), self.args.get("group_filter_properties")
        )
        self.request = self._members[0]

    def question(self, turn: Turn) -> Question:
        first, *rest, whole = (self.informed(turn, each) for each in (*self._members, self._whole))
        return Question(first, method=lambda placer, request: placer.group([request, *rest], whole))

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        self.check_wanted(turn, resource_id)
        pool = self.place(turn)
        where = {"host": pool.host, "cluster_name": pool.cluster_name}
        tables.update(turn.db, self.table, resource_id, turn.now, where)
        group = OBJECTS.saved(self.args["group"], updated_at=object_time(turn.now), **where)
        return pool.name, [turn.state.pins.to_volume(self.message, pool.name, self.name, "3.0", group=group)]

    def give_up(self, turn: Turn, resource_id: str, error: Exception, outcome: Outcome) -> None:
        self.set_error(turn, resource_id)


class ValidateHostCapacity(Scheduling):
    """The API asks before it copies a group, and then does the rest itself."""

    name = "validate_host_capacity"
    subject = "group"

    def find_resource_id(self) -> str:
        # Without a group to follow, the claim goes at its first review.
        return super().find_resource_id() or self.message.id

    def decode(self) -> None:
        self.target = specs.name(self.args.get("backend"), "backend")
        self.request = specs.request(
            "create_group", self.args.get("request_spec"), self.args.get("filter_properties")
        )

    def schedule(self, turn: Turn, resource_id: str) -> tuple[str, list[Outgoing]]:
        assert self.request is not None
        pool = self.place(turn)
        self.claim(turn, pool, Work.GROUP, self.request.size)
        return pool.name, self.message.reply(True)

    def give_up(self, turn: Turn, resource_id: str, error: Exception, outcome: Outcome) -> None:
        if isinstance(error, Refusal):
            outcome.send += self.message.reply(False)

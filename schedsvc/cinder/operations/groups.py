"""create_group and validate_host_capacity. All the volumes of a group live on one backend."""

from itertools import zip_longest

from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import tables
from schedsvc.cinder.db.progress import Work
from schedsvc.cinder.operations.base import Refusal, SchedulingOperation
from schedsvc.cinder.operations.creating import Creating
from schedsvc.cinder.scheduling import Selection
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.envelopes import object_time
from schedsvc.rpc.messages import Outgoing
from schedsvc.service.operation import Done
from schedsvc.volume import specs
from schedsvc.volume.cinder_objects import OBJECTS


class CreateGroup(Creating):
    name = "create_group"
    subject = "group"
    table = tables.groups

    def decode(self) -> None:
        specs.envelope(self.args.get("group"), "group")
        members = self.args.get("request_spec_list")
        properties = self.args.get("filter_properties_list") or []
        if not (members and isinstance(members, list) and isinstance(properties, list)):
            raise InvalidRequest("request_spec_list must list at least one volume type")
        pairs = zip_longest(members, properties[: len(members)])
        self._members = [specs.request(self.name, spec, given) for spec, given in pairs]
        group_properties = self.args.get("group_filter_properties")
        self._whole = specs.request(self.name, self.args.get("group_spec"), group_properties)
        self.request = self._members[0]

    def selection(self, cycle: Cycle) -> Selection:
        first, *rest, whole = (self.with_facts(cycle, each) for each in (*self._members, self._whole))
        return Selection(first, method=lambda selector, request: selector.group([request, *rest], whole))

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        self.check_wanted(cycle, resource_id)
        pool = self.place(cycle)
        where = {"host": pool.host, "cluster_name": pool.cluster_name}
        tables.update(cycle.db, self.table, resource_id, cycle.now, where)
        group = OBJECTS.saved(self.args["group"], updated_at=object_time(cycle.now), **where)
        return pool.name, [cycle.state.pins.to_volume(self.message, pool.name, self.name, "3.0", group=group)]

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        self.set_status_error(cycle, resource_id)


class ValidateHostCapacity(SchedulingOperation):
    """The API calls this before it copies a group, and then does the rest itself."""

    name = "validate_host_capacity"
    subject = "group"

    def find_resource_id(self) -> str:
        # Without a group to follow, the claim goes at its first review.
        return super().find_resource_id() or self.message.id

    def decode(self) -> None:
        self.target = specs.name(self.args.get("backend"), "backend")
        properties = self.args.get("filter_properties")
        self.request = specs.request("create_group", self.args.get("request_spec"), properties)

    def assign(self, cycle: Cycle, resource_id: str) -> tuple[str, list[Outgoing]]:
        assert self.request is not None
        pool = self.place(cycle)
        self.claim(cycle, pool, Work.GROUP, self.request.size)
        return pool.name, self.message.reply(True)

    def record_failure(self, cycle: Cycle, resource_id: str, error: Exception, done: Done) -> None:
        if isinstance(error, Refusal):
            done.send += self.message.reply(False)

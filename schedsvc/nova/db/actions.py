"""What Nova's record of a server's actions says of the conductor that asked us to move it."""

from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.db.tables import instance_actions, instance_actions_events, live

_MOVES = ("evacuate", "unshelve", "resize", "migrate", "live-migration")
# In these events the conductor calls no other service over RPC, and then casts to the compute.
_EVACUATE_AND_UNSHELVE = ("rebuild_server", "schedule_instances")
_AROUND_THE_CALL = (*_EVACUATE_AND_UNSHELVE, "conductor_migrate_server", "conductor_live_migrate_instance")

_ACTION, _EVENT = instance_actions.c, instance_actions_events.c
_MOVES_OF_SERVER = (
    sa.select(_ACTION.id, _ACTION.request_id)
    .where(
        _ACTION.instance_uuid == sa.bindparam("server"), _ACTION.action.in_(_MOVES), live(instance_actions)
    )
    .order_by(_ACTION.id)
)
# Every column, because Train has no `details`.
_EVENTS = (
    sa.select(sa.text("*"))
    .select_from(instance_actions_events)
    .where(_EVENT.action_id == sa.bindparam("action"), _EVENT.event.in_(_AROUND_THE_CALL))
)


@dataclass(frozen=True, slots=True)
class MoveAction:
    """Each field is False unless Nova's rows prove it."""

    finished: bool = False
    """The conductor has left the step in which it calls the scheduler."""
    failed: bool = False
    """It left an evacuation or an unshelve with an error."""
    timed_out: bool = False
    """That error was that no reply came from the scheduler."""
    superseded: bool = False
    """A later move of the same server has begun."""


def read(cell: Cell | None, server: str, request_id: str | None, reads: CellReads) -> MoveAction:
    if cell is None or request_id is None:
        return MoveAction()
    return reads.ask([cell], lambda _: cell.ask(partial(_read, server, request_id))).get(cell, MoveAction())


def _read(server: str, request_id: str, db: sa.Connection) -> MoveAction:
    moves = db.execute(_MOVES_OF_SERVER, {"server": server}).all()
    own = [move.id for move in moves if move.request_id == request_id]
    events = db.execute(_EVENTS, {"action": own[-1]}).mappings().all() if own else []
    if not events or not all(event["finish_time"] for event in events):
        return MoveAction()
    failed = all(event["event"] in _EVACUATE_AND_UNSHELVE and event["result"] == "Error" for event in events)
    timed_out = failed and all(event.get("details") == "MessagingTimeout" for event in events)
    return MoveAction(finished=True, failed=failed, timed_out=timed_out, superseded=moves[-1].id != own[-1])

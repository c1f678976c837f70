"""Read a server's instance actions, to learn what became of the conductor that asked to move it."""

from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from schedsvc.nova.db.cell_reads import CellReads
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.db.tables import instance_actions, instance_actions_events, live

_MOVES = ("evacuate", "unshelve", "resize", "migrate", "live-migration")
# During these events the conductor calls only the scheduler over RPC, and then casts to nova-compute.
_EVACUATE_OR_UNSHELVE = ("rebuild_server", "schedule_instances")
_SCHEDULING_EVENTS = (*_EVACUATE_OR_UNSHELVE, "conductor_migrate_server", "conductor_live_migrate_instance")

_ACTION, _EVENT = instance_actions.c, instance_actions_events.c
_MOVES_OF_SERVER = (
    sa.select(_ACTION.id, _ACTION.request_id)
    .where(
        _ACTION.instance_uuid == sa.bindparam("server"), _ACTION.action.in_(_MOVES), live(instance_actions)
    )
    .order_by(_ACTION.id)
)
# Select `*` because the `details` column does not exist in Train.
_EVENTS = (
    sa.select(sa.text("*"))
    .select_from(instance_actions_events)
    .where(_EVENT.action_id == sa.bindparam("action"), _EVENT.event.in_(_SCHEDULING_EVENTS))
)


@dataclass(frozen=True, slots=True)
class MoveAction:
    """The state of a move's instance action. Each field is False unless Nova's rows prove it."""

    finished: bool = False
    """The conductor has finished the step in which it calls the scheduler."""
    failed: bool = False
    """That step was part of an evacuation or an unshelve, and ended in an error."""
    timed_out: bool = False
    """The error was a timeout while waiting for the scheduler's reply."""
    superseded: bool = False
    """A later move of the same server has begun."""


def read(cell: Cell | None, server: str, request_id: str | None, reads: CellReads) -> MoveAction:
    if cell is None or request_id is None:
        return MoveAction()
    return reads.ask([cell], lambda _: cell.ask(partial(_read, server, request_id))).get(cell, MoveAction())


def _read(server: str, request_id: str, db: sa.Connection) -> MoveAction:
    moves = db.execute(_MOVES_OF_SERVER, {"server": server}).all()
    action_ids = [move.id for move in moves if move.request_id == request_id]
    events = db.execute(_EVENTS, {"action": action_ids[-1]}).mappings().all() if action_ids else []
    if not events or not all(event["finish_time"] for event in events):
        return MoveAction()
    failed = all(event["event"] in _EVACUATE_OR_UNSHELVE and event["result"] == "Error" for event in events)
    timed_out = failed and all(event.get("details") == "MessagingTimeout" for event in events)
    return MoveAction(
        finished=True, failed=failed, timed_out=timed_out, superseded=moves[-1].id != action_ids[-1]
    )

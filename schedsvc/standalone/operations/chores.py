"""Work that no message asks for."""

from schedsvc.daemon.worker import Outcome
from schedsvc.rpc.messages import Message
from schedsvc.standalone.operations.base import Operation
from schedsvc.standalone.turn import Turn


class Tidy(Operation):
    """Also keeps an idle replica's view, and so its metrics, current."""

    def __init__(self) -> None:
        super().__init__(Message("tidying of claims", {}))

    def run(self, turn: Turn) -> Outcome:
        turn.state.refresh(turn.now)
        turn.state.ledger.prune_releases(turn.db)
        if max_age := turn.settings.claim_max_age:
            for claim in turn.claims.next_unfinished(len(turn.claims)):
                if claim.created_at < turn.now - max_age:
                    turn.claims.finish(claim, turn.now)
        return Outcome()

    def fail(self, turn: Turn, error: Exception) -> Outcome:
        return Outcome()

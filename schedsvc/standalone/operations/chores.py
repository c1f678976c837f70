"""Work that no message asks for."""

from schedsvc.rpc.messages import Message
from schedsvc.service.loop import Done
from schedsvc.standalone.cycle import Cycle
from schedsvc.standalone.operations.base import StandaloneOperation


class Tidy(StandaloneOperation):
    """Also keeps an idle replica's view, and so its metrics, current."""

    def __init__(self) -> None:
        super().__init__(Message("tidying of claims", {}))

    def run(self, cycle: Cycle) -> Done:
        cycle.state.refresh(cycle.now)
        cycle.state.ledger.prune_releases(cycle.db)
        if max_age := cycle.settings.claim_max_age:
            for claim in cycle.claims.next_unfinished(len(cycle.claims)):
                if claim.created_at < cycle.now - max_age:
                    cycle.claims.finish(claim, cycle.now)
        return Done()

    def fail(self, cycle: Cycle, error: Exception) -> Done:
        return Done()

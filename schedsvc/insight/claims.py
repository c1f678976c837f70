"""List a service's claims, and release them on an operator's word."""

from datetime import datetime

from schedsvc.engine.text import quoted
from schedsvc.insight.inspector import Inspector, Unavailable
from schedsvc.store.claims import Claim, Claims
from schedsvc.store.ledger import Ledger


def read(cloud: Inspector) -> list[Claim]:
    """Those of every kind, oldest first."""
    claims = Claims(lambda *_: None)
    with cloud.connection() as db:
        cloud.require_ours(db)
        claims.load(db, None)
    return sorted((claim for claim in claims.all() if claim.amounts), key=lambda claim: claim.created_at)


def release(cloud: Inspector, some_id: str) -> list[Claim]:
    """The claim with that id, or all those of the resource with that id. Running replicas see the change."""
    with cloud.connection() as db:
        cloud.require_ours(db)
    ledger = Ledger(cloud.engine, lambda *_: None, lambda *_: None, not_before=datetime.max)
    with ledger.transaction():
        found = [claim for claim in ledger.claims.all() if some_id in (claim.id, claim.resource_id)]
        if not found:
            raise Unavailable(f"no claim has the id {quoted(some_id)}; `schedsvc claims` lists them")
        ledger.claims.release(found)
    return found

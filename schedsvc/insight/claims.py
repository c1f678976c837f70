"""List a service's claims, and release them when an operator asks."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from schedsvc.engine.text import quoted
from schedsvc.insight.inspector import Inspector, Unavailable
from schedsvc.insight.views import seconds_since
from schedsvc.store.claims import Claim, Claims
from schedsvc.store.ledger import Ledger


@dataclass(frozen=True)
class ClaimView:
    work: str
    resource_id: str
    target: str
    amounts: Mapping[str, int]
    created_at: datetime
    finished_at: datetime | None


@dataclass(frozen=True)
class ListedClaim(ClaimView):
    id: str
    age: float


def view(claim: Claim) -> ClaimView:
    return ClaimView(
        claim.work, claim.resource_id, claim.target, claim.amounts, claim.created_at, claim.finished_at
    )


def _listed(claim: Claim) -> ListedClaim:
    return ListedClaim(**vars(view(claim)), id=claim.id, age=round(seconds_since(claim.created_at), 1))


def read(inspector: Inspector, min_age: float) -> list[ListedClaim]:
    """Return the claims of every kind that are at least `min_age` seconds old, oldest first."""
    claims = Claims(lambda *_: None)
    with inspector.connection() as db:
        inspector.require_schedsvc_tables(db)
        claims.load(db, None)
    by_age = sorted(claims.all(), key=lambda claim: claim.created_at)
    return [_listed(c) for c in by_age if c.amounts and seconds_since(c.created_at) >= min_age]


def release(inspector: Inspector, identifier: str) -> list[ListedClaim]:
    """Release the claim with this id, or every claim of the resource with this id. Replicas see it."""
    with inspector.connection() as db:
        inspector.require_schedsvc_tables(db)
    ledger = Ledger(inspector.engine, lambda *_: None, lambda *_: None, not_before=datetime.max)
    with ledger.transaction():
        matching = [claim for claim in ledger.claims.all() if identifier in (claim.id, claim.resource_id)]
        if not matching:
            raise Unavailable(f"no claim has the id {quoted(identifier)}; `schedsvc claims` lists them")
        ledger.claims.release(matching)
    return [_listed(claim) for claim in matching]

"""Reconcile the usage that a backend reports with the scheduler's claims and Cinder's volumes."""

import math
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import sqlalchemy as sa

from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import progress
from schedsvc.cinder.db.progress import Work
from schedsvc.cinder.db.tables import live, volumes
from schedsvc.cinder.state import GIGABYTES
from schedsvc.store.batches import chunks
from schedsvc.store.claims import Claim
from schedsvc.volume import capacity, names, reports
from schedsvc.volume.pool import Pool

_SEEN_IN_REPORT = "seen_in_report"
"""The key in a claim's detail that says a report includes its space, so it cannot explain later growth."""


def _growth(before: Pool, after: Pool) -> int:
    """Return the gigabytes allocated between two reports, or 0 if the reports do not show it."""
    if before.thin or after.thin:
        # A thin pool's free space, and its ratio if that is `auto`, also change as guests write.
        grown = after.provisioned_capacity_gb - before.provisioned_capacity_gb
    else:
        grown = capacity.virtual_free(before, thick=True) - capacity.virtual_free(after, thick=True)
    return round(grown) if math.isfinite(grown) else 0


@contextmanager
def finishing_claims_shown(cycle: Cycle, claims: Collection[Claim]) -> Iterator[None]:
    """Wrap the storing of a report, and finish the claims whose space the report includes.

    `claims` are all that the backend had when the report arrived. This covers work whose progress Cinder's
    rows do not show, such as a clone or a migration that the array does itself.
    """
    unseen = [claim for claim in claims if _SEEN_IN_REPORT not in (claim.detail or {})]
    targets = {claim.target for claim in unseen}
    before = {name: pool for name in targets if (pool := cycle.pool_cache.reported.get(name))}
    yield
    grown = {
        name: growth
        for name, pool in before.items()
        if (after := cycle.pool_cache.reported.get(name)) and (growth := _growth(pool, after)) > 0
    }
    if not grown:
        return
    waiting = progress.not_started(cycle.db, unseen)
    started = [claim for claim in unseen if claim.id not in waiting]
    for name, growth in grown.items():
        _finish_reported(cycle, [claim for claim in started if claim.target == name], growth)


def _finish_reported(cycle: Cycle, started: Collection[Claim], growth: int) -> None:
    """Finish the part of each claim that the pool's growth must include, even if it includes all others."""
    shortfall = max(sum(claim.amounts[GIGABYTES] for claim in started) - growth, 0)
    # Some have been finished or released since the report arrived.
    current = {claim.id: claim for old in started for claim in cycle.claims.of_resource(old.resource_id)}
    for claim in (current[old.id] for old in started if old.id in current):
        reported_gb = claim.amounts[GIGABYTES] - shortfall
        seen = replace(claim, finished_at=claim.finished_at or cycle.now, detail={_SEEN_IN_REPORT: True})
        if not shortfall:
            cycle.claims.add(seen)
        elif reported_gb > 0 and not claim.finished_at:
            cycle.claims.add(replace(claim, amounts={GIGABYTES: shortfall}))
            cycle.claims.add(replace(seen, id=uuid.uuid4().hex, amounts={GIGABYTES: reported_gb}))


def with_cluster_allocation(cycle: Cycle, cluster: str, capabilities: object) -> object:
    """Return the report with `allocated_capacity_gb` recounted, where it replaces provisioned capacity.

    Each member of an active/active cluster adds only the volumes that it has created since it started.
    By default, the Ceph driver reports no other measure of provisioned capacity.
    """
    allocated = cache(partial(_allocated, cycle, cluster))
    return reports.with_allocated(
        capabilities, lambda pool: allocated().get(names.with_pool(cluster, pool), 0)
    )


def _allocated(cycle: Cycle, cluster: str) -> dict[str, int]:
    """Return the allocated gigabytes by pool, without volumes being created: their claims count those."""
    cycle.flush()
    query = (
        sa.select(volumes.c.cluster_name, sa.func.sum(volumes.c.size))
        .where(live(volumes), volumes.c.host.is_not(None))
        .where(volumes.c.cluster_name.startswith(cluster, autoescape=True))
        .group_by(volumes.c.cluster_name)
    )
    allocated = {pool: int(size or 0) for pool, size in cycle.db.execute(query)}
    claims = cycle.claims.on_backend("volume", cluster)
    building = [claim.resource_id for claim in claims if claim.work == Work.CREATE and not claim.finished_at]
    for ids in chunks(building):
        for pool, size in cycle.db.execute(query.where(volumes.c.id.in_(ids))):
            allocated[pool] -= int(size or 0)
    return allocated

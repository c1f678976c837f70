"""Diagnose why no pool was found for a volume, considering the pools of unavailable backends too."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.diagnosis import diagnose
from schedsvc.engine.fleet import Fleet, Hosts
from schedsvc.engine.reasons import Obstacle
from schedsvc.engine.record import Diagnosis, Record
from schedsvc.engine.requirements import Rejected
from schedsvc.volume import names, reports
from schedsvc.volume.pool import Pool, Service
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report
from schedsvc.volume.request import VolumeRequest
from schedsvc.volume.selector import VolumePolicy, within

_MAX_UNREPORTED = 200


def _unreported(name: str, service: Service | None) -> Iterable[Pool]:
    """Return a placeholder pool for a backend with no usable report, with its zone and its likely name."""
    backend = names.backend_of(name)
    capabilities = {
        "volume_backend_name": backend.partition("@")[2],
        "total_capacity_gb": "unknown",
        "free_capacity_gb": "unknown",
    }
    parsed = reports.read(Report(capabilities, datetime.min), service or Service(0, backend, None), "1")
    return (replace(pool, name=name) for pool in parsed.pools.values())


def diagnosed(
    record: Record,
    policy: VolumePolicy,
    pool_cache: PoolCache,
    request: VolumeRequest,
    target: str | None = None,
    pools: Hosts[Pool] | None = None,
) -> Record:
    """Return the record with a diagnosis added. `pools`, if given, replaces the cache's available pools."""
    available = pool_cache.fleet.hosts() if pools is None else pools
    absences, unusable = pool_cache.absences(), pool_cache.unusable_pools().hosts()
    rejections: dict[str, Rejection] = {
        **absences,
        **{pool.name: absences[pool.backend] for pool in unusable},
    }
    filters = [("", Rejected(rejections)), *policy.filters]

    def diagnose_among(*fleets: Hosts[Pool]) -> Diagnosis | None:
        wanted = [fleet.where(within(fleet, target)) if target else fleet for fleet in fleets]
        return diagnose(record, wanted, filters, request, "pool")

    diagnosis = diagnose_among(available, unusable)
    if diagnosis.obstacle <= Obstacle.WRONG_ZONE if diagnosis else not record.considered:
        # Service rows often outlive their backends, so these count only if no reported pool is suitable.
        unknown: Fleet[Pool] = Fleet()
        known = {pool.backend for pool in unusable}
        for name in [name for name in absences if name not in known][:_MAX_UNREPORTED]:
            for pool in _unreported(name, pool_cache.any_service(names.backend_of(name))):
                unknown.put(pool)
        guess = diagnose_among(available, unusable, unknown.hosts()) if unknown.hosts() else None
        if guess and guess.obstacle is Obstacle.OUT_OF_SERVICE:
            diagnosis = guess
    return replace(record, diagnosis=diagnosis)

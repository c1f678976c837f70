"""Find the cause of a volume's refusal, among the pools of absent backends too."""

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

_MOST_UNREPORTED = 200


def _unreported(name: str, service: Service | None) -> Iterable[Pool]:
    """All that can be said of a backend with no usable report: its zone, and its likely backend name."""
    backend = names.backend_of(name)
    capabilities = {
        "volume_backend_name": backend.partition("@")[2],
        "total_capacity_gb": "unknown",
        "free_capacity_gb": "unknown",
    }
    reading = reports.read(Report(capabilities, datetime.min), service or Service(0, backend, None), "1")
    return (replace(pool, name=name) for pool in reading.pools.values())


def diagnosed(
    record: Record,
    policy: VolumePolicy,
    pool_cache: PoolCache,
    request: VolumeRequest,
    target: str | None = None,
    pools: Hosts[Pool] | None = None,
) -> Record:
    """The record of a refusal, with its diagnosis. `pools` stands in for the catalog's working pools."""
    working = pool_cache.fleet.hosts() if pools is None else pools
    absences, unusable = pool_cache.absences(), pool_cache.unusable_pools().hosts()
    away: dict[str, Rejection] = {**absences, **{pool.name: absences[pool.backend] for pool in unusable}}
    filters = [("", Rejected(away)), *policy.filters]

    def among(*fleets: Hosts[Pool]) -> Diagnosis | None:
        wanted = [each.where(within(each, target)) if target else each for each in fleets]
        return diagnose(record, wanted, filters, request, "pool")

    found = among(working, unusable)
    if found.obstacle <= Obstacle.WRONG_ZONE if found else not record.considered:
        # Clouds keep the rows of backends that are long gone, so these count only if no known pool suits.
        unknown: Fleet[Pool] = Fleet()
        known = {pool.backend for pool in unusable}
        for name in [name for name in absences if name not in known][:_MOST_UNREPORTED]:
            for pool in _unreported(name, pool_cache.any_service(names.backend_of(name))):
                unknown.put(pool)
        guess = among(working, unusable, unknown.hosts()) if unknown.hosts() else None
        if guess and guess.obstacle is Obstacle.OUT_OF_SERVICE:
            found = guess
    return replace(record, diagnosis=found)

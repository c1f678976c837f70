"""Cache the pools, and update them as services, capability reports and claims change."""

import logging
from collections.abc import Iterable, Mapping

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Fleet
from schedsvc.engine.record import Miss, summarise
from schedsvc.engine.text import plain
from schedsvc.volume import names, reports
from schedsvc.volume.pool import Pool, Service
from schedsvc.volume.reports import ParsedReport, Report

LOG = logging.getLogger(__name__)

_NO_REPORT = Rejection("no_report_yet")
_MAX_LOGGED_PER_REPORT = 10


class PoolCache:
    def __init__(self, default_ratio: str) -> None:
        self.fleet: Fleet[Pool] = Fleet()
        self.reported: Fleet[Pool] = Fleet()
        """The same pools without their claims."""
        self.silent: set[str] = set()
        """The backends that are up but have not sent a report."""
        self._default_ratio = default_ratio
        self._services: dict[str, Service] = {}
        self._unusable: Mapping[str, Rejection] = {}
        self._unusable_services: dict[str, Service] = {}
        self._unusable_pools: Fleet[Pool] | None = None
        self._reports: dict[str, Report] = {}
        self._parsed: dict[str, ParsedReport] = {}
        self._claimed: dict[str, int] = {}
        self._absences: dict[str, Rejection] | None = None
        self._summary: tuple[Miss, ...] | None = None

    def service(self, backend: str) -> Service | None:
        return self._services.get(backend)

    def any_service(self, backend: str) -> Service | None:
        """Return the backend's service, even if it is down, disabled or frozen."""
        return self._services.get(backend) or self._unusable_services.get(backend)

    def backends(self) -> list[str]:
        """Return the backends whose service can accept requests."""
        return list(self._services)

    def set_services(
        self,
        usable: Iterable[Service],
        unusable: Mapping[str, Rejection] | None = None,
        unusable_services: Iterable[Service] = (),
    ) -> None:
        """Replace the services. `usable` is in id order; `unusable` has a reason for each other backend."""
        before = self._services
        self._services = {}
        for service in usable:
            self._services.setdefault(service.backend, service)
        self._unusable = {
            name: rejection for name, rejection in (unusable or {}).items() if name not in self._services
        }
        self._unusable_services = {service.backend: service for service in unusable_services}
        self._absences = self._summary = self._unusable_pools = None
        for backend in {**before, **self._services}:
            if before.get(backend) != self._services.get(backend):
                self._rebuild(backend)

    def set_report(self, sender: str, report: Report | None) -> None:
        """Store or remove a report. `sender` is the cluster's name, or the host's if it is in no cluster."""
        if report is None:
            self._reports.pop(sender, None)
        else:
            self._reports[sender] = report
        if sender in self._services:
            self._rebuild(sender)
        else:
            self._unusable_pools = None
            for service in self._services.values():
                if service.host == sender:
                    self._rebuild(service.backend)

    def set_claimed(self, pool: str, gigabytes: int) -> None:
        if gigabytes:
            self._claimed[pool] = gigabytes
        else:
            self._claimed.pop(pool, None)
        if (reported := self.reported.get(pool)) is not None:
            self.fleet.put(reported.less(gigabytes))

    def set_default_ratio(self, ratio: str) -> None:
        if ratio != self._default_ratio:
            self._default_ratio, self._unusable_pools = ratio, None
            for backend in self._services:
                self._rebuild(backend)

    @property
    def has_odd_pools(self) -> bool:
        return any(parsed.excluded for parsed in self._parsed.values())

    def absences(self) -> Mapping[str, Rejection]:
        """Return the reason why each unavailable backend or pool is not in `fleet`."""
        if self._absences is None:
            self._absences = {**self._unusable, **dict.fromkeys(sorted(self.silent), _NO_REPORT)}
            for parsed in self._parsed.values():
                self._absences.update(parsed.excluded)
        return self._absences

    def unusable_pools(self) -> Fleet[Pool]:
        """Return the pools of the unusable backends, as they were last reported."""
        if self._unusable_pools is None:
            self._unusable_pools = Fleet()
            for backend in self._unusable:
                service = self._unusable_services.get(backend) or Service(0, backend, None)
                if report := self._reports.get(backend) or self._reports.get(service.host):
                    for pool in reports.read(report, service, self._default_ratio).pools.values():
                        self._unusable_pools.put(pool)
        return self._unusable_pools

    def pool_named(self, name: str) -> Pool | None:
        return self.reported.get(name) or self.unusable_pools().get(name)

    def absent(self, target: str | None = None) -> tuple[Miss, ...]:
        """Summarize `absences`, for all backends or only for the pool or backend `target`."""
        if target is not None:
            absences = self.absences()
            related = (name for name in absences if names.covers(target, name) or names.covers(name, target))
            return summarise({name: absences[name] for name in related})
        if self._summary is None:
            self._summary = summarise(self.absences())
        return self._summary

    def _rebuild(self, backend: str) -> None:
        service = self._services.get(backend)
        # A service that has just joined a cluster has so far reported only under its own name.
        report = service and (self._reports.get(backend) or self._reports.get(service.host))
        old = self._parsed.pop(backend, ParsedReport())
        new = reports.read(report, service, self._default_ratio) if service and report else ParsedReport()
        silent = service is not None and report is None
        if new.excluded != old.excluded or silent != (backend in self.silent):
            self._absences = self._summary = None
            for name, rejection in list(new.excluded.items())[:_MAX_LOGGED_PER_REPORT]:
                LOG.warning(
                    "Excluding %s until it sends a valid capability report: %s", plain(name), rejection
                )
        (self.silent.add if silent else self.silent.discard)(backend)
        for name in old.pools.keys() - new.pools.keys():
            self.fleet.remove(name)
            self.reported.remove(name)
        if service is not None:
            self._parsed[backend] = new
            for position, pool in enumerate(new.pools.values()):
                self.reported.put(pool, (service.id, position))
                self.fleet.put(pool.less(self._claimed.get(pool.name, 0)), (service.id, position))

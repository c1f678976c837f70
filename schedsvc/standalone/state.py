"""The cached hosts, reports and claims. Only the scheduling thread uses them."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fields import BadField
from schedsvc.engine.fleet import Fleet
from schedsvc.engine.record import Miss, summarise
from schedsvc.standalone import reports
from schedsvc.standalone import settings as settings_module
from schedsvc.standalone.compute_hosts import ComputeHosts
from schedsvc.standalone.model import NetworkHost
from schedsvc.standalone.policies import TOPICS
from schedsvc.standalone.settings import Settings
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow
from schedsvc.store.ledger import Ledger
from schedsvc.volume.pool import Service
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report

GIGABYTES = "gb"
NETWORKS = "networks"

_FORGOTTEN_AFTER = timedelta(days=1)


def _rank(backend: str) -> int:
    """Return a number that breaks ties the same way on every replica."""
    return zlib.crc32(backend.encode())


class NetworkHosts:
    def __init__(self) -> None:
        self.fleet: Fleet[NetworkHost] = Fleet()
        self._reported: dict[str, NetworkHost] = {}
        self._claimed: dict[str, int] = {}

    def put(self, host: NetworkHost) -> None:
        self._reported[host.name] = host
        in_use = host.networks + self._claimed.get(host.name, 0)
        self.fleet.put(replace(host, networks=in_use), (_rank(host.name), 0))

    def remove(self, name: str) -> None:
        self._reported.pop(name, None)
        self.fleet.remove(name)

    def set_claimed(self, name: str, count: int) -> None:
        self._claimed[name] = count
        if name in self._reported:
            self.put(self._reported[name])


class State:
    def __init__(self, settings: Settings, engine: sa.Engine) -> None:
        self.settings = settings
        self.pool_cache = PoolCache(settings.thin_ratio)
        self.compute = ComputeHosts(settings.hardware)
        self.networks = NetworkHosts()
        self.reports: dict[str, dict[str, tuple[Any, datetime]]] = {topic: {} for topic in TOPICS}
        """The capabilities and their arrival time, by topic and backend."""
        self.unusable: dict[str, dict[str, Rejection]] = {topic: {} for topic in TOPICS}
        self.volumes_in_flight: Counter[str] = Counter()
        self.unsettled: dict[str, Claim] = {}
        """The claims whose work has finished, and that only a report can release."""
        not_before = utcnow() - _FORGOTTEN_AFTER - settings.down_time
        self.ledger = Ledger(engine, self._on_report, self._on_totals, not_before)
        self.ledger.claims.watchers.append(self._on_claim)
        self._services: dict[str, Service] = {}
        self._report_errors: dict[tuple[str, str], str] = {}
        self._services_changed = False
        self._oldest_live = datetime.max

    def fleet(self, topic: str) -> Fleet[Any]:
        if topic == "volume":
            return self.pool_cache.fleet
        return self.compute.host_cache.fleet if topic == "compute" else self.networks.fleet

    def absent(self, topic: str) -> tuple[Miss, ...]:
        return self.pool_cache.absent() if topic == "volume" else summarise(self.unusable[topic])

    def report_error(self, topic: str, backend: str) -> str | None:
        """Return what is wrong with the backend's report, or with one of its pools."""
        return self._report_errors.get((topic, backend))

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings
        self.pool_cache.set_default_ratio(settings.thin_ratio)
        self.compute.host_cache.hardware_settings = settings.hardware
        for topic, by_backend in self.reports.items():
            for backend in by_backend:
                self._admit(topic, backend)

    def refresh(self, now: datetime) -> None:
        """Exclude the hosts that have stopped reporting. Call this before deciding."""
        if self._oldest_live < (alive_since := now - self.settings.down_time):
            self._oldest_live = datetime.max
            for topic, by_backend in self.reports.items():
                for backend, (_, at) in by_backend.items():
                    if at >= alive_since:
                        self._oldest_live = min(self._oldest_live, at)
                    else:
                        since = f"last report {at:%Y-%m-%d %H:%M:%S} UTC"
                        self._exclude(topic, backend, Rejection("service_down", since))
        if self._services_changed:
            self._services_changed = False
            unusable = dict(self.unusable["volume"])
            usable = [service for backend, service in self._services.items() if backend not in unusable]
            others = [service for backend, service in self._services.items() if backend in unusable]
            self.pool_cache.set_services(usable, unusable, others)

    def _on_report(self, topic: str, backend: str, capabilities: object, stamp: datetime | None) -> None:
        if topic not in TOPICS:
            return
        self._report_errors.pop((topic, backend), None)
        if topic == "volume":
            self.pool_cache.set_report(backend, Report(capabilities, stamp) if stamp else None)
        if (at := self.ledger.reports.received_at(topic, backend)) is not None and stamp is not None:
            self.reports[topic][backend] = capabilities, at
            self._admit(topic, backend)
            return
        self.reports[topic].pop(backend, None)
        self._exclude(topic, backend, None)
        if topic == "compute":
            self.compute.set_report(backend, None)

    def _admit(self, topic: str, backend: str) -> None:
        capabilities, at = self.reports[topic][backend]
        self._oldest_live = min(self._oldest_live, at)
        try:
            standing = reports.standing(capabilities)
            if topic == "compute":
                reading = reports.compute(backend, capabilities, self.settings.compute_ratios)
                self.compute.set_report(backend, reading)
                self.compute.host_cache.put(reading.host, (_rank(backend), 0))
            elif topic == "network":
                self.networks.put(reports.network(backend, capabilities, self.settings.host_zone))
            else:
                service = Service(_rank(backend), backend, standing.zone or self.settings.host_zone)
                self._services_changed |= self._services.get(backend) != service
                self._services[backend] = service
                if report_error := reports.pool_error(Report(capabilities, at), service):
                    self._report_errors[topic, backend] = report_error
        except BadField as error:
            self._report_errors[topic, backend] = str(error)
            self._exclude(topic, backend, replace(error.rejection, code="bad_report"))
            return
        if self.unusable[topic].pop(backend, None) and topic == "volume":
            self._services_changed = True
        if standing.disabled:
            self._exclude(topic, backend, standing.disabled)

    def _exclude(self, topic: str, backend: str, why: Rejection | None) -> None:
        if why is None:
            self.unusable[topic].pop(backend, None)
        else:
            self.unusable[topic][backend] = why
        if topic == "compute":
            self.compute.host_cache.remove(backend, why)
        elif topic == "network":
            self.networks.remove(backend)
        else:
            if why is None:
                self._services.pop(backend, None)
            self._services_changed = True

    def _on_totals(self, topic: str, target: str, totals: Mapping[str, int]) -> None:
        if topic == "volume":
            self.pool_cache.set_claimed(target, totals.get(GIGABYTES, 0))
        elif topic == "network":
            self.networks.set_claimed(target, totals.get(NETWORKS, 0))

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        claim = new or old
        assert claim is not None
        self.unsettled.pop(claim.id, None)
        if new is not None and new.finished_at is not None:
            self.unsettled[new.id] = new
        if claim.service == "compute":
            self.compute.on_claim(old, new)
        elif claim.service == "volume":
            self.volumes_in_flight[claim.target] += (new is not None) - (old is not None)


def load(conf: cfg.ConfigOpts, engine: sa.Engine) -> State:
    """Load the state that a replica would have now. Nothing is written."""
    state = State(settings_module.read(conf), engine)
    with engine.begin() as db:
        state.ledger.reports.load(db, None)
        state.ledger.claims.load(db, None)
    state.refresh(utcnow())
    return state

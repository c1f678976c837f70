"""The sandbox for volumes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from schedsvc.engine import fields
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.policy import Decision
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain, quoted
from schedsvc.engine.trace import DecisionTrace
from schedsvc.snapshot import case_keys, case_requests, cases, residents, summaries
from schedsvc.snapshot.cases import Case, CaseError
from schedsvc.snapshot.redaction import redacted_mapping
from schedsvc.snapshot.residents import Volume
from schedsvc.snapshot.sandbox import DryRunResult, Environment, ExportedFleet, HostView, Sandbox, Usage
from schedsvc.snapshot.summaries import ZONES_SPEC
from schedsvc.volume import capacity, names, specs
from schedsvc.volume.causes import diagnosed
from schedsvc.volume.pool import Pool, Service
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report
from schedsvc.volume.request import Facts, Home, VolumeRequest
from schedsvc.volume.selector import PoolSelector, VolumePolicy

_FUNCTIONS = ("filter_function", "goodness_function")
_NEVER_REPORTED = datetime(2000, 1, 1)


@dataclass(frozen=True, slots=True)
class TargetedRequest:
    request: VolumeRequest
    target: str | None = None
    """The only backend or pool that may be chosen, as in a migration."""


@dataclass
class PoolSandbox(Sandbox[TargetedRequest]):
    kind, noun = "volume", "pool"

    policy: VolumePolicy
    pool_cache: PoolCache
    environment: Environment
    volume_counts: Counter[str] = field(default_factory=Counter)
    config_options: Mapping[str, object] = field(default_factory=dict)
    volume_locations: Mapping[str, Home] = field(default_factory=dict)
    server_hosts: Mapping[str, str | None] = field(default_factory=dict)
    volumes: Mapping[str, Volume] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def read(self, document: Mapping[str, object], seed: int = 0) -> TargetedRequest:
        volume = case_requests.volume(document)
        volume_type = fields.optional_mapping(volume.get("volume_type"), "request.volume_type")
        hints = fields.optional_mapping(volume.get("scheduler_hints"), "request.scheduler_hints")
        zone = fields.optional_text(volume.get("availability_zone"), "request.availability_zone")
        # In a real cloud, cinder-api copies the type's zones into the request.
        type_zones = map(str.strip, (specs.extra_specs(volume_type).get(ZONES_SPEC) or "").split(","))
        spec = {
            "volume_properties": {**volume, "size": specs.size(volume.get("size"), "request.size")},
            "volume_type": volume_type,
            "availability_zones": [zone] if zone else list(filter(None, type_zones)),
        }
        request = specs.request("create_volume", spec, {"scheduler_hints": hints})
        server_host = self.server_hosts.get(str(hints.get("local_to_instance")))
        facts = Facts(self.volume_locations, self.volume_counts, server_host, self.pool_cache.pool_named)
        return TargetedRequest(replace(request, facts=facts, config_options=self.config_options, seed=seed))

    def request_from_entry(self, entry: Entry) -> tuple[TargetedRequest, list[str]]:
        summary, (document, missing) = entry.request, summaries.to_request(self.kind, entry.request)
        current, target = (fields.optional_text(summary.get(key), key) for key in ("current_pool", "target"))
        tried = fields.texts(summary["tried"], "tried")
        request = replace(self.read(document).request, tried=tried, current_pool=current)
        return TargetedRequest(request, target), missing

    def with_lookups(self, request: TargetedRequest) -> TargetedRequest:
        gathered = self.environment.run_lookups(self, request.request)
        return replace(request, request=replace(request.request, gathered=gathered))

    def _decide(
        self, request: TargetedRequest, trace: DecisionTrace | None = None
    ) -> tuple[Decision[Pool], Record]:
        selector = PoolSelector(self.policy, self.pool_cache.fleet.hosts(), trace)
        decision = selector.place(request.request, request.target)
        return decision, replace(decision.record, absent=self.pool_cache.absent(request.target))

    def decide(self, request: TargetedRequest, trace: DecisionTrace | None = None) -> DryRunResult:
        decision, record = self._decide(request, trace)
        if decision.host is None:
            record = diagnosed(record, self.policy, self.pool_cache, request.request, request.target)
        return self._result(request.request.summary(), record, (pool.name for pool in decision.passing))

    def place(self, request: TargetedRequest) -> tuple[Record, TargetedRequest]:
        (decision, record), volume = self._decide(request), request.request
        self.policy.observe(volume)
        if decision.host:
            self.add_volume(decision.host.name, volume.size, 1)
        return record, replace(request, request=replace(volume, seed=volume.seed + 1))

    def add_volume(self, name: str, size: int, sign: int) -> None:
        """Count a volume against its pool or, with a negative sign, stop counting it."""
        pool = self.pool_cache.fleet.get(name)
        assert pool is not None
        self.pool_cache.set_claimed(name, int(pool.claimed_gb) + sign * size)
        self.volume_counts[pool.host] += sign

    def place_residents(
        self, names: Sequence[str], templates: Mapping[str, Mapping[str, object]]
    ) -> list[bool]:
        removed = set(names)
        held = [volume for volume in self.volumes.values() if volume.host in removed and volume.size]
        held.sort(key=lambda volume: volume.size or 0, reverse=True)
        requests = (self.read(case_requests.of_volume(volume, templates)) for volume in held)
        return [self.place(request)[0].chosen is not None for request in requests]

    def caveats(self, request: TargetedRequest) -> list[str]:
        volume, pools, notes = request.request, self.pool_cache.fleet.hosts(), []
        unfiltered = volume.availability_zones and "AvailabilityZoneFilter" not in dict(self.policy.filters)
        if unfiltered and any(pool.availability_zone not in volume.availability_zones for pool in pools):
            notes.append("AvailabilityZoneFilter is not enabled, so the request's zone played no part.")
        functions = (pool.capabilities.get(key) for pool in pools for key in _FUNCTIONS)
        if "qos_specs" not in volume.properties and any("qos." in str(text) for text in functions):
            notes.append("The type's QoS specs were not read, so the functions that use `qos.` failed.")
        return notes

    def hosts(self) -> list[Pool]:
        return list(self.pool_cache.fleet.hosts())

    def host_view(self, name: str) -> HostView:
        pool, reported = self.pool_cache.fleet.get(name), self.pool_cache.reported.get(name)
        assert pool is not None
        assert reported is not None
        return self._view(pool, reported)

    def excluded_pool_views(self) -> list[HostView]:
        return [
            replace(self._view(pool, pool), problem=self.excluded()[pool.backend])
            for pool in self.pool_cache.unusable_pools().hosts()
        ]

    @staticmethod
    def _view(pool: Pool, reported: Pool) -> HostView:
        total = capacity.virtual_free(capacity.emptied(reported), False)
        free = capacity.virtual_free(reported, False)
        usages: tuple[Usage, ...] = ()
        if capacity.is_unmeasured(pool) or not math.isfinite(total - free):
            note = "infinite" if pool.free_capacity_gb in ("infinite", math.inf) else "unknown"
        else:
            usages = (Usage("GB", total, total - free, pool.claimed_gb),)
            note = f"x{round(pool.max_over_subscription_ratio, 1):g}" if pool.thin else ""
        at = None if pool.reported_at == _NEVER_REPORTED else pool.reported_at
        return HostView(pool.name, pool.availability_zone, usages, at, note, capacity.defect(pool, False))

    def excluded(self) -> Mapping[str, Rejection]:
        return self.pool_cache.absences()

    def capabilities(self) -> Mapping[str, Mapping[str, object]]:
        return {pool.name: dict(_flattened(pool.capabilities)) for pool in self.all_pools()}

    def all_pools(self) -> list[Pool]:
        return [*self.pool_cache.fleet.hosts(), *self.pool_cache.unusable_pools().hosts()]

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            self.pool_cache.fleet.remove(name)
            self.pool_cache.reported.remove(name)

    def export(self) -> ExportedFleet:
        backends: dict[str, dict[str, object]] = {}
        reports: dict[str, list[object]] = defaultdict(list)
        in_flight: dict[str, dict[str | None, float]] = defaultdict(dict)
        for pool in self.all_pools():
            if pool.backend not in backends:
                backends[pool.backend] = {
                    "host": pool.service.host,
                    "availability_zone": pool.service.availability_zone,
                    "cluster_name": pool.service.cluster_name,
                    "reported_at": cases.format_time(pool.reported_at),
                    "capabilities": {"pools": reports[pool.backend]},
                }
            reports[pool.backend].append({**redacted_mapping(pool.capabilities), "pool_name": pool.pool_name})
            if pool.claimed_gb:
                in_flight[pool.backend][pool.pool_name] = pool.claimed_gb
                backends[pool.backend]["in_flight_gb"] = in_flight[pool.backend]
        volumes = {volume_id: residents.as_json(volume) for volume_id, volume in self.volumes.items()}
        return {
            "hosts": list(backends.values()),
            "volumes": volumes,
            "volume_counts": dict(self.volume_counts),
        }


def _flattened(values: Mapping[str, object], scope: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{scope}{key}:")
        else:
            yield f"{scope}{key}", value


def _pool_cache(case: Case, default_ratio: str) -> PoolCache:
    pool_cache, services = PoolCache(default_ratio), dict[str, Service]()
    for index, (path, entry) in enumerate(case.hosts.items()):
        service = Service(
            index,
            fields.text(entry.get("host"), f"{path}.host"),
            fields.optional_text(entry.get("availability_zone"), f"{path}.availability_zone") or "nova",
            fields.optional_text(entry.get("cluster_name"), f"{path}.cluster_name") or None,
        )
        if services.setdefault(service.host, service) is not service:
            raise CaseError(f"{path}.host: {quoted(service.host)} is listed twice")
        for pool, size in fields.optional_mapping(entry.get("in_flight_gb"), f"{path}.in_flight_gb").items():
            gigabytes = specs.size(size, f"{path}.in_flight_gb.{plain(pool)}")
            pool_cache.set_claimed(names.with_pool(service.backend, pool), gigabytes)
        at = fields.timestamp(entry.get("reported_at"), f"{path}.reported_at") or _NEVER_REPORTED
        pool_cache.set_report(service.backend, Report(entry.get("capabilities"), at))
    usable = [service for service in services.values() if service.backend not in case.excluded]
    unusable = [service for service in services.values() if service.backend in case.excluded]
    pool_cache.set_services(usable, case.excluded, unusable)
    return pool_cache


def from_case(case: Case, policy: VolumePolicy, default_ratio: str, environment: Environment) -> PoolSandbox:
    volumes = residents.read_volumes(case.volumes)
    counts = Counter({**Counter(volume.host for volume in volumes.values()), **case.volume_counts})
    sandbox = PoolSandbox(policy, _pool_cache(case, default_ratio), environment, counts, volumes=volumes)
    sandbox.volume_locations = {key: Home(volume.host, volume.host) for key, volume in volumes.items()}
    sandbox.server_hosts = case.server_hosts
    for path, entry in case.hosts.items():
        sandbox.warnings += case_keys.ignored(entry, case_keys.BACKEND, path)
    return sandbox

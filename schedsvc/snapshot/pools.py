"""The sandbox for volumes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.policy import Decision
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain, quoted
from schedsvc.engine.trace import DecisionTrace
from schedsvc.snapshot import case_keys, case_requests, cases
from schedsvc.snapshot.cases import CaseError, expect, optional
from schedsvc.snapshot.redaction import redacted
from schedsvc.snapshot.sandbox import HostView, Sandbox, Trial, Usage, as_entry, not_summarised
from schedsvc.volume import capacity, names, specs
from schedsvc.volume.causes import diagnosed
from schedsvc.volume.pool import Pool, Service
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report
from schedsvc.volume.request import Facts, Home, VolumeRequest
from schedsvc.volume.selector import PoolSelector, VolumePolicy

_ZONES = "RESKEY:availability_zones"
_FUNCTIONS = ("filter_function", "goodness_function")
_NEVER = datetime(2000, 1, 1)


@dataclass(frozen=True, slots=True)
class Order:
    request: VolumeRequest
    target: str | None = None


@dataclass
class PoolSandbox(Sandbox[Any]):
    kind, noun = "volume", "pool"

    policy: VolumePolicy
    pool_cache: PoolCache
    volume_counts: Counter[str] = field(default_factory=Counter)
    config_options: Mapping[str, Any] = field(default_factory=dict)
    homes: Mapping[str, Home] = field(default_factory=dict)
    servers: Mapping[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def read(self, given: dict[str, Any], seed: int = 0) -> Order:
        given = case_requests.volume(given)
        volume_type = optional(given.get("volume_type"), dict, "request.volume_type")
        hints = optional(given.get("scheduler_hints"), dict, "request.scheduler_hints")
        zone = optional(given.get("availability_zone"), str, "request.availability_zone")
        # In a cloud, cinder-api fills the zones in.
        listed = (specs.extra_specs(volume_type).get(_ZONES) or "").split(",")
        spec = {
            "volume_properties": {**given, "size": specs.size(given.get("size"), "request.size")},
            "volume_type": volume_type,
            "availability_zones": [zone] if zone else [each.strip() for each in listed if each.strip()],
        }
        request = specs.request("create_volume", spec, {"scheduler_hints": hints})
        facts = Facts(self.homes, self.volume_counts, self.servers.get(str(hints.get("local_to_instance"))))
        return Order(replace(request, facts=facts, config_options=self.config_options, seed=seed))

    def recall(self, entry: Entry) -> tuple[Order, list[str]]:
        summary, (given, lost) = entry.request, recollection(entry.request)
        history: dict[str, Any] = {
            "tried": tuple(summary["tried"]),
            "current_pool": summary.get("current_pool"),
        }
        return Order(replace(self.read(given).request, **history), summary.get("target")), lost

    def informed(self, request: Order) -> Order:
        return replace(request, request=self._with_lookups(request.request))

    def _decide(self, order: Order, trace: DecisionTrace | None = None) -> tuple[Decision[Pool], Record]:
        decision = PoolSelector(self.policy, self.pool_cache.fleet.hosts(), trace).place(
            order.request, order.target
        )
        return decision, replace(decision.record, absent=self.pool_cache.absent(order.target))

    def decide(self, request: Order, trace: DecisionTrace | None = None) -> Trial:
        decision, record = self._decide(request, trace)
        if decision.host is None:
            record = diagnosed(record, self.policy, self.pool_cache, request.request, request.target)
        return Trial(as_entry(request.request.summary(), record), sorted(p.name for p in decision.passing))

    def take(self, request: Order) -> tuple[Record, Order]:
        (decision, record), asked = self._decide(request), request.request
        if pool := decision.host:
            self.pool_cache.set_claimed(pool.name, int(pool.claimed_gb) + asked.size)
            self.volume_counts[pool.host] += 1
        return record, replace(request, request=replace(asked, seed=asked.seed + 1))

    def caveats(self, request: Order) -> list[str]:
        asked, pools, found = request.request, self.pool_cache.fleet.hosts(), []
        unfiltered = asked.availability_zones and "AvailabilityZoneFilter" not in dict(self.policy.filters)
        if unfiltered and any(pool.availability_zone not in asked.availability_zones for pool in pools):
            found.append("AvailabilityZoneFilter is not enabled, so the request's zone played no part.")
        functions = (pool.capabilities.get(key) for pool in pools for key in _FUNCTIONS)
        if "qos_specs" not in asked.properties and any("qos." in str(each) for each in functions):
            found.append("The type's QoS specs were not read, so the functions that use `qos.` failed.")
        return found

    def hosts(self) -> list[Pool]:
        return list(self.pool_cache.fleet.hosts())

    def members(self) -> list[HostView]:
        return [self.member(pool.name) for pool in self.pool_cache.fleet.hosts()]

    def member(self, name: str) -> HostView:
        pool, reported = self.pool_cache.fleet.get(name), self.pool_cache.reported.get(name)
        assert pool is not None
        assert reported is not None
        return self._member(pool, reported)

    def unusable_members(self) -> list[HostView]:
        return [
            replace(self._member(pool, pool), trouble=self.absences()[pool.backend])
            for pool in self.pool_cache.unusable_pools().hosts()
        ]

    @staticmethod
    def _member(pool: Pool, reported: Pool) -> HostView:
        whole, left = (capacity.virtual_free(each, False) for each in (capacity.emptied(reported), reported))
        gauges: tuple[Usage, ...] = ()
        if capacity.is_unmeasured(pool) or not math.isfinite(whole - left):
            note = "infinite" if pool.free_capacity_gb in ("infinite", math.inf) else "unknown"
        else:
            gauges = (Usage("GB", whole, whole - left, pool.claimed_gb),)
            note = f"x{round(pool.max_over_subscription_ratio, 1):g}" if pool.thin else ""
        at = None if pool.reported_at == _NEVER else pool.reported_at
        return HostView(pool.name, pool.availability_zone, gauges, at, note, capacity.defect(pool, False))

    def absences(self) -> Mapping[str, Rejection]:
        return self.pool_cache.absences()

    def traits(self) -> Mapping[str, Mapping[str, Any]]:
        pools = [*self.pool_cache.fleet.hosts(), *self.pool_cache.unusable_pools().hosts()]
        return {pool.name: dict(_flat(pool.capabilities)) for pool in pools}

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            self.pool_cache.fleet.remove(name)
            self.pool_cache.reported.remove(name)

    def export(self) -> dict[str, Any]:
        backends: dict[str, dict[str, Any]] = {}
        for pool in (*self.pool_cache.fleet.hosts(), *self.pool_cache.unusable_pools().hosts()):
            service = pool.service
            about = {"host": service.host, "availability_zone": service.availability_zone}
            about |= {"cluster_name": service.cluster_name, "reported_at": cases.stamp(pool.reported_at)}
            backend = backends.setdefault(pool.backend, {**about, "capabilities": {"pools": []}})
            backend["capabilities"]["pools"].append(
                {**redacted(pool.capabilities), "pool_name": pool.pool_name}
            )
            if pool.claimed_gb:
                backend.setdefault("in_flight_gb", {})[pool.pool_name] = pool.claimed_gb
        return {"hosts": list(backends.values()), "volume_counts": dict(self.volume_counts)}


def recollection(summary: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A record's summary as a request in the case format, and what the summary leaves out."""
    specs = {**summary["extra_specs"], _ZONES: ",".join(summary["availability_zones"])}
    volume_type = {"name": summary["volume_type"], "extra_specs": specs}
    return {"size": summary["size"], "volume_type": volume_type}, not_summarised(summary)


def _flat(values: Mapping[str, Any], scope: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{scope}{key}:")
        else:
            yield f"{scope}{key}", value


def _pool_cache(case: dict[str, Any], default_ratio: str) -> PoolCache:
    pool_cache, services = PoolCache(default_ratio), dict[str, Service]()
    for index, (where, given) in enumerate(cases.hosts(case)):
        service = Service(
            index,
            expect(given.get("host"), str, f"{where}.host"),
            optional(given.get("availability_zone"), str, f"{where}.availability_zone") or "nova",
            optional(given.get("cluster_name"), str, f"{where}.cluster_name") or None,
        )
        if services.setdefault(service.host, service) is not service:
            raise CaseError(f"{where}.host: {quoted(service.host)} is listed twice")
        for pool, size in optional(given.get("in_flight_gb"), dict, f"{where}.in_flight_gb").items():
            gigabytes = specs.size(size, f"{where}.in_flight_gb.{plain(pool)}")
            pool_cache.set_claimed(names.with_pool(service.backend, pool), gigabytes)
        at = cases.moment(given.get("reported_at"), f"{where}.reported_at") or _NEVER
        pool_cache.set_report(service.backend, Report(given.get("capabilities"), at))
    absent = cases.absences(case)
    usable = [each for each in services.values() if each.backend not in absent]
    pool_cache.set_services(usable, absent, [each for each in services.values() if each.backend in absent])
    return pool_cache


def from_case(case: dict[str, Any], policy: VolumePolicy, default_ratio: str) -> PoolSandbox:
    homes = {
        volume_id.lower(): Home(expect(pool, str, f"volumes.{plain(volume_id)}"), pool)
        for volume_id, pool in optional(case.get("volumes"), dict, "volumes").items()
    }
    counts = Counter(home.host or "" for home in homes.values())
    for pool, count in optional(case.get("volume_counts"), dict, "volume_counts").items():
        counts[pool] = int(cases.amount(count, f"volume_counts.{plain(pool)}"))
    servers = optional(case.get("servers"), dict, "servers")
    sandbox = PoolSandbox(policy, _pool_cache(case, default_ratio), counts, homes=homes, servers=servers)
    for where, given in cases.hosts(case):
        sandbox.warnings += case_keys.ignored(given, case_keys.BACKEND, where)
    return sandbox

"""The hosts' measured load, adjusted for the servers that were placed too recently to show in it."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from oslo_config import cfg

from schedsvc.compute.host import Host
from schedsvc.contrib import prometheus
from schedsvc.engine.fleet import Hosts
from schedsvc.service import metrics

OPTIONS: list[cfg.Opt] = [
    cfg.URIOpt(
        "load_prometheus_url",
        schemes=["http", "https"],
        secret=True,
        help="The Prometheus server that has the hosts' load. The URL may include a user and a password.",
    ),
    cfg.StrOpt("load_prometheus_ca_file", help="The certificates that sign that server's, for https."),
    cfg.StrOpt(
        "load_query",
        default='1 - avg by (instance) (rate(node_cpu_seconds_total{mode="idle"}[5m]))',
        help="The query that gives each host's load, where 0 is idle and 1 is fully loaded.",
    ),
    cfg.StrOpt(
        "load_host_label",
        default="instance",
        help="The label that holds the host's name, its hypervisor's name or its address. A port is ignored.",
    ),
    cfg.IntOpt("load_refresh_interval", default=60, min=1, help="The seconds between two queries."),
    cfg.IntOpt(
        "load_max_age",
        default=300,
        min=1,
        help="The seconds after which the last result is stale. Load then plays no part in decisions.",
    ),
    cfg.IntOpt(
        "load_settle_time",
        default=300,
        min=0,
        help="The seconds that a new server takes to show fully in the query's result.",
    ),
    cfg.FloatOpt(
        "load_per_vcpu",
        default=0.5,
        min=0,
        help="The share of one CPU that each vCPU of a new server is taken to use, until it shows.",
    ),
]

# A run queue can be several times the number of CPUs, so only a higher figure shows a wrong unit.
_HIGHEST_PLAUSIBLE = 10
_BASELINES_PER_SETTLE_TIME = 10

_FAILURES = metrics.counter("load_query_failures", "Queries of the hosts' load that failed.")


@dataclass(frozen=True, eq=False)
class Loads:
    """One result of the query. It never changes, so the fleet can cache `of` as a column."""

    measured: Mapping[str, float]
    vcpus_before: Mapping[str, int]
    """The vCPUs in use on each host, without the servers that do not yet show in `measured`."""
    per_vcpu: float

    def of(self, host: Host) -> float:
        """Return the host's load, or NaN if it was not measured."""
        names = [host.node.lower(), host.host.lower()]
        for name in (*names, host.host_ip or "", *(name.partition(".")[0] for name in names)):
            if name in self.measured:
                added = max(host.vcpus_used - self.vcpus_before.get(host.name, host.vcpus_used), 0)
                return self.measured[name] + self.per_vcpu * added / max(host.vcpus, 1)
        return math.nan


def _with_short_names(by_name: Mapping[str, float]) -> dict[str, float]:
    """Add each name without its domain, unless two hosts would then have the same one."""
    short = {name: name.partition(".")[0] for name in by_name}
    uses = Counter(short.values())
    return {**{short[name]: load for name, load in by_name.items() if uses[short[name]] == 1}, **by_name}


def _vcpus_used(hosts: Iterable[Host]) -> dict[str, int]:
    return {host.name: host.vcpus_used for host in hosts}


class LoadFigures:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._asked_at = -math.inf
        self._failure: Exception | None = None
        self._latest: tuple[Mapping[str, float], float] = ({}, -math.inf)
        """The last result and its time. It is one value, so that threads can share it without a lock."""
        self._baselines: deque[tuple[float, Mapping[str, int]]] = deque()
        self._loads: Loads | None = None
        self._in_column: Loads | None = None
        self._is_frozen = False
        self._unmeasured = 0

    def _fresh(self) -> Mapping[str, float]:
        measured, at = self._latest
        return measured if self._is_frozen or time.monotonic() - at <= self._settings["load_max_age"] else {}

    def refresh(self) -> None:
        """Query Prometheus if that is due. The last error is raised again until a query works."""
        with self._lock:
            if time.monotonic() >= self._asked_at + self._settings["load_refresh_interval"]:
                self._export_metrics()
                self._asked_at = time.monotonic()
                try:
                    self._latest, self._failure = (self._query(), self._asked_at), None
                except (OSError, ValueError) as error:
                    _FAILURES.inc()
                    self._failure = error
            if self._failure:
                raise self._failure.with_traceback(None)

    def _query(self) -> dict[str, float]:
        names = ("prometheus_url", "query", "host_label", "prometheus_ca_file")
        url, query, label, ca_file = (self._settings[f"load_{name}"] for name in names)
        if not url:
            raise ValueError("[schedsvc] load_prometheus_url is not set")
        measured = prometheus.by_host(url, query, label, ca_file)
        if (highest := max(measured.values())) > _HIGHEST_PLAUSIBLE:
            raise ValueError(f"[schedsvc] load_query gave {highest:g}, but a fully loaded host must give 1")
        return _with_short_names(measured)

    def _export_metrics(self) -> None:
        metrics.gauge("load_stale", "1 while there are no recent figures of load.", lambda: not self._fresh())
        metrics.gauge(
            "load_unmeasured_hosts", "Hosts that the query of load left out.", lambda: self._unmeasured
        )

    def saved_state(self) -> object:
        return dict(self._fresh()) or None

    def restore_state(self, state: object) -> None:
        self._latest = msgspec.convert(state, dict[str, float]), time.monotonic()

    def freeze(self, hosts: Iterable[Host]) -> None:
        measured, self._is_frozen = self._fresh(), True
        self._loads = Loads(measured, _vcpus_used(hosts), self._settings["load_per_vcpu"])

    def current(self, hosts: Hosts[Host] | None = None) -> Loads | None:
        """Return the figures, or None if they are stale. `hosts` shows what has been placed since."""
        if self._is_frozen:
            return self._loads if self._loads and self._loads.measured else None
        if not (measured := self._fresh()):
            return None
        before = self._baseline(hosts)
        loads = self._loads
        if not (loads and loads.measured is measured and loads.vcpus_before is before):
            loads = self._loads = Loads(measured, before, self._settings["load_per_vcpu"])
        if hosts is not None and loads is not self._in_column:
            if self._in_column:
                hosts.forget(self._in_column.of)
            self._in_column = loads
            self._unmeasured = int(np.isnan(hosts.whole_fleet().column(loads.of)).sum())
        return loads

    def _baseline(self, hosts: Hosts[Host] | None) -> Mapping[str, int]:
        """Return the hosts' usage at the first request whose server does not yet show in the figures.

        Usage includes the work in flight of every replica, so growth since then counts theirs too.
        """
        now, settle_time, baselines = time.monotonic(), self._settings["load_settle_time"], self._baselines
        while baselines and baselines[0][0] < self._latest[1] - settle_time:
            baselines.popleft()
        step = max(settle_time / _BASELINES_PER_SETTLE_TIME, 1)
        if hosts is not None and not (baselines and now < baselines[-1][0] + step):
            baselines.append((now, _vcpus_used(hosts.whole_fleet())))
        return baselines[0][1] if baselines else {}

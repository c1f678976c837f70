"""Serve Prometheus metrics, and the liveness and readiness probes."""

import errno
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from heapq import nsmallest
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.metadata import version
from socketserver import ThreadingTCPServer

from oslo_config import cfg
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from schedsvc.config.loading import ConfigError, option_label
from schedsvc.engine.text import plain, quoted
from schedsvc.rpc.memory import MemoryServer
from schedsvc.rpc.server import Server
from schedsvc.service.dependencies import Condition, Dependency
from schedsvc.service.options import GROUP
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

OPTIONS: list[cfg.Opt] = [
    cfg.PortOpt("metrics_port", default=0, help="The port for /metrics, /healthz and /readyz; 0 for none."),
    cfg.StrOpt(
        "metrics_host",
        default="127.0.0.1",
        help="The address for that port. It has no authentication, and the metrics name backends.",
    ),
]

# Longer than any one statement may take, so that a slow database does not get the process restarted.
STALL_SECONDS = 300
MOST_CAUSES = 100
MOST_REPORT_AGES = 500
# Longer than a request usually waits on purpose, for claims to settle.
_OVERDUE_REQUEST_SECONDS = 30
_CLIENT_SECONDS = 5
_BIND_RETRY_SECONDS = 2
_BUCKETS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_DECISIONS = Counter(
    "schedsvc_decisions", "Requests placed or refused.", ["operation", "outcome", "cause"], registry=REGISTRY
)
_PHASES = Histogram(
    "schedsvc_phase_seconds",
    "Time in each phase of a request.",
    ["phase"],
    buckets=_BUCKETS,
    registry=REGISTRY,
)
_WAIT, _DECIDE, _COMMIT, _TOTAL = (_PHASES.labels(phase) for phase in ("wait", "decide", "commit", "total"))
CONFLICTS = Counter("schedsvc_conflicts", "Work done again after losing a race.", registry=REGISTRY)
COMPARISONS = Counter("schedsvc_shadow", "Requests watched by --shadow.", ["verdict"], registry=REGISTRY)
_RELOADS = Counter("schedsvc_reloads", "Reloads of the configuration.", ["outcome"], registry=REGISTRY)

ReportTimes = Callable[[], Iterable[tuple[str, str, datetime]]]


class _Status(Collector):
    """The values that are read at each scrape or probe, on the listener's thread."""

    def __init__(self) -> None:
        self.pulse: float | None = None
        self.scheduling_thread = Dependency("decider", "the scheduling thread")
        self.database = Dependency("database", "the database")
        self.last_reload_taken = True
        self.readiness_checks: dict[str, Callable[[], bool]] = {}
        self.claims: Callable[[], int] = int
        self.reports: ReportTimes = tuple
        self.losses: dict[str, Callable[[], int]] = {}
        self.causes: set[str] = set()
        self.dependencies: dict[str, Condition] = {
            each.name: each for each in (self.scheduling_thread, self.database)
        }
        self.gauges: dict[str, Callable[[], Metric]] = {}

    def stalled(self) -> bool:
        return self.pulse is not None and time.monotonic() - self.pulse > STALL_SECONDS

    def conditions(self) -> dict[str, bool]:
        return {
            **{name: each.ready for name, each in list(self.dependencies.items())},
            **{name: holds() for name, holds in list(self.readiness_checks.items())},
            "decider": self.pulse is not None and not self.stalled() and self.scheduling_thread.ready,
        }

    def collect(self) -> Iterator[Metric]:
        yield _family("info", "The running release.", "version", {version("schedsvc"): 1})
        yield _family("ready", "1 while a condition of readiness holds.", "condition", self.conditions())
        yield GaugeMetricFamily("schedsvc_claims", "Claims in flight, of all replicas.", self.claims())
        yield GaugeMetricFamily(
            "schedsvc_last_reload_successful", "0 if the files were last refused.", self.last_reload_taken
        )
        ages = GaugeMetricFamily(
            "schedsvc_report_age_seconds", "Time since a backend's last report.", labels=["kind", "backend"]
        )
        now = utcnow()
        for kind, backend, at in nsmallest(MOST_REPORT_AGES, self.reports(), key=lambda report: report[2]):
            ages.add_metric([kind, plain(backend)], max(0.0, (now - at).total_seconds()))
        yield ages
        lost = CounterMetricFamily("schedsvc_lost", "Background work that was dropped.", labels=["what"])
        for what, count in list(self.losses.items()):
            lost.add_metric([what], count())
        yield lost
        blocked = {name: each.blocked_seconds for name, each in list(self.dependencies.items())}
        yield _family("blocked_seconds", "For how long requests have been held up.", "by", blocked)
        for read in list(self.gauges.values()):
            yield read()


def _family(name: str, meaning: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"schedsvc_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


VITALS = _Status()
REGISTRY.register(VITALS)


def pulse() -> None:
    """Note that the scheduling thread is alive. It calls this each time round its loop."""
    VITALS.pulse = time.monotonic()


def ready_when(condition: str, holds: Callable[[], bool]) -> None:
    """Add a readiness condition. Like all callbacks, it runs on the listener's thread and must not block."""
    VITALS.readiness_checks[condition] = holds


def depends_on(dependency: Condition) -> None:
    """Make it a condition of readiness, export how long it has held up requests, and log when it does."""
    VITALS.dependencies[dependency.name] = dependency


def watch_server(server: Server | MemoryServer) -> None:
    """Watch the broker, and the age of the oldest request, which shows any other delay."""
    depends_on(Condition("broker", "Requests have been held up by the broker", server.blockage))
    overdue = "A request has been unfinished"
    depends_on(Condition("requests", overdue, server.oldest_request, _OVERDUE_REQUEST_SECONDS))


def log_blockages() -> None:
    for dependency in list(VITALS.dependencies.values()):
        dependency.log_changes()


def counter(name: str, meaning: str, *labels: str) -> Counter:
    """Register `schedsvc_<name>_total`. Call it once, at the top of the module that counts."""
    return Counter(f"schedsvc_{name}", meaning, labels, registry=REGISTRY)


def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
    """Export `schedsvc_<name>`, read at each scrape. A second call with the same name replaces the first."""
    VITALS.gauges[name] = lambda: GaugeMetricFamily(f"schedsvc_{name}", meaning, read())


def gauge_by(name: str, meaning: str, label: str, read: Callable[[], Mapping[str, float]]) -> None:
    """Do as `gauge` does, with one series for each key that `read` returns."""
    VITALS.gauges[name] = lambda: _family(name, meaning, label, read())


def watch(claims: Callable[[], int], reports: ReportTimes = tuple) -> None:
    """`reports` gives the kind, name and time of the last report of each backend that should be reporting."""
    VITALS.claims, VITALS.reports = claims, reports


def watch_losses(what: str, count: Callable[[], int]) -> None:
    VITALS.losses[what] = count


def time_request(arrived: float, began: float, decided: float, committed: float) -> None:
    """Record a request's phases. The arguments are times on the monotonic clock."""
    _WAIT.observe(began - arrived)
    _DECIDE.observe(decided - began)
    _COMMIT.observe(committed - decided)
    _TOTAL.observe(committed - arrived)


def count_decision(operation: str, cause: str | None) -> None:
    """Count a refusal with that cause, or a placement if there is none."""
    # Plugins choose their own codes, and each new one is a new series.
    if cause is not None and len(VITALS.causes) < MOST_CAUSES:
        VITALS.causes.add(cause)
    label = "" if cause is None else plain(cause, 64) if cause in VITALS.causes else "other"
    _DECISIONS.labels(operation, "placed" if cause is None else "refused", label).inc()


def count_reload(taken: bool) -> None:
    VITALS.last_reload_taken = taken
    _RELOADS.labels("taken" if taken else "refused").inc()


def _response(path: str) -> tuple[HTTPStatus, str]:
    if path == "/metrics":
        return HTTPStatus.OK, generate_latest(REGISTRY).decode()
    if path not in ("/healthz", "/readyz"):
        return HTTPStatus.NOT_FOUND, "The paths are /metrics, /healthz and /readyz.\n"
    conditions = VITALS.conditions() if path == "/readyz" else {"decider": not VITALS.stalled()}
    status = HTTPStatus.OK if all(conditions.values()) else HTTPStatus.SERVICE_UNAVAILABLE
    return status, "".join(f"{name}: {'ok' if holds else 'no'}\n" for name, holds in conditions.items())


class _Handler(BaseHTTPRequestHandler):
    timeout = _CLIENT_SECONDS

    def do_GET(self) -> None:
        status, text = _response(self.path.partition("?")[0])
        body = text.encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        """Log nothing, because a probe comes every few seconds."""


class _Listener(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def handle_error(self, *_: object) -> None:
        LOG.debug("Could not answer a monitoring request", exc_info=True)


def listen(conf: cfg.ConfigOpts, stopping: threading.Event) -> None:
    """Open the port, if one is set. Call it before waiting for any server, so that probes get an answer."""
    host, port = conf[GROUP].metrics_host.strip("[] ") or "127.0.0.1", conf[GROUP].metrics_port
    if not port:
        return
    ready_when("running", lambda: not stopping.is_set())
    label, address = option_label("metrics_port", GROUP), f"port {port} of {quoted(host)}"
    try:
        listener = _Listener(host, port)
    except (OSError, TypeError, UnicodeError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            why = getattr(error, "strerror", None) or error
            raise ConfigError(f"{label}: cannot listen on {address}: {why}") from None
        # The cloud must not be left without a scheduler for the sake of its metrics.
        LOG.warning(
            "%s: %s is in use, perhaps by a shadow. Starting without metrics and probes, "
            "which will be served as soon as the port is free",
            label,
            address,
        )
        listener = None

    def serve(listener: _Listener | None) -> None:
        while listener is None:
            if stopping.wait(_BIND_RETRY_SECONDS):
                return
            with suppress(OSError):
                listener = _Listener(host, port)
        LOG.info("Serving /metrics, /healthz and /readyz on port %d of %s", port, host)
        listener.serve_forever()

    threading.Thread(target=serve, args=(listener,), name="metrics", daemon=True).start()

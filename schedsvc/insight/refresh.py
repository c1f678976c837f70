"""Ask the backends for capability reports, and wait for the daemon to store them."""

import time
from dataclasses import dataclass

import sqlalchemy as sa

from schedsvc.engine.text import describe
from schedsvc.insight.inspector import Inspector, Unavailable, with_timeout
from schedsvc.store import schema
from schedsvc.volume.names import backend_of

_BROKER_TIMEOUT = 30
_POLL_SECONDS = 0.25
_UP_WITHOUT_REPORT = ("no_report_yet", "bad_report")


@dataclass(frozen=True)
class RefreshView:
    asked: bool
    """False for a service whose hosts send no reports."""
    reported: list[str]
    silent: list[str]


def _report_versions(inspector: Inspector) -> dict[tuple[str, str], int]:
    """Return each report's version. Times would not do: this host's clock may differ from the daemon's."""
    reports = schema.reports.c
    with inspector.connection() as db:
        inspector.require_schedsvc_tables(db)
        rows = db.execute(sa.select(reports.service, reports.backend, reports.version))
        return {(kind, backend): version for kind, backend, version in rows if kind in inspector.kinds}


def _live_backends(inspector: Inspector) -> set[tuple[str, str]]:
    live = set()
    for kind in inspector.kinds:
        sandbox = inspector.sandbox(kind)
        names = [host.name for host in sandbox.host_views()]
        names += [name for name, why in sandbox.excluded().items() if why.code in _UP_WITHOUT_REPORT]
        live |= {(kind, backend_of(name)) for name in names}
    return live


def refresh(inspector: Inspector, timeout: float) -> RefreshView:
    if not inspector.receives_reports:
        return RefreshView(False, [], [])
    before, expected = (_report_versions(inspector), _live_backends(inspector)) if timeout else ({}, set())
    if inspector.transport is None:
        raise Unavailable("transport_url names the in-process bus, which only the daemon itself can reach")
    try:
        with_timeout(_BROKER_TIMEOUT, inspector.ask_for_reports)
    except Exception as error:
        raise Unavailable(f"cannot reach the broker: {describe(error)}") from None
    deadline, reported = time.monotonic() + timeout, set[tuple[str, str]]()
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        reported = {key for key, version in _report_versions(inspector).items() if before.get(key) != version}
        if expected <= reported:
            break
    silent = expected - reported
    return RefreshView(True, sorted(name for _, name in reported), sorted(name for _, name in silent))

"""Ask for reports, and see which arrive."""

import time

import sqlalchemy as sa

from schedsvc.engine.text import describe
from schedsvc.insight.inspector import Inspector, Unavailable, within
from schedsvc.store import schema
from schedsvc.volume.names import backend_of

_BROKER_SECONDS = 30
_POLL_SECONDS = 0.25
_SHOULD_ANSWER = ("no_report_yet", "bad_report")


def _versions(cloud: Inspector) -> dict[tuple[str, str], int]:
    """Versions and not times, because this host's clock may differ from the daemon's."""
    reports = schema.reports.c
    with cloud.connection() as db:
        cloud.require_ours(db)
        rows = db.execute(sa.select(reports.service, reports.backend, reports.version))
        return {(kind, backend): version for kind, backend, version in rows if kind in cloud.kinds}


def _live(cloud: Inspector) -> set[tuple[str, str]]:
    live = set()
    for kind in cloud.kinds:
        sandbox = cloud.sandbox(kind)
        names = [member.name for member in sandbox.members()]
        names += [name for name, why in sandbox.absences().items() if why.code in _SHOULD_ANSWER]
        live |= {(kind, backend_of(name)) for name in names}
    return live


def refresh(cloud: Inspector, patience: float) -> tuple[list[str], list[str]] | None:
    """The backends that reported, and the live ones that did not. None if there is nobody to ask."""
    if not cloud.hears_reports:
        return None
    before, awaited = (_versions(cloud), _live(cloud)) if patience else ({}, set())
    if cloud.transport is None:
        raise Unavailable("transport_url names the in-process bus, which only the daemon itself can reach")
    try:
        within(_BROKER_SECONDS, cloud.ask_for_reports)
    except Exception as error:
        raise Unavailable(f"cannot reach the broker: {describe(error)}") from None
    deadline, answered = time.monotonic() + patience, set[tuple[str, str]]()
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        answered = {key for key, version in _versions(cloud).items() if before.get(key) != version}
        if awaited <= answered:
            break
    return sorted(name for _, name in answered), sorted(name for _, name in awaited - answered)

"""Check that this Nova release is supported, using the versions in its services table."""

import sqlalchemy as sa

from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.config.loading import ConfigError
from schedsvc.nova.db.tables import live, services

# This is Train, the first release whose conductor understands the scheduler's replies.
_OLDEST = 40
_TESTED = {67: "2024.1 or 2024.2", 68: "2025.1", 70: "2025.2", 72: "2026.1", SERVICE_VERSION: "2026.2"}

_ROW = services.c
_CONTROL_PLANE = sa.select(sa.func.min(_ROW.version), sa.func.max(_ROW.version)).where(
    _ROW.binary.in_(["nova-conductor", "nova-osapi_compute"]), _ROW.version > 0, live(services)
)


def of_control_plane(db: sa.Connection) -> tuple[int | None, int | None]:
    """Return the lowest and highest service versions among the conductor and API services."""
    lowest, highest = db.execute(_CONTROL_PLANE).one()
    return lowest, highest


def describe(version: int | None) -> str:
    """Name the release that has this service version."""
    if not version:
        return "No Nova service has recorded its version yet"
    if version in _TESTED:
        release = f"OpenStack {_TESTED[version]}"
    elif version < min(_TESTED):
        release = "older than OpenStack 2024.1"
    elif version > SERVICE_VERSION:
        release = "a newer Nova than this schedsvc knows"
    else:
        release = f"a development version before OpenStack {_TESTED[min(v for v in _TESTED if v > version)]}"
    return f"Nova's services have version {version}: that is {release}"


def check(version: int | None) -> str | None:
    """Return a warning if the version is untested, or else None. Raise ConfigError if it is too old."""
    if not version or version in _TESTED:
        return None
    if version < _OLDEST:
        needed = f"schedsvc needs {_OLDEST} (Train) or later"
        raise ConfigError(f"Nova's services have version {version}, which is too old; {needed}")
    return f"{describe(version)}, and is untested; check the scheduler's decisions with --shadow"

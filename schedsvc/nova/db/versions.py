"""Check that this Nova release is supported, using the versions in its services table."""

import sqlalchemy as sa

from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.config.loading import ConfigError
from schedsvc.nova.db.tables import live, services

# This is Train, the first release whose conductor understands the scheduler's replies.
_OLDEST = 40
_OLDEST_TESTED = 68

_ROW = services.c
_CONTROL_PLANE = sa.select(sa.func.min(_ROW.version), sa.func.max(_ROW.version)).where(
    _ROW.binary.in_(["nova-conductor", "nova-osapi_compute"]), _ROW.version > 0, live(services)
)


def of_control_plane(db: sa.Connection) -> tuple[int | None, int | None]:
    """Return the lowest and highest service versions among the conductor and API services."""
    lowest, highest = db.execute(_CONTROL_PLANE).one()
    return lowest, highest


def check(version: int | None) -> str | None:
    """Return a warning if the version is untested, or else None. Raise ConfigError if it is too old."""
    if not version or _OLDEST_TESTED <= version <= SERVICE_VERSION:
        return None
    description = f"Nova's services have version {version}"
    if version < _OLDEST:
        raise ConfigError(f"{description}, which is too old; schedsvc needs {_OLDEST} (Train) or later")
    which = "a newer Nova than this schedsvc knows" if version > _OLDEST_TESTED else "older than any tested"
    return f"{description}: that is {which}; check the scheduler's decisions with --shadow"

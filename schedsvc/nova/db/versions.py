"""Which releases of Nova we can serve, by the versions in its services' rows."""

import sqlalchemy as sa

from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.config.loading import ConfigError
from schedsvc.nova.db.tables import live, services

# Train, the first whose conductor knows the replies that we send.
_OLDEST = 40
_OLDEST_TESTED = 68

_ROW = services.c
_CONTROL_PLANE = sa.select(sa.func.min(_ROW.version), sa.func.max(_ROW.version)).where(
    _ROW.binary.in_(["nova-conductor", "nova-osapi_compute"]), _ROW.version > 0, live(services)
)


def of_control_plane(db: sa.Connection) -> tuple[int | None, int | None]:
    """The lowest and the highest."""
    lowest, highest = db.execute(_CONTROL_PLANE).one()
    return lowest, highest


def judge(version: int | None) -> str | None:
    """A warning, if one is due. Raises ConfigError for a release that we cannot serve."""
    if not version or _OLDEST_TESTED <= version <= SERVICE_VERSION:
        return None
    found = f"Nova's services have version {version}"
    if version < _OLDEST:
        raise ConfigError(f"{found}, which is too old; schedsvc needs {_OLDEST} (Train) or later")
    which = "a newer Nova than this schedsvc knows" if version > _OLDEST_TESTED else "older than any tested"
    return f"{found}: that is {which}, so compare the two with --shadow"

"""Check that this Cinder release is supported, using the versions in its services table."""

from collections.abc import Iterator

import sqlalchemy as sa

from schedsvc.cinder import wire
from schedsvc.cinder.db.tables import live, services
from schedsvc.config.loading import ConfigError
from schedsvc.engine.envelopes import version_tuple
from schedsvc.engine.text import quoted

Version = tuple[int, ...]

_NEWEST_RPC = {wire.SCHEDULER: wire.RPC_VERSION, wire.VOLUME: "3.20", wire.BACKUP: "2.4"}
_TESTED: dict[Version, str] = {(3, 19): "2024.1 or 2024.2", (3, 20): "2025.1, 2025.2, 2026.1 or 2026.2"}
"""The releases that have each RPC version of cinder-volume."""
_ROW = services.c
_IN_USE = (
    sa.select(_ROW.binary, _ROW.rpc_current_version, _ROW.object_current_version, sa.func.min(_ROW.host))
    .where(_ROW.binary.in_(list(_NEWEST_RPC)), live(services))
    .group_by(_ROW.binary, _ROW.rpc_current_version, _ROW.object_current_version)
)


def _parse(text: object) -> Version:
    try:
        return version_tuple(text)
    except ValueError:
        return ()


def _in_use(db: sa.Connection) -> Iterator[tuple[str, Version, Version, str]]:
    """Yield each binary's versions, with a description. Down services count, as they may return."""
    for binary, rpc, objects, host in db.execute(_IN_USE):
        versions = f"RPC version {quoted(rpc)} and object version {quoted(objects)}"
        yield binary, _parse(rpc), _parse(objects), f"{binary} on {quoted(host)} has {versions}"


def read_pins(db: sa.Connection) -> wire.Pins:
    """Return the lowest versions in use. Raise ConfigError if a service is too old or too new."""
    pins = wire.Pins()
    for binary, rpc, objects, description in _in_use(db):
        majors = (rpc[:1], objects[:1])
        supported = (version_tuple(_NEWEST_RPC[binary])[:1], version_tuple(wire.OBJECT_VERSION)[:1])
        if majors[0] < supported[0] or objects < wire.OLDER_OBJECT_VERSION:
            advice = "upgrade it, or remove a stale row with `cinder-manage service remove`"
            raise ConfigError(f"the service {description}, which is too old; {advice}")
        if majors != supported:
            advice = "upgrade schedsvc, or run cinder-scheduler"
            raise ConfigError(f"the service {description}, which is too new; {advice}")
        for lowest, version in ((pins.rpc, rpc), (pins.objects, objects)):
            lowest[binary] = min(lowest.get(binary, version), version)
    return pins


def _is_newer(binary: str, rpc: Version, objects: Version) -> bool:
    return rpc > version_tuple(_NEWEST_RPC[binary]) or objects > version_tuple(wire.OBJECT_VERSION)


def warnings(db: sa.Connection) -> list[str]:
    found = []
    for binary, rpc, objects, description in _in_use(db):
        if binary != wire.SCHEDULER and _is_newer(binary, rpc, objects):
            found.append(f"{description}: that is a newer Cinder than this schedsvc knows")
        elif binary == wire.VOLUME and rpc < min(_TESTED):
            found.append(f"{description}: that is older than OpenStack 2024.1")
    return [f"{each}, and is untested; check the scheduler's decisions with --shadow" for each in found]


def releases(db: sa.Connection) -> list[str]:
    """Name the tested releases that the volume services have. Their versions tell no more than this."""
    versions = {
        rpc
        for binary, rpc, objects, _ in _in_use(db)
        if binary == wire.VOLUME and rpc in _TESTED and not _is_newer(binary, rpc, objects)
    }
    text = "Cinder's volume services have RPC version {}.{}: that is OpenStack {}"
    return [text.format(*rpc, _TESTED[rpc]) for rpc in sorted(versions)]


def for_own_row(db: sa.Connection) -> dict[str, str]:
    """Return the versions for this scheduler's row, using the lowest object version in the cloud.

    Cinder services refuse to start if any row has an object version that they do not know. The scheduler
    forwards objects unchanged, so it can declare whichever version they use.
    """
    in_use = [objects for binary, _, objects, _ in _in_use(db) if binary != wire.SCHEDULER and objects]
    objects = ".".join(map(str, min(in_use))) if in_use else wire.OBJECT_VERSION
    return {"rpc_current_version": wire.RPC_VERSION, "object_current_version": objects}

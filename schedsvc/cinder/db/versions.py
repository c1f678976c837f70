"""Which releases of Cinder we can serve, by the versions in its services' rows."""

from collections.abc import Iterator

import sqlalchemy as sa

from schedsvc.cinder import wire
from schedsvc.cinder.db.tables import live, services
from schedsvc.config.loading import ConfigError
from schedsvc.engine.envelopes import version_tuple
from schedsvc.engine.text import quoted

Version = tuple[int, ...]

_NEWEST_RPC = {wire.SCHEDULER: wire.RPC_VERSION, wire.VOLUME: "3.20", wire.BACKUP: "2.4"}
_ROW = services.c
_IN_USE = (
    sa.select(_ROW.binary, _ROW.rpc_current_version, _ROW.object_current_version, sa.func.min(_ROW.host))
    .where(_ROW.binary.in_(list(_NEWEST_RPC)), live(services))
    .group_by(_ROW.binary, _ROW.rpc_current_version, _ROW.object_current_version)
)


def _parsed(text: object) -> Version:
    try:
        return version_tuple(text)
    except ValueError:
        return ()


def _in_use(db: sa.Connection) -> Iterator[tuple[str, Version, Version, str]]:
    """Services that are down count too, as they may come back."""
    for binary, rpc, objects, host in db.execute(_IN_USE):
        who = f"{binary} on {quoted(host)} has RPC version {quoted(rpc)} and object version {quoted(objects)}"
        yield binary, _parsed(rpc), _parsed(objects), who


def read_pins(db: sa.Connection) -> wire.Pins:
    """Raises ConfigError for a service that we cannot talk to."""
    pins = wire.Pins()
    for binary, rpc, objects, who in _in_use(db):
        majors = (rpc[:1], objects[:1])
        known = (version_tuple(_NEWEST_RPC[binary])[:1], version_tuple(wire.OBJECT_VERSION)[:1])
        if majors[0] < known[0] or objects < wire.OLDER_OBJECT_VERSION:
            mend = "upgrade it, or remove a stale row with `cinder-manage service remove`"
            raise ConfigError(f"the service {who}, which is too old; {mend}")
        if majors != known:
            raise ConfigError(
                f"the service {who}, which is too new; upgrade schedsvc, or run cinder-scheduler"
            )
        for lowest, version in ((pins.rpc, rpc), (pins.objects, objects)):
            lowest[binary] = min(lowest.get(binary, version), version)
    return pins


def warnings(db: sa.Connection) -> list[str]:
    return [
        f"{who}: that is a newer Cinder than this schedsvc knows, so compare the two with --shadow"
        for binary, rpc, objects, who in _in_use(db)
        if binary != wire.SCHEDULER
        and (rpc > version_tuple(_NEWEST_RPC[binary]) or objects > version_tuple(wire.OBJECT_VERSION))
    ]


def for_own_row(db: sa.Connection) -> dict[str, str]:
    """A service refuses to start on an object version that it has not heard of, or has forgotten.

    We pass objects on as they come, so we can take whichever version the rest of the cloud has.
    """
    theirs = [objects for binary, _, objects, _ in _in_use(db) if binary != wire.SCHEDULER and objects]
    objects = ".".join(map(str, min(theirs))) if theirs else wire.OBJECT_VERSION
    return {"rpc_current_version": wire.RPC_VERSION, "object_current_version": objects}

"""Cinder's names on the bus, and the versions that its services can receive."""

from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from schedsvc.cinder.tables import live, services
from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import quoted
from schedsvc.rpc.messages import Message, Outgoing, RemoteError, version_tuple
from schedsvc.rpc.objects import Objects
from schedsvc.volume import names

SCHEDULER, VOLUME, BACKUP = "cinder-scheduler", "cinder-volume", "cinder-backup"
RPC_VERSION = "3.12"
OBJECT_VERSION = "1.39"

OBJECTS = Objects("versioned_object", "cinder")

_OLDER_OBJECT_VERSION = (1, 38)
_OLDER_OBJECTS = {"Volume": "1.8", "Snapshot": "1.5"}


def cinder_error(name: str, text: str, code: int, **kwargs: object) -> RemoteError:
    """cinder-api turns `code` into the HTTP status."""
    return RemoteError("cinder.exception", name, text, code=code, **kwargs)


@dataclass(frozen=True)
class Pins:
    """By binary, the lowest versions among its services. A binary with no service takes anything."""

    rpc: dict[str, tuple[int, ...]] = field(default_factory=dict)
    objects: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def allow(self, binary: str, version: str) -> bool:
        return binary not in self.rpc or self.rpc[binary] >= version_tuple(version)

    def volume_target(self, queue_name: str) -> tuple[str, str]:
        """The topic and server for a host or cluster name, which may carry a pool."""
        backend = names.backend_of(queue_name)
        return (
            (f"{VOLUME}.{backend}", names.node_of(backend))
            if self.allow(VOLUME, "3.6")
            else (VOLUME, backend)
        )

    def to_volume(
        self, message: Message, queue_name: str, method: str, version: str, /, **args: Any
    ) -> Outgoing:
        return message.cast(
            ".".join(self.volume_target(queue_name)), method, version, self._capped(VOLUME, args)
        )

    def to_backup(self, message: Message, host: str, method: str, version: str, /, **args: Any) -> Outgoing:
        return message.cast(f"{BACKUP}.{host}", method, version, self._capped(BACKUP, args))

    def _capped(self, binary: str, args: dict[str, Any]) -> Any:
        return (
            OBJECTS.capped(args, _OLDER_OBJECTS)
            if self.objects.get(binary) == _OLDER_OBJECT_VERSION
            else args
        )


def read_pins(db: sa.Connection) -> Pins:
    """Services that are down count too, as they may come back."""
    pins = Pins()
    columns = (
        services.c.binary,
        services.c.host,
        services.c.rpc_current_version,
        services.c.object_current_version,
    )
    for binary, host, rpc, objects in db.execute(sa.select(*columns).where(live(services))):
        if binary not in (SCHEDULER, VOLUME, BACKUP):
            continue
        try:
            versions = version_tuple(rpc), version_tuple(objects)
        except ValueError:
            versions = (), ()
        if versions[1] < _OLDER_OBJECT_VERSION:
            raise ConfigError(
                f"the service {binary} on {quoted(host)} has object version {quoted(objects)}, which is "
                "too old; upgrade it, or remove a stale row with `cinder-manage service remove`"
            )
        for lowest, version in zip((pins.rpc, pins.objects), versions, strict=True):
            lowest[binary] = min(lowest.get(binary, version), version)
    return pins

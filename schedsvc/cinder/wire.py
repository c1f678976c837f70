"""Cinder's names on the bus, and the versions that its services can receive."""

from dataclasses import dataclass, field
from typing import Any

from schedsvc.engine.envelopes import version_tuple
from schedsvc.rpc.messages import Message, Outgoing, RemoteError
from schedsvc.volume import names
from schedsvc.volume.cinder_objects import OBJECTS

SCHEDULER, VOLUME, BACKUP = "cinder-scheduler", "cinder-volume", "cinder-backup"
RPC_VERSION = "3.12"
OBJECT_VERSION = "1.39"


OLDER_OBJECT_VERSION = (1, 38)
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
            OBJECTS.capped(args, _OLDER_OBJECTS) if self.objects.get(binary) == OLDER_OBJECT_VERSION else args
        )

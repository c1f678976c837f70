"""Cinder's RPC topics, and the RPC and object versions that its services accept."""

from dataclasses import dataclass, field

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
    """Build a Cinder exception for the caller to re-raise. cinder-api uses `code` as the HTTP status."""
    return RemoteError("cinder.exception", name, text, code=code, **kwargs)


@dataclass(frozen=True)
class Pins:
    """The lowest versions among each binary's services. A binary with no services accepts any version."""

    rpc: dict[str, tuple[int, ...]] = field(default_factory=dict)
    objects: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def allow(self, binary: str, version: str) -> bool:
        return binary not in self.rpc or self.rpc[binary] >= version_tuple(version)

    def volume_target(self, queue_name: str) -> tuple[str, str]:
        """Return the RPC topic and server for a host or cluster name, which may include a pool."""
        backend = names.backend_of(queue_name)
        if self.allow(VOLUME, "3.6"):
            return f"{VOLUME}.{backend}", names.node_of(backend)
        return VOLUME, backend

    def to_volume(
        self, message: Message, queue_name: str, method: str, version: str, /, **args: object
    ) -> Outgoing:
        routing_key = ".".join(self.volume_target(queue_name))
        return message.cast(routing_key, method, version, self._capped(VOLUME, args))

    def to_backup(
        self, message: Message, host: str, method: str, version: str, /, **args: object
    ) -> Outgoing:
        return message.cast(f"{BACKUP}.{host}", method, version, self._capped(BACKUP, args))

    def _capped(self, binary: str, args: dict[str, object]) -> dict[str, object]:
        if self.objects.get(binary) != OLDER_OBJECT_VERSION:
            return args
        return {name: OBJECTS.capped(value, _OLDER_OBJECTS) for name, value in args.items()}

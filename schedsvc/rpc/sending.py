"""Send messages outside any request's transaction: notifications, and the scheduler's own casts and calls."""

from collections.abc import Mapping

import oslo_messaging
from oslo_config import cfg
from oslo_context.context import RequestContext

from schedsvc.config.loading import ConfigError, option_label, validate
from schedsvc.rpc.messages import Identity
from schedsvc.rpc.rabbit import Transport


def admin_context() -> RequestContext:
    return Identity(is_admin=True, roles=["admin"])


class _Serializer(oslo_messaging.NoOpSerializer):  # type: ignore[misc]
    def serialize_context(self, context: RequestContext) -> dict[str, object]:
        return {**context.to_dict(), "user_id": context.user_id, "read_deleted": "no"}


def _client(transport: Transport, version: str, **target: object) -> oslo_messaging.RPCClient:
    return oslo_messaging.get_rpc_client(
        transport, oslo_messaging.Target(version=version, **target), serializer=_Serializer(), retry=3
    )


def cast(transport: Transport, method: str, version: str, **target: object) -> None:
    """Cast a method with no arguments, as an admin. If the broker is down, this blocks for a few retries."""
    _client(transport, version, **target).cast(admin_context(), method)


def call(
    transport: Transport,
    method: str,
    version: str,
    timeout: int,
    args: Mapping[str, object],
    **target: object,
) -> object:
    """Call a method as an admin and return its result. Raise if no reply comes within `timeout` seconds."""
    client = _client(transport, version, **target).prepare(timeout=timeout)
    return client.call(admin_context(), method, **args)


class Notifier:
    def __init__(self, conf: cfg.ConfigOpts, topics: list[str] | None = None) -> None:
        try:
            transport = oslo_messaging.get_notification_transport(conf)
        except Exception:
            validate(conf)
            label = option_label("transport_url", "oslo_messaging_notifications")
            raise ConfigError(f"{label} is not a usable transport URL") from None
        validate(conf)
        self.enabled = bool(set(conf.oslo_messaging_notifications.driver) - {"noop"})
        self._notifier = oslo_messaging.Notifier(transport, serializer=_Serializer(), topics=topics)

    def send(
        self,
        context: RequestContext,
        priority: str,
        publisher: str,
        event: str,
        payload: Mapping[str, object],
    ) -> None:
        """Send a notification. This blocks while the broker is unreachable."""
        getattr(self._notifier.prepare(publisher_id=publisher), priority)(context, event, payload)

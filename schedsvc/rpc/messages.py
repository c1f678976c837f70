"""Decode and encode oslo.messaging's RPC wire format."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from oslo_context.context import RequestContext

from schedsvc.engine.envelopes import version_tuple
from schedsvc.engine.text import plain, quoted
from schedsvc.store.database import utcnow

_CONTEXT_PREFIX = "_context_"


class Undecodable(ValueError):
    """The body is not an RPC message, so no error can be sent back."""


class RemoteError(Exception):
    """An error that the caller re-raises as the class `name` of `module`. Raise it before any write."""

    def __init__(self, module: str, name: str, text: str, **kwargs: object) -> None:
        super().__init__(text)
        self.module, self.name, self.kwargs = module, name, kwargs


class Identity(RequestContext):
    def update_store(self) -> None:
        """Do nothing, or a thread's first context would stay its default and label unrelated log lines."""


@dataclass(frozen=True, slots=True)
class Outgoing:
    routing_key: str
    body: bytes = field(repr=False)
    is_reply: bool = False


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _serialize(payload: dict[str, object]) -> bytes:
    payload["_unique_id"] = uuid.uuid4().hex
    return json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(payload)}).encode()


@dataclass(slots=True)
class Message:
    method: str
    args: dict[str, Any] = field(repr=False)
    version: str = "1.0"
    namespace: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The id stays the same when the message is redelivered."""
    context: dict[str, Any] = field(default_factory=dict, repr=False)
    """The request context, with its wire prefixes. It holds the user's token, so never log or store it."""
    reply_queue: str | None = None
    call_id: str | None = None
    heartbeat_timeout: float | None = None
    redelivered: bool = False
    fanout: bool = False
    received_at: datetime = field(default_factory=utcnow)
    arrived: float = field(default_factory=time.monotonic)

    @classmethod
    def decode(cls, payload: object, redelivered: bool = False) -> Message:
        if isinstance(payload, dict) and "oslo.message" in payload:
            try:
                payload = json.loads(payload["oslo.message"])
            except (TypeError, ValueError, RecursionError) as error:
                raise Undecodable(
                    f"its oslo.message field is not valid JSON: {type(error).__name__}"
                ) from None
        if not isinstance(payload, dict) or not isinstance(payload.get("method"), str):
            raise Undecodable("it has no method name")
        args, timeout = payload.get("args"), payload.get("_timeout")
        message = cls(
            payload["method"],
            args if isinstance(args, dict) else {},
            str(payload.get("version", "1.0")),
            _text(payload.get("namespace")),
            context={key: value for key, value in payload.items() if key.startswith(_CONTEXT_PREFIX)},
            heartbeat_timeout=timeout if isinstance(timeout, int | float) and timeout > 0 else None,
            redelivered=redelivered,
        )
        unique_id, reply_queue = _text(payload.get("_unique_id")), _text(payload.get("_reply_q"))
        if unique_id and len(unique_id) <= 64 and unique_id.isascii() and unique_id.isprintable():
            message.id = unique_id
        if reply_queue and _is_routable(reply_queue):
            message.reply_queue, message.call_id = reply_queue, _text(payload.get("_msg_id"))
        return message

    def caller(self, key: str) -> Any:
        return self.context.get(_CONTEXT_PREFIX + key)

    def caller_text(self, key: str) -> str | None:
        value = _text(self.caller(key))
        return value and plain(value, 250)

    @property
    def global_request_id(self) -> str | None:
        return self.caller_text("global_request_id") or self.caller_text("request_id")

    def identity(self) -> RequestContext:
        """Return the caller's context without the token, for logs and notifications."""
        roles = self.caller("roles")
        return Identity(
            user_id=self.caller_text("user_id"),
            project_id=self.caller_text("project_id"),
            project_name=self.caller_text("project_name"),
            request_id=self.caller_text("request_id"),
            global_request_id=self.caller_text("global_request_id"),
            is_admin=bool(self.caller("is_admin")),
            roles=roles if isinstance(roles, list) else None,
        )

    def check_version(self, served: str) -> None:
        try:
            requested, implemented = version_tuple(self.version), version_tuple(served)
            supported = requested[0] == implemented[0] and requested <= implemented
        except ValueError:
            supported = False
        if not supported:
            text = f"Endpoint does not support RPC version {plain(self.version)}; it serves {served}"
            raise RemoteError("oslo_messaging.rpc.dispatcher", "UnsupportedVersion", text)

    def no_such_method(self) -> RemoteError:
        text = f"Endpoint does not support RPC method {plain(self.method)}"
        return RemoteError("oslo_messaging.rpc.dispatcher", "NoSuchMethod", text)

    def cast(self, routing_key: str, method: str, version: str, args: Mapping[str, object]) -> Outgoing:
        """Build a cast that carries this message's request context."""
        if not _is_routable(routing_key):
            raise ValueError(f"{quoted(routing_key)} cannot be a routing key")
        payload = {"method": method, "args": args, "version": version, **self.context}
        return Outgoing(routing_key, _serialize(payload))

    def reply(self, result: object, *, ending: bool = True) -> list[Outgoing]:
        """Build the reply to a call. The list is empty for a cast, which has no reply."""
        return self._build_reply({"result": result, "failure": None, "ending": ending})

    def reply_failure(self, error: Exception) -> list[Outgoing]:
        if not isinstance(error, RemoteError):
            class_name = "ValueError" if isinstance(error, ValueError) else "RuntimeError"
            text = plain(error) if isinstance(error, ValueError) else "The scheduler failed; see its log."
            error = RemoteError("builtins", class_name, text)
        failure = {
            "class": error.name,
            "module": error.module,
            "message": str(error),
            "tb": [],
            "args": [str(error)],
            "kwargs": error.kwargs,
        }
        return self._build_reply({"result": None, "failure": json.dumps(failure), "ending": True})

    def _build_reply(self, payload: Mapping[str, object]) -> list[Outgoing]:
        if not (self.reply_queue and self.call_id):
            return []
        return [Outgoing(self.reply_queue, _serialize({**payload, "_msg_id": self.call_id}), is_reply=True)]


def _is_routable(key: str) -> bool:
    return key.isprintable() and len(key.encode()) <= 255

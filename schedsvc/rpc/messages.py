"""oslo.messaging's RPC messages, as they are on the wire."""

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
_IDENTITY = ("user_id", "project_id", "project_name", "request_id", "global_request_id")


class Undecodable(ValueError):
    """The body is not an RPC message, so there is nobody to tell."""


class RemoteError(Exception):
    """An exception for the caller to rebuild, as the class `name` of `module`. Raise it before writing."""

    def __init__(self, module: str, name: str, text: str, **kwargs: object) -> None:
        super().__init__(text)
        self.module, self.name, self.kwargs = module, name, kwargs


class Identity(RequestContext):
    def update_store(self) -> None:
        """A thread's first context would otherwise stay its default, and label unrelated log lines."""


@dataclass(frozen=True, slots=True)
class Outgoing:
    routing_key: str
    body: bytes = field(repr=False)
    is_reply: bool = False


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _wrap(payload: dict[str, Any]) -> bytes:
    payload["_unique_id"] = uuid.uuid4().hex
    return json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(payload)}).encode()


@dataclass(slots=True)
class Message:
    method: str
    args: dict[str, Any] = field(repr=False)
    version: str = "1.0"
    namespace: str | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The same on every delivery."""
    context: dict[str, Any] = field(default_factory=dict, repr=False)
    """With its wire prefixes. It holds the user's token: forward it, never log or store it."""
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
                raise Undecodable(f"its envelope holds no JSON: {type(error).__name__}") from None
        if not isinstance(payload, dict) or not isinstance(payload.get("method"), str):
            raise Undecodable("it names no method")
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

    def identity(self) -> RequestContext:
        """Who is asking, without the token: for logs and notifications."""
        names: dict[str, Any] = {key: self.caller_text(key) for key in _IDENTITY}
        roles = self.caller("roles")
        return Identity(
            is_admin=bool(self.caller("is_admin")),
            roles=roles if isinstance(roles, list) else None,
            **names,
        )

    def check_version(self, served: str) -> None:
        try:
            asked, ours = version_tuple(self.version), version_tuple(served)
            supported = asked[0] == ours[0] and asked <= ours
        except ValueError:
            supported = False
        if not supported:
            text = f"Endpoint does not support RPC version {plain(self.version)}; it serves {served}"
            raise RemoteError("oslo_messaging.rpc.dispatcher", "UnsupportedVersion", text)

    def no_such_method(self) -> RemoteError:
        text = f"Endpoint does not support RPC method {plain(self.method)}"
        return RemoteError("oslo_messaging.rpc.dispatcher", "NoSuchMethod", text)

    def cast(self, routing_key: str, method: str, version: str, args: Mapping[str, Any]) -> Outgoing:
        """A cast on behalf of the same caller."""
        if not _is_routable(routing_key):
            raise ValueError(f"{quoted(routing_key)} cannot be a routing key")
        return Outgoing(
            routing_key, _wrap({"method": method, "args": args, "version": version, **self.context})
        )

    def reply(self, result: object, *, ending: bool = True) -> list[Outgoing]:
        """Empty for a cast."""
        return self._answer({"result": result, "failure": None, "ending": ending})

    def reply_failure(self, error: Exception) -> list[Outgoing]:
        if not isinstance(error, RemoteError):
            kind = "ValueError" if isinstance(error, ValueError) else "RuntimeError"
            text = plain(error) if isinstance(error, ValueError) else "The scheduler failed; see its log."
            error = RemoteError("builtins", kind, text)
        failure = {
            "class": error.name,
            "module": error.module,
            "message": str(error),
            "tb": [],
            "args": [str(error)],
            "kwargs": error.kwargs,
        }
        return self._answer({"result": None, "failure": json.dumps(failure), "ending": True})

    def _answer(self, payload: dict[str, Any]) -> list[Outgoing]:
        if not (self.reply_queue and self.call_id):
            return []
        return [Outgoing(self.reply_queue, _wrap({**payload, "_msg_id": self.call_id}), is_reply=True)]


def _is_routable(key: str) -> bool:
    return key.isprintable() and len(key.encode()) <= 255

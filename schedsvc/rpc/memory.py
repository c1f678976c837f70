"""A server for oslo.messaging's in-process driver, `fake://`. No request survives a crash."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import oslo_messaging

from schedsvc.rpc.messages import Message, Outgoing
from schedsvc.rpc.rabbit import Transport
from schedsvc.rpc.server import Blockage, Receipt, Receiver, Settlement, _Session

_CONTEXT = "_context_"


class MemoryServer:
    def __init__(self, transport: Transport, topic: str, host: str, receiver: Receiver) -> None:
        self.listening = False
        self._transport = transport
        self._target = oslo_messaging.Target(topic=topic, server=host)
        self._receiver = receiver
        self._session = _Session()
        self._deliveries = 0
        self._callers: dict[str, Any] = {}

    def start(self) -> None:
        self._listener = self._transport._listen(self._target, 1, None)
        self._listener.start(self._receive)
        self.listening = True

    def stop(self) -> None:
        self.listening = self._session.alive = False
        self._listener.stop()

    def blockage(self) -> Blockage | None:
        return None

    def oldest_request(self) -> Blockage | None:
        return None

    def settle(self, settlements: Iterable[Settlement]) -> None:
        for _, sends in settlements:
            for outgoing in sends:
                self._send(outgoing)

    def _receive(self, batch: Sequence[Any]) -> None:
        for incoming in batch:
            self._deliveries += 1
            payload = {**incoming.message, **{_CONTEXT + key: value for key, value in incoming.ctxt.items()}}
            if incoming._reply_q is not None:
                payload["_reply_q"] = payload["_msg_id"] = str(self._deliveries)
                self._callers[payload["_msg_id"]] = incoming
            # Through JSON, as on a wire, so that sender and receiver share no object.
            message = Message.decode(json.loads(json.dumps(payload, default=str)))
            self._receiver(message, Receipt(self._session, self._deliveries))

    def _send(self, outgoing: Outgoing) -> None:
        payload = json.loads(json.loads(outgoing.body)["oslo.message"])
        if not outgoing.is_reply:
            topic, _, server = outgoing.routing_key.partition(".")
            context = {key[len(_CONTEXT) :]: v for key, v in payload.items() if key.startswith(_CONTEXT)}
            message = {key: payload[key] for key in ("method", "args", "version")}
            self._transport._send(oslo_messaging.Target(topic=topic, server=server), context, message)
        elif payload["failure"]:
            failure = json.loads(payload["failure"])
            error = oslo_messaging.RemoteError(failure["class"], failure["message"])
            self._callers.pop(outgoing.routing_key).reply(failure=(type(error), error, None))
        else:
            self._callers.pop(outgoing.routing_key).reply(payload["result"])

"""Tests that our encoding and decoding of RPC messages agree with oslo.messaging's."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from oslo_messaging._drivers import common

from schedsvc.rpc.messages import Message, Undecodable
from tests.engine.arbitrary import json_values

KEYS = ["args", "version", "namespace", "_unique_id", "_msg_id", "_reply_q", "_timeout", "_context_roles"]
CALL = {
    "method": "ask",
    "args": {"a": 1},
    "_msg_id": "7",
    "_reply_q": "replies",
    "_context_auth_token": "secret",
}


def decode_with_oslo(outgoing):
    return common.deserialize_msg(json.loads(outgoing.body))


def test_casts_are_compatible_with_oslo_in_both_directions():
    message = Message.decode(common.serialize_msg(CALL))
    cast = decode_with_oslo(message.cast("topic", "do", "3.0", {"b": 2}))
    assert (message.args, cast["method"], cast["args"]) == ({"a": 1}, "do", {"b": 2})
    assert (cast["_context_auth_token"], "_reply_q" in cast) == ("secret", False)
    assert "secret" not in repr(message) + repr(message.identity().to_dict())


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [(ValueError("bad size"), ValueError, "bad size"), (KeyError("inner"), RuntimeError, "see its log")],
)
def test_oslo_rebuilds_our_failures(error, kind, text):
    (reply,) = Message.decode(CALL).reply_failure(error)
    rebuilt = common.deserialize_remote_exception(decode_with_oslo(reply)["failure"], [])
    assert (reply.routing_key, isinstance(rebuilt, kind), text in str(rebuilt)) == ("replies", True, True)


@given(
    st.dictionaries(st.sampled_from(KEYS), json_values()).map(lambda rest: {"method": "m", **rest})
    | json_values("oslo.message")
)
def test_any_payload_is_undecodable_or_can_be_answered(payload):
    with contextlib.suppress(Undecodable):
        message = Message.decode(payload)
        message.identity()
        assert message.id.isascii()
        assert all(len(reply.routing_key.encode()) <= 255 for reply in message.reply(None))

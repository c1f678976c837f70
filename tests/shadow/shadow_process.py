"""Runs a shadow, reads its comparisons, and checks in its network traffic that it changed nothing."""

import contextlib
import json
import re
import struct
from collections import Counter

from tests.lab.basics import wait_for, write_ini
from tests.lab.relay import Relay

_COM_QUERY = 3
_READS = re.compile(r"(SELECT|SHOW|SET (NAMES|SESSION|AUTOCOMMIT)|COMMIT|ROLLBACK)\b")
# The connection and channel classes; queue.declare, queue.bind; basic.qos, consume, cancel and ack.
_HARMLESS_CLASSES = {10, 20}
_HARMLESS_METHODS = {(50, 10), (50, 20), (60, 10), (60, 20), (60, 30), (60, 80)}


class ShadowProcess:
    def __init__(self, lab, name, command, *layers):
        self.file = lab.folder / f"{name}.jsonl"
        self.file.unlink(missing_ok=True)
        conf = write_ini(lab.folder / f"{name}.conf", *layers, {"schedsvc": {"shadow_file": self.file}})
        self.process = lab.spawn(name, [command, "--shadow", "--config-file", conf])

    def ready(self):
        self.process.wait_for_log("Ready, and keeping")
        return self

    def comparisons(self, resource=None):
        lines = map(json.loads, self.file.read_text().splitlines())
        return [line for line in lines if resource in (None, line["resource_id"])]

    def about(self, resource, count=1):
        return wait_for(
            "a comparison", lambda: self.comparisons(resource)[count - 1 :], alive=[self.process]
        )[0]

    def verdicts(self):
        return Counter(line["verdict"] for line in self.comparisons())

    def unexplained(self):
        return [line for line in self.comparisons() if line["verdict"] == "unknown"]


@contextlib.contextmanager
def relays(*servers):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Relay(*server)) for server in servers]


def statements(relay):
    for sent in relay.sent:
        at = 0
        while at + 4 < len(sent):
            size, first_of_command = int.from_bytes(sent[at : at + 3], "little"), not sent[at + 3]
            if first_of_command and sent[at + 4] == _COM_QUERY:
                yield sent[at + 5 : at + 4 + size].decode()
            at += 4 + size


def amqp_methods(relay):
    for sent in relay.sent:
        at = len(b"AMQP0091")
        while at + 7 < len(sent):
            kind, _, size = struct.unpack_from(">BHI", sent, at)
            if kind == 1:
                yield struct.unpack_from(">HH", sent, at + 7), bytes(sent[at + 11 : at + 7 + size])
            at += 8 + size


def check_wrote_nothing(database, broker):
    sent = list(statements(database))
    assert any(sql.startswith("SELECT") for sql in sent)
    assert [sql for sql in sent if not _READS.match(sql) or "FOR UPDATE" in sql] == []
    methods = [frame for frame in amqp_methods(broker) if frame[0][0] not in _HARMLESS_CLASSES]
    assert {(50, 10), (60, 80)} <= {method for method, _ in methods} <= _HARMLESS_METHODS
    assert all(b"schedsvc-shadow." in arguments for (kind, _), arguments in methods if kind == 50)

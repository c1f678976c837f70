"""The real service on SQLite, with the test as its broker and its deciding thread."""

import json
import uuid
from dataclasses import dataclass
from unittest import mock

from oslo_config import cfg

from schedsvc.rpc.messages import Message
from schedsvc.rpc.server import Receipt, _Session
from schedsvc.service.runner import Runner
from schedsvc.standalone.frontend import StandaloneFrontend
from schedsvc.standalone.process import serve_process
from schedsvc.store import migrate
from tests.lab.basics import wait_for, write_ini

SMALL = {"name": "small", "vcpus": 1, "memory_mb": 1024, "root_gb": 10}


def pool(total=100, free=None, **more):
    return {"total_capacity_gb": total, "free_capacity_gb": total if free is None else free, **more}


def node(vcpus=8, memory_mb=8192, local_gb=1000, **more):
    return {"vcpus": vcpus, "memory_mb": memory_mb, "local_gb": local_gb, **more}


def new_id():
    return str(uuid.uuid4())


def message(method, args, *, call=True, admin=False, again=False, message_id=None, version="1.0"):
    payload = {
        "method": method,
        "args": args,
        "version": version,
        "_unique_id": message_id or uuid.uuid4().hex,
        "_context_is_admin": admin,
        "_context_request_id": "req-1",
        "_context_auth_token": "secret-token",
        **({"_reply_q": "replies", "_msg_id": "1"} if call else {}),
    }
    return Message.decode(json.loads(json.dumps(payload)), again)


class Refused(Exception):
    """The text is the remote error's class and message."""


@dataclass
class Cast:
    queue: str
    method: str
    args: dict


class Bench:
    listening = True

    def __init__(self, folder, *layers, name="one"):
        base = {
            "DEFAULT": {"transport_url": "fake:/", "host": name},
            "database": {"connection": f"sqlite:///{folder}/schedsvc.db"},
            "schedsvc": {"startup_grace": 0, "claim_settle_timeout": 0},
        }
        self._layers, self.conf_file = (base, *layers), folder / f"{name}.conf"
        self.rewrite()
        self.casts, self.asked, self._replies, self._settled = [], [], {}, set()
        process = serve_process(["--config-file", str(self.conf_file)])
        self.conf = process.read_options(cfg.ConfigOpts())
        with mock.patch.object(StandaloneFrontend, "make_server", return_value=self):
            self.scheduler = Runner(process, StandaloneFrontend(self.conf))
        self.frontend = self.scheduler.frontend
        self.state, self.engine = self.frontend.state, self.frontend.engine
        self.frontend.shared.ask_for_report = lambda *whom: self.asked.append(whom)
        migrate.upgrade(self.engine)

    def rewrite(self, *layers):
        write_ini(self.conf_file, *self._layers, *layers)

    def settle(self, settlements):
        for receipt, sends in settlements:
            self._settled.add(tag := receipt and receipt._tag)
            for outgoing in sends:
                payload = json.loads(json.loads(outgoing.body)["oslo.message"])
                if outgoing.is_reply:
                    self._replies[tag] = payload
                else:
                    self.casts.append(Cast(outgoing.routing_key, payload["method"], payload["args"]))

    def deliver(self, sent):
        receipt = Receipt(_Session(), uuid.uuid4().int)
        self.scheduler.loop.receive(sent, receipt)
        return receipt

    def step(self, receipt):
        """True once that delivery is acknowledged."""
        self.scheduler.loop.step(0.01)
        return receipt is not None and receipt._tag in self._settled

    def result(self, receipt):
        wait_for("the acknowledgement", lambda: self.step(receipt), step=0)
        reply = self._replies.pop(receipt._tag, {"failure": None, "result": None})
        if reply["failure"]:
            failure = json.loads(reply["failure"])
            raise Refused(f"{failure['class']}: {failure['message']}")
        return reply["result"]

    def send(self, method, args, **how):
        return self.result(self.deliver(message(method, args, **how)))

    def report(self, topic, host, capabilities, call=True, **more):
        args = {"service_name": topic, "host": host, "capabilities": capabilities, **more}
        self.send("update_service_capabilities", args, call=call)

    def hosts(self, topic, **by_name):
        for host, capabilities in by_name.items():
            self.report(topic, host, capabilities)
        return self

    def place(self, method, admin=False, **request):
        named = {} if "ids" in request else {"id": new_id()}
        return self.send(method, {"request": {**named, **request}}, admin=admin)

    def volume(self, size=10, **more):
        return self.place("create_volume", size=size, **more)[0]

    def server(self, flavor=SMALL, **more):
        return self.place("run_instance", flavor=flavor, **more)[0]

    def network(self, **more):
        return self.place("set_network_host", **more)[0]

    def volumes(self, *sizes, **more):
        return self.send("create_volumes", {"requests": [{"id": new_id(), "size": s, **more} for s in sizes]})

    def outcome(self, resource_id):
        return self.send("get_outcome", {"id": resource_id})

    def hand_back(self, outcome, **how):
        args = {
            "id": outcome["id"],
            "host": outcome["host"],
            "attempt": outcome["attempts"],
            "reason": "broke",
        }
        return self.send("hand_back", args, **how)[0]

    @property
    def claims(self):
        return len(self.state.ledger.claims)

"""InstanceLocalityFilter, against a stand-in for Keystone and Nova."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.lab.basics import HOST, wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.rig import POOL

NEAR, FAR, HIDDEN, SLOW, UNKNOWN = (messages.new_id() for _ in range(5))
ISSUED, PASSWORD = "a-token-issued-by-keystone", "the-accounts-password"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("X-Subject-Token", ISSUED)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        self.server.logins.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        endpoints = [{"interface": "public", "url": f"{self.server.url}/v2.1"}]
        pool_cache = [{"type": "compute", "endpoints": endpoints}]
        self.answer(201, {"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": pool_cache}})

    def do_GET(self):
        server_id = self.path.rpartition("/")[2]
        if server_id == "v3":
            links = [{"rel": "self", "href": f"{self.server.url}/v3"}]
            return self.answer(200, {"version": {"id": "v3.14", "status": "stable", "links": links}})
        if server_id == SLOW:
            self.server.go_on.wait(120)
        if self.headers["X-Auth-Token"] != ISSUED or server_id == UNKNOWN:
            return self.answer(404, {})
        host = {} if server_id == HIDDEN else {"OS-EXT-SRV-ATTR:host": "far" if server_id == FAR else "node"}
        return self.answer(200, {"server": host})


@pytest.fixture
def nova():
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.url, server.logins, server.go_on = f"http://{HOST}:{server.server_port}", [], threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


def start(rig, **nova_options):
    filters = {"scheduler_default_filters": "InstanceLocalityFilter", "debug": True}
    return rig.start({"DEFAULT": filters, "nova": {"timeout": 120, **nova_options}})


def near(rig, server_id):
    return rig.create(hints={"local_to_instance": server_id})[0]


def test_with_an_account(rig, nova):
    login = {"username": "nova", "password": PASSWORD, "user_domain_id": "default", "project_id": "service"}
    scheduler = start(rig, auth_type="password", auth_url=f"{nova.url}/v3", **login)
    slow, local = near(rig, SLOW), near(rig, NEAR)
    rig.await_casts([local])
    for server_id, event, cause in (
        (FAR, "VOLUME_VOLUME_001_003", "wanted 'far', found 'node'"),
        (UNKNOWN, "VOLUME_VOLUME_001_001", f"Nova has no server {UNKNOWN}"),
        (HIDDEN, "VOLUME_VOLUME_001_001", "put a privileged account in [nova]"),
        ("../flavors", "VOLUME_VOLUME_001_001", "not a server id"),
    ):
        volume = near(rig, server_id)
        scheduler.wait_for_log(cause)
        assert wait_for("the message", lambda volume=volume: rig.rows.told(volume)) == [event]
    assert rig.rows.state(slow) == ("creating", None)

    scheduler.kill()
    scheduler.start().wait_for_log("Ready")
    nova.go_on.set()
    rig.await_casts([slow])
    assert rig.rows.state(slow) == ("creating", POOL)
    assert PASSWORD in nova.logins[0]
    assert not any(secret in scheduler.log_path.read_text() for secret in (PASSWORD, ISSUED))


def test_with_the_callers_token(rig, nova):
    scheduler = start(rig, token_auth_url=f"{nova.url}/v3")
    rig.await_casts([near(rig, NEAR)])
    assert messages.TOKEN in nova.logins[0]
    assert messages.TOKEN not in scheduler.log()

"""An attestation service, over TLS on loopback."""

import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from tests.lab.basics import HOST


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        service = self.server
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        service.asked.append((self.path, self.headers["x-auth-blob"], asked))
        service.answering.wait(120)
        vtime = (datetime.now(UTC) - timedelta(seconds=service.age)).isoformat()
        hosts = [{"host_name": h, "trust_lvl": level, "vtime": vtime} for h, level in service.levels.items()]
        status, body = service.override or (200, json.dumps({"hosts": hosts}).encode())
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", HOST)
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.levels, server.asked, server.age, server.override = (
            {"good": "trusted", "bad": "untrusted"},
            [],
            0,
            None,
        )
        server.answering = threading.Event()
        server.answering.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()

"""A stand-in for Neutron that answers with what a test has put in it. It is not the real service."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.lab.basics import HOST, free_port

COLLECTIONS = ("ports", "networks", "subnets", "extensions", "floatingips", "security-groups")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.tokens.append((url.path, self.headers["X-Auth-Token"]))
        collection, _, wanted = url.path.removeprefix("/v2.0/").removesuffix(".json").partition("/")
        entries, body = self.server.entries.get(collection), None
        if entries is not None and wanted:
            body = next(({collection[:-1]: each} for each in entries if each["id"] == wanted), None)
        elif entries is not None:
            filters = {key: values for key, values in parse_qs(url.query).items() if key != "fields"}
            matching = [each for each in entries if all(each.get(key) in v for key, v in filters.items())]
            body = {collection.replace("-", "_"): matching}
        content = json.dumps(body or {}).encode()
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Neutron(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((HOST, free_port()), Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.entries = {name: [] for name in COLLECTIONS}
        self.tokens = []

    def close(self):
        self.shutdown()
        self.server_close()

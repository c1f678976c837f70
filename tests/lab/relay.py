"""A TCP relay to one of the lab's own servers, which a test can make drop connections or go silent."""

import contextlib
import select
import socket
import socketserver
import threading
import time

from tests.lab.basics import HOST, free_port


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        with contextlib.suppress(OSError), socket.create_connection(relay.target) as back:
            relay.sent.append(sent := bytearray())
            peer = {back: self.request, self.request: back}
            while relay.mode != "drop":
                for source in select.select(peer, [], [], 0.1)[0]:
                    while relay.mode == "hang":
                        time.sleep(0.1)
                    if relay.mode == "drop" or not (data := source.recv(65536)):
                        return
                    sent += data if source is self.request else b""
                    peer[source].sendall(data)
                    # A body may come in one read with its headers, so only its end is certain.
                    is_request_body = source is self.request and data.endswith(b"}")
                    if relay.mode == "drop after a write" and is_request_body:
                        relay.mode = "drop"
                        # Keep the far side open until it has done the write and begun to answer.
                        select.select([back], [], [], 60)


class Relay(socketserver.ThreadingTCPServer):
    """`mode` is "pass", "drop", "hang", or for HTTP "drop after a write"."""

    daemon_threads = True

    def __init__(self, host, port):
        super().__init__((HOST, free_port()), Handler)
        self.target, self.mode = (host, port), "pass"
        self.sent = []
        """For each connection, all that the client has sent."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.mode = "drop"
        self.shutdown()
        self.server_close()

    def in_place_of_target(self, url):
        return url.replace("{}:{}".format(*self.target), "{}:{}".format(*self.server_address))

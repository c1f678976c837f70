"""Start OpenStack's web services, and talk to them."""

import json
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.lab.basics import HOST, wait_for
from tests.lab.broker import DIRECT, queue_state

OURS = Path(sys.executable).with_name("schedsvc-nova")
NO_EVENTLET = {"OS_NOVA_DISABLE_EVENTLET_PATCHING": "1"}


class HttpError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text[:500]}")
        self.status = status


class Api:
    """One service, as one user. It raises on any HTTP error."""

    def __init__(self, base, token="", version=""):
        self.base = base
        self.headers = {"X-Auth-Token": token, "OpenStack-API-Version": version, "Accept": "application/json"}

    def send(self, method, path, body=None):
        raw = isinstance(body, bytes)
        request = urllib.request.Request(
            self.base + path,
            method=method,
            data=body if raw or body is None else json.dumps(body).encode(),
            headers={
                **self.headers,
                "Content-Type": "application/octet-stream" if raw else "application/json",
            },
        )
        try:
            with DIRECT.open(request, timeout=300) as reply:
                return reply.headers, reply.read()
        except urllib.error.HTTPError as error:
            raise HttpError(error.code, f"{method} {path}: {error.read().decode()}") from None

    def __call__(self, method, path, body=None):
        content = self.send(method, path, body)[1]
        return json.loads(content) if content.startswith(b"{") else None


class PlacementApi(Api):
    def __init__(self, base, token):
        super().__init__(base, token, "placement 1.36")

    def change(self, provider, what, change):
        """Replace a provider's `traits`, `aggregates` or `inventories` by `change` of them."""

        def attempt():
            path = f"/resource_providers/{provider}/{what}"
            current = self("GET", path)
            return self("PUT", path, {**current, what: change(current[what])})

        wait_for(f"a change of {what}", attempt, timeout=30, ignore=HttpError)

    def add(self, provider, what, *names):
        for name in names if what == "traits" else ():
            if name.startswith("CUSTOM_"):
                self("PUT", f"/traits/{name}")
        self.change(provider, what, lambda current: sorted({*current, *names}))

    def remove(self, provider, what, *names):
        self.change(provider, what, lambda current: sorted(set(current) - set(names)))

    def make_provider(self, name, totals, parent=None):
        body = {"name": name, "parent_provider_uuid": parent}
        provider = self("POST", "/resource_providers", body)["uuid"]
        for resource in totals:
            if resource.startswith("CUSTOM_"):
                self("PUT", f"/resource_classes/{resource}")
        self.change(provider, "inventories", lambda _: {key: {"total": n} for key, n in totals.items()})
        return provider

    def held(self, server):
        """The server's amounts, by provider."""
        found = self("GET", f"/allocations/{server}")["allocations"]
        return {provider: entry["resources"] for provider, entry in found.items()}


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def start_wsgi(lab, env, name, module, port, variables, threads=8, workers=1):
    command = [env / "bin/gunicorn", "--bind", f"{HOST}:{port}", "--threads", threads, "--timeout", 600]
    # Nova's clients do not retry on a connection that the server has just closed as idle.
    command += ["--no-control-socket", "--keep-alive", 3600, "--workers", workers]
    command += ["--pythonpath", Path(__file__).parent, f"wsgi:load('{module}')"]
    lab.spawn(name, command, variables)
    wait_for_http(lab[name], port)


def wait_for_http(process, port):
    def answers():
        try:
            return Api(f"http://{HOST}:{port}").send("GET", "/")
        except HttpError as error:
            return error.status < 500

    wait_for(process.name, answers, timeout=600, step=0.25, ignore=OSError, alive=[process])


def wait_for_consumer(process, transport_url, queue, count=1):
    def consuming():
        return queue_state(transport_url, queue)[1] >= count

    wait_for(f"{process.name} to listen", consuming, timeout=600, step=0.25, alive=[process])


def start_scheduler(lab, name, conf, transport_url, argv=None):
    """Ours, or with `argv` any other. Ready means one more consumer on the queue."""
    if name in lab.processes:
        lab[name].kill()
    others = sum(p.running for key, p in lab.processes.items() if key.startswith("scheduler"))
    wait_for("dead schedulers to leave", lambda: queue_state(transport_url, "scheduler")[1] <= others)
    process = lab.spawn(name, [*(argv or [OURS]), "--config-file", conf])
    wait_for_consumer(process, transport_url, "scheduler", others + 1)
    return process

"""A small Block Storage v3 client, for the noauth pipeline."""

import json
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tests.lab.basics import HOST, wait_for
from tests.lab.broker import DIRECT
from tests.lab.cinder.messages import PROJECT, USER, new_id

TOKEN = f"{USER}:{PROJECT}"
_PASSING = ("creating", "downloading", "restoring-backup", "extending", "retyping", "managing", "backing-up")


class HttpError(OSError):
    def __init__(self, status, text):
        super().__init__(f"{status} {text}")
        self.status = status


def host(volume):
    return volume["os-vol-host-attr:host"]


def outcome(volume):
    return volume["status"], host(volume)


class Api:
    def __init__(self, port):
        self.root = f"http://{HOST}:{port}/v3/{PROJECT}"

    def __call__(self, method, path, body=None):
        request = urllib.request.Request(
            f"{self.root}/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={
                "X-Auth-Token": TOKEN,
                "X-Roles": "admin,member,reader",
                "Content-Type": "application/json",
                "OpenStack-API-Version": "volume 3.70",
            },
        )
        try:
            with DIRECT.open(request, timeout=180) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            raise HttpError(error.code, f"on {method} {path}: {error.read().decode()[:300]}") from None

    def pools(self, query=""):
        listed = self("GET", f"scheduler-stats/get_pools?detail=true&{query}")["pools"]
        return {pool["name"]: pool["capabilities"] for pool in listed}

    def told(self, resource):
        return [m["event_id"] for m in self("GET", f"messages?resource_uuid={resource['id']}")["messages"]]

    def reserved(self):
        usages = self("GET", f"os-quota-sets/{PROJECT}?usage=true")["quota_set"].values()
        return sum(usage["reserved"] for usage in usages if isinstance(usage, dict))

    def volume_type(self, **specs):
        """The name of a type with these extra specs."""
        name = "-".join(f"{key}-{value}" for key, value in specs.items())
        if name not in [known["name"] for known in self("GET", "types")["volume_types"]]:
            self("POST", "types", {"volume_type": {"name": name, "extra_specs": specs}})
        return name

    def request_volume(self, size=1, hints=None, **fields):
        body = {
            "volume": {"size": size, **fields},
            **({"OS-SCH-HNT:scheduler_hints": hints} if hints else {}),
        }
        return self("POST", "volumes", body)["volume"]

    def burst(self, count, **fields):
        # The first one alone, because Cinder races with itself over a type's first quota rows.
        first = self.request_volume(**fields)
        with ThreadPoolExecutor(4) as threads:
            return [first, *threads.map(lambda _: self.request_volume(**fields), range(count - 1))]

    def settle(self, kind, resource):
        """The resource, once its status is no longer a passing one."""

        def final():
            now = self("GET", f"{kind}s/{resource['id']}")[kind]
            busy = now["status"] in _PASSING or now.get("migration_status") in ("starting", "migrating")
            return None if busy else now

        return wait_for(f"the final status of {kind} {resource['id']}", final, step=0.2)

    def make(self, kind, path=None, **fields):
        return self.settle(kind, self("POST", path or f"{kind}s", {kind: fields})[kind])

    def volume(self, size=1, **fields):
        return self.settle("volume", self.request_volume(size, **fields))

    def group(self, volume_type):
        kind = self("POST", "group_types", {"group_type": {"name": new_id()}})["group_type"]["id"]
        return self.make("group", group_type=kind, volume_types=[volume_type], availability_zone="az1")

    def act(self, volume, action, **arguments):
        self("POST", f"volumes/{volume['id']}/action", {action: arguments})
        return self.settle("volume", volume)

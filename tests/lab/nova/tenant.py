"""Make things in the cloud through its APIs, and remove them afterwards."""

import contextlib
import uuid

from tests.lab.basics import wait_for
from tests.lab.databases import sql


def host(server):
    return server["OS-EXT-SRV-ATTR:host"]


def unique():
    return "test-" + uuid.uuid4().hex[:8]


class Tenant(contextlib.ExitStack):
    """On exit it deletes the servers, and fails if any allocation outlives them."""

    def __init__(self, cloud):
        super().__init__()
        self.cloud, self.nova, self.placement = cloud, cloud.nova, cloud.placement
        self.small, self.blank = self.flavor(), self.image()

    def __exit__(self, *error):
        try:
            self.delete_servers()
        finally:
            super().__exit__(*error)

    def _create(self, path, kind, **fields):
        made = self.nova("POST", path, {kind: {"name": unique(), **fields}})[kind]["id"]
        self.callback(self.nova, "DELETE", f"{path}/{made}")
        return made

    def flavor(self, specs=None, **sizes):
        made = self._create("/flavors", "flavor", **{"vcpus": 1, "ram": 512, "disk": 1, **sizes})
        if specs:
            self.nova("POST", f"/flavors/{made}/os-extra_specs", {"extra_specs": specs})
        return made

    def image(self, **properties):
        fields = {"name": unique(), "disk_format": "raw", "container_format": "bare", **properties}
        made = self.cloud.glance("POST", "/images", fields)["id"]
        self.callback(self.cloud.glance, "DELETE", f"/images/{made}")
        self.cloud.glance("PUT", f"/images/{made}/file", bytes(1024))
        return made

    def aggregate(self, hosts, **metadata):
        made = self._create("/os-aggregates", "aggregate")
        action = f"/os-aggregates/{made}/action"
        self.nova("POST", action, {"set_metadata": {"metadata": metadata}})
        for name in hosts:
            self.nova("POST", action, {"add_host": {"host": name}})
            self.callback(self.nova, "POST", action, {"remove_host": {"host": name}})
        return made

    def group(self, policy, **fields):
        """The hints that put a server in a new group."""
        return {"group": self._create("/os-server-groups", "server_group", policy=policy, **fields)}

    def provider(self, totals, parent=None):
        made = self.placement.make_provider(unique(), totals, parent)
        self.callback(self.placement, "DELETE", f"/resource_providers/{made}")
        return made

    def give(self, provider, what, *names):
        """Traits or aggregates, until the end of the test."""
        self.placement.add(provider, what, *names)
        self.callback(self.placement.remove, provider, what, *names)

    def set_service(self, name, **fields):
        return self.nova("PUT", f"/os-services/{self.cloud.service(name)['id']}", fields)

    def submit(self, count=1, hints=None, **fields):
        """Returns the reservation id."""
        server = {"name": unique(), "flavorRef": self.small, "imageRef": self.blank, "networks": "none"}
        server |= {"min_count": count, "max_count": count, "return_reservation_id": True, **fields}
        return self.nova("POST", "/servers", {"server": server, "os:scheduler_hints": hints or {}})[
            "reservation_id"
        ]

    def settled(self, query, count=1, timeout=300):
        def probe():
            found = self.nova("GET", f"/servers/detail?{query}")["servers"]
            busy = any(each["status"] == "BUILD" or each["OS-EXT-STS:task_state"] for each in found)
            return len(found) == count and not busy and found

        return wait_for("servers to settle", probe, timeout, step=0.2 + count / 20)

    def attempt(self, count=1, **request):
        return self.settled(f"reservation_id={self.submit(count, **request)}", count)

    def boot_many(self, count, **request):
        servers = self.attempt(count, **request)
        assert [(each["status"], each.get("fault")) for each in servers] == [("ACTIVE", None)] * count
        assert all(host(each) in self.held(each) for each in servers)
        return servers

    def boot(self, **request):
        return self.boot_many(1, **request)[0]

    def fault(self, server):
        return wait_for("a fault", lambda: self.show(server).get("fault"))["message"]

    def refused(self, count=1, **request):
        """Returns the first server."""
        servers = self.attempt(count, **request)
        for server in servers:
            # A reply that the conductor could not rebuild as Nova's exception would read RemoteError.
            assert (server["status"], self.fault(server)[:24]) == ("ERROR", "No valid host was found.")
            assert self.held(server) == {}
        return servers[0]

    def show(self, server):
        return self.nova("GET", f"/servers/{server['id']}")["server"]

    def act(self, server, status, **action):
        self.nova("POST", f"/servers/{server['id']}/action", action)

        def probe():
            now = self.show(server)
            return (now["status"], now["OS-EXT-STS:task_state"]) == (status, None) and now

        return wait_for(f"{status} after {list(action)}", probe, step=0.25)

    def held(self, server):
        """What Placement holds for the server, by provider name."""
        names = {provider: name for name, provider in self.cloud.providers().items()}
        return {names[provider]: amounts for provider, amounts in self.placement.held(server["id"]).items()}

    def consumers(self):
        return [
            row[0] for row in sql(self.cloud.db["placement"], "SELECT DISTINCT consumer_id FROM allocations")
        ]

    def delete_servers(self):
        def mine():
            return self.nova("GET", "/servers?name=^test-")["servers"]

        for server in mine():
            self.nova("DELETE", f"/servers/{server['id']}")
        wait_for("the servers to go", lambda: not mine(), step=0.25)
        wait_for("their allocations to go", lambda: not self.consumers(), timeout=60)

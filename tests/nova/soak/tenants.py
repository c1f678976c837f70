"""Tenants who boot, move and delete servers at random, and check each server when its operation ends."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import suppress

import sqlalchemy as sa

from tests.lab.basics import wait_for
from tests.lab.databases import sql
from tests.lab.nova import audit
from tests.lab.nova.audit import RUNNING
from tests.lab.nova.services import HttpError
from tests.lab.nova.tenant import unique

# A fake compute has 800,000 MB, so five to eight of these servers fill it.
SIZES = (100_000, 150_000)
MOST_SERVERS_EACH = 5
# Longer than the 60 s for which a conductor waits for a scheduler.
PATIENCE = 90
WEIGHTS = {
    "boot": 18,
    "multi-create": 4,
    "boot into a group": 6,
    "delete": 14,
    "resize": 9,
    "cold migration": 8,
    "live migration": 12,
    "unshelve": 7,
    "rebuild": 4,
}
_SERVER = """SELECT uuid, vm_state, task_state, host FROM instances
WHERE uuid = :server AND deleted = 0 AND hidden = 0"""
_BEING_EVACUATED = "SELECT 1 FROM migrations WHERE instance_uuid = :server AND status = 'pre-migrating'"


class Workload:
    def __init__(self, tenant, operations, fenced_throughout):
        """`fenced_throughout(host, start, end)` says whether the project was barred from the host."""
        self.tenant, self.cloud = tenant, tenant.cloud
        self.operations, self.outcomes = Counter(), Counter()
        self.unallocated, self.on_forbidden_host = {}, {}
        self.to_evacuate, self.busy = set(), set()
        self._wanted, self._fenced_throughout = operations, fenced_throughout
        self._flavors = [tenant.flavor(ram=size) for size in SIZES]
        self._images = [tenant.blank, tenant.image()]
        self._engines = [sa.create_engine(self.cloud.db[cell]) for cell in (*audit.CELLS, "cell0")]
        self._lock = threading.Lock()

    @property
    def done(self):
        return self.operations.total() >= self._wanted

    def abort(self):
        self._wanted = 0

    def row(self, server):
        for engine in self._engines:
            with engine.connect() as db:
                if found := db.execute(sa.text(_SERVER), {"server": server}).first():
                    return found
        return None

    def run_one_tenant(self, seed):
        dice, own = random.Random(seed), {}
        group = self.tenant.group("anti-affinity")
        while not self.done:
            (kind,) = dice.choices(list(WEIGHTS), list(WEIGHTS.values()))
            rows = {server: self.row(server) for server in own}
            broken = [server for server, row in rows.items() if not row or row.vm_state != "active"]
            if stranded := [server for server in own if server in self.to_evacuate]:
                # The cloud is kept nearly full, so an evacuation needs room to be made for it.
                for server in [server for server in own if server not in stranded][:2]:
                    self._delete(server)
                    del own[server]
                self._evacuate(stranded[0])
            elif broken or (own and kind == "delete"):
                self._delete(server := (broken or [dice.choice(list(own))])[0])
                del own[server]
            elif "boot" in kind or kind == "multi-create":
                if len(own) < MOST_SERVERS_EACH:
                    own |= self._boot(kind, dice, group)
            elif own:
                server = dice.choice(list(own))
                self._move(kind, dice, server, in_group=own[server])
            self._check_group([server for server, in_group in own.items() if in_group])

    def _count(self, counter, key):
        with self._lock:
            counter[key] += 1

    def _boot(self, kind, dice, group):
        began, name, in_group = time.monotonic(), unique(), kind == "boot into a group"
        count = dice.randint(2, 3) if kind == "multi-create" else 1
        self._count(self.operations, kind)
        self.tenant.submit(
            count, group if in_group else None, name=name, flavorRef=dice.choice(self._flavors)
        )

        def listed():
            found = self.cloud.nova("GET", f"/servers?name=^{name}")["servers"]
            return len(found) == count and [each["id"] for each in found]

        servers = wait_for("the new servers", listed, step=0.5)
        self.busy.update(servers)
        for server in servers:
            row = self._settle(server, kind, began, None)
            self._count(self.outcomes, "servers built" if row and row.host else "servers not built")
        return dict.fromkeys(servers, in_group)

    def _move(self, kind, dice, server, in_group):
        if kind == "rebuild":
            self._act(server, kind, rebuild={"imageRef": dice.choice(self._images)})
        elif kind == "live migration":
            self._act(server, kind, **{"os-migrateLive": {"host": None, "block_migration": "auto"}})
        elif kind == "unshelve":
            self._act(server, "shelve", shelve=None)
            self._act(server, kind, unshelve=None)
        else:
            action = {"resize": {"flavorRef": dice.choice(self._flavors)}} if kind == "resize" else None
            row = self._act(server, kind, **action or {"migrate": None})
            # Nova returns a reverted server to its source without asking any scheduler.
            revert = dice.random() < 0.3 and not in_group
            if row and row.vm_state == "resized":
                ending = "revert" if revert else "confirm"
                self._act(server, ending, **{f"{ending}Resize": None})

    def _evacuate(self, server):
        self._act(server, "evacuation", evacuate={})
        self.to_evacuate.discard(server)

    def _act(self, server, kind, **action):
        began, before = time.monotonic(), self.row(server)
        try:
            self.cloud.nova("POST", f"/servers/{server}/action", action)
        except HttpError:
            # The API turned it down, as it does for a server in the wrong state or on a host that is down.
            return None
        self._count(self.operations, kind)
        self.busy.add(server)
        row = self._settle(server, kind, began, before.host)
        if kind not in ("shelve", "rebuild", "confirm", "revert"):
            moved = row and row.host not in (None, before.host)
            self._count(self.outcomes, f"{kind}s that moved" if moved else "moves that failed")
        return row

    def _settle(self, server, kind, began, source):
        def at_rest():
            row = self.row(server)
            passing = ("building", "shelved", "resized" if kind == "confirm" else None)
            if not row or row.task_state or row.vm_state in passing:
                return None
            # An evacuation clears its task before it sets the host.
            evacuating = kind == "evacuation" and row.host == source and self._is_being_evacuated(server)
            return not evacuating and self.row(server)

        try:
            row = wait_for("the operation to end", at_rest, PATIENCE, step=0.3)
        except TimeoutError:
            self._count(self.outcomes, "operations that never ended")
            self.reset_state(server)
            return None
        finally:
            self.busy.discard(server)
        if row.host and row.vm_state in RUNNING:
            self._check_allocation(server, kind)
            if row.host != source and kind != "revert":
                self._check_host(row, kind, began)
        return row

    def _is_being_evacuated(self, server):
        return any(sql(self.cloud.db[cell], _BEING_EVACUATED, server=server) for cell in audit.CELLS)

    def _check_host(self, row, kind, began):
        if self._fenced_throughout(row.host, began, time.monotonic()):
            self.on_forbidden_host[row.uuid] = f"{kind} to {row.host}, which was fenced off"

    def _check_allocation(self, server, kind):
        def allocated():
            row = self.row(server)
            running = row and row.host and row.vm_state in RUNNING
            if not running or (server, row.host) in audit.allocations(self.cloud):
                return True
            return (server, row.host) not in audit.running_without_allocation(self.cloud)

        # Nova's rows and Placement's do not change at the same moment.
        try:
            wait_for("the allocation", allocated, 30, step=0.5)
        except TimeoutError:
            self.unallocated[server] = f"after {kind}"

    def _check_group(self, members):
        rows = [row for row in map(self.row, members) if row and row.host and row.vm_state in RUNNING]
        for first, second in itertools.combinations(rows, 2):
            if first.host == second.host:
                self.on_forbidden_host[second.uuid] = f"beside its anti-affinity peer on {first.host}"

    def reset_state(self, server):
        with suppress(HttpError):
            self.cloud.nova("POST", f"/servers/{server}/action", {"os-resetState": {"state": "error"}})

    def _delete(self, server):
        self._count(self.operations, "delete")
        for _ in range(5):
            with suppress(HttpError):
                self.cloud.nova("DELETE", f"/servers/{server}")
            with suppress(TimeoutError):
                wait_for("the server to go", lambda: not self.row(server), 30, step=0.3)
                break
        self.to_evacuate.discard(server)

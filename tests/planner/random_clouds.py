"""Draw clouds with zones, aggregates, traits, groups, NUMA and devices, as snapshots."""

import json
import random
import uuid
from collections import Counter
from dataclasses import dataclass, field

from tests.compute.hardware import objects

ZONES = ("az1", "az2")
CPUS_PER_CELL, MB_PER_CELL, DEVICES = 16, 65536, 8
ALIAS = {"name": "gpu", "vendor_id": "8086", "product_id": "1520", "live_migratable": "true"}
FILTERS = [
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
    "AggregateInstanceExtraSpecsFilter",
    "NUMATopologyFilter",
    "PciPassthroughFilter",
]
CONF = {"filter_scheduler": {"enabled_filters": FILTERS}, "pci": {"alias": [json.dumps(ALIAS)]}}


def flavor(name, vcpus, gibibytes, specs=None):
    sizes = {
        "vcpus": vcpus,
        "memory_mb": gibibytes * 1024,
        "root_gb": 10 * vcpus,
        "ephemeral_gb": 0,
        "swap": 0,
    }
    return {"name": name, **sizes, "extra_specs": specs or {}}


_PINNED = {"hw:cpu_policy": "dedicated"}
GENERAL = [
    flavor(f"g{vcpus}-{gibibytes}", vcpus, gibibytes)
    for vcpus, gibibytes in ((1, 2), (2, 4), (2, 12), (4, 8), (6, 10), (4, 24), (8, 16), (12, 20), (16, 48))
]
SPECIAL = {
    "general": [],
    "ssd": [flavor(f"ssd{n}", n, 3 * n, {"aggregate_instance_extra_specs:ssd": "true"}) for n in (2, 5)],
    "trait": [flavor(f"fast{n}", n, 2 * n, {"trait:CUSTOM_FAST": "required"}) for n in (3, 8)],
    "gpu": [flavor(f"gpu{n}", 4 * n, 12 * n, {"pci_passthrough:alias": f"gpu:{n}"}) for n in (1, 2)],
    "pinned": [flavor(f"pin{n}", n, 4 * n, _PINNED) for n in (1, 2, 3, 4, 8)],
}
FLAVORS = {each["name"]: each for each in (*GENERAL, *(f for kind in SPECIAL.values() for f in kind))}
KINDS = ("general", "general", "ssd", "trait", "gpu", "pinned")


def amounts(flavor):
    cpu = "PCPU" if flavor["extra_specs"].get("hw:cpu_policy") else "VCPU"
    return {cpu: flavor["vcpus"], "MEMORY_MB": flavor["memory_mb"], "DISK_GB": flavor["root_gb"]}


def devices(flavor):
    return int(flavor["extra_specs"].get("pci_passthrough:alias", ":0").partition(":")[2])


@dataclass(eq=False)
class Server:
    uuid: str
    flavor: dict
    zone: str | None
    group: dict | None = None
    cell: int | None = None


@dataclass(eq=False)
class Host:
    name: str
    zone: str
    kind: str
    scale: int = 1
    servers: list = field(default_factory=list)
    _used: Counter = field(default_factory=Counter)

    @property
    def capacity(self):
        if self.kind == "pinned":
            return {"PCPU": 2 * CPUS_PER_CELL, "MEMORY_MB": 2 * MB_PER_CELL, "DISK_GB": 2000}
        return {"VCPU": 64 * self.scale, "MEMORY_MB": 131072 * self.scale, "DISK_GB": 2000 * self.scale}

    def used(self, resource):
        return self._used[resource]

    @property
    def utilisation(self):
        return max(self.used(resource) / total for resource, total in self.capacity.items())

    @property
    def flavors(self):
        return SPECIAL[self.kind] + ([] if self.kind == "pinned" else GENERAL)

    def _pinned(self, cell):
        return sum(server.flavor["vcpus"] for server in self.servers if server.cell == cell)

    def add(self, server):
        """Add the server if it may be here and has room."""
        capacity, wanted = self.capacity, server.flavor
        if wanted not in self.flavors or server.zone not in (None, self.zone):
            return False
        if any(self.used(name) + amount > capacity[name] for name, amount in amounts(wanted).items()):
            return False
        if sum(devices(each.flavor) for each in self.servers) + devices(wanted) > DEVICES:
            return False
        if server.group and any(other.group is server.group for other in self.servers):
            return False
        if self.kind == "pinned":
            if self._pinned(cell := min((0, 1), key=self._pinned)) + wanted["vcpus"] > CPUS_PER_CELL:
                return False
            server.cell = cell
        self.servers.append(server)
        self._used.update(amounts(wanted))
        return True

    def remove(self, server):
        self.servers.remove(server)
        self._used.subtract(amounts(server.flavor))

    def _instances(self):
        next_cpu = [0, 100]
        for server in self.servers:
            wanted = server.flavor
            entry = {
                "uuid": server.uuid,
                "flavor": wanted["name"],
                "project_id": "p1",
                "availability_zone": server.zone,
                "status": "active",
            }
            if self.kind == "pinned":
                cpus = list(range(first := next_cpu[server.cell], first + wanted["vcpus"]))
                next_cpu[server.cell] += len(cpus)
                entry["numa_cells"] = [
                    {"id": server.cell, "memory_mb": wanted["memory_mb"], "pinned_cpus": cpus}
                ]
            if count := devices(wanted):
                entry["devices"] = [
                    {"vendor_id": "8086", "product_id": "1520", "dev_type": "type-PCI"}
                ] * count
            yield entry

    def _hardware(self):
        if self.kind == "gpu":
            free = DEVICES - sum(devices(server.flavor) for server in self.servers)
            pool = objects.pool(free, dev_type="type-PCI", live_migratable="true")
            return {"pci_stats": objects.pools(*[pool] * bool(free))}
        if self.kind != "pinned":
            return {}
        cells = []
        for number in (0, 1):
            used_mb = sum(server.flavor["memory_mb"] for server in self.servers if server.cell == number)
            pinned, pages = range(self._pinned(number)), [objects.pages(4, MB_PER_CELL, used_mb)]
            cells.append(
                objects.cell(
                    number, 0, CPUS_PER_CELL, 1, pinned, MB_PER_CELL, memory_usage=used_mb, mempages=pages
                )
            )
        return {"numa_topology": objects.topology(*cells)}

    def entry(self):
        capacity = self.capacity
        cpu = next(iter(capacity))
        aggregates = [{"name": self.zone, "metadata": {"availability_zone": self.zone}}]
        aggregates += [{"name": "ssd", "metadata": {"ssd": "true"}}] * (self.kind == "ssd")
        return {
            "host": self.name,
            "vcpus": capacity[cpu],
            "vcpus_used": self.used(cpu),
            "memory_mb": capacity["MEMORY_MB"],
            "free_ram_mb": capacity["MEMORY_MB"] - self.used("MEMORY_MB"),
            "local_gb": capacity["DISK_GB"],
            "local_gb_used": self.used("DISK_GB"),
            "free_disk_gb": capacity["DISK_GB"] - self.used("DISK_GB"),
            **{f"{resource}_allocation_ratio": 1.0 for resource in ("cpu", "ram", "disk")},
            "supported_instances": [["x86_64", "qemu", "hvm"]],
            "stats": {"num_instances": str(len(self.servers))},
            "aggregates": aggregates,
            "instances": list(self._instances()),
            "placement": {
                "resources": {name: {"capacity": n, "used": self.used(name)} for name, n in capacity.items()},
                "traits": ["CUSTOM_FAST"] * (self.kind == "trait"),
            },
            **self._hardware(),
        }


class RandomCloud:
    def __init__(self, seed, hosts, fill=1.0, kinds=KINDS, zones=ZONES, scale=1):
        """Each host is filled to about `fill` of its scarcest resource."""
        self.dice, self.groups = random.Random(seed), []
        self.hosts = [
            Host(f"cmp{number}", zones[number % len(zones)], kinds[number // len(zones) % len(kinds)], scale)
            for number in range(hosts)
        ]
        self._open_groups = {}
        self._largest_group = max(2, min(5, hosts // len(zones) // len(kinds) - 1))
        for host in self.hosts:
            self._fill(host, fill if fill == 1 else fill + self.dice.uniform(-0.15, 0.15))

    def _id(self):
        return str(uuid.UUID(int=self.dice.getrandbits(128), version=4))

    def _fill(self, host, share):
        dice, misses = self.dice, 0
        while misses < 25 and (share == 1 or host.utilisation < share - 0.09 / host.scale):
            server = Server(self._id(), dice.choice(host.flavors), dice.choice([host.zone, host.zone, None]))
            if dice.random() < 0.2:
                group = self._open_groups.get(key := (host.zone, server.flavor["name"]))
                if not group or len(group["members"]) >= self._largest_group:
                    group = self._open_groups[key] = {
                        "uuid": self._id(),
                        "policy": "anti-affinity",
                        "members": [],
                    }
                    self.groups.append(group)
                server.group = group
            if not host.add(server):
                misses += 1
            elif server.group:
                server.group["members"].append(server.uuid)

    def with_drainable_hosts(self, count, detours=0):
        """Add hosts, and move servers onto them from the others. Undoing those moves drains them.

        After each of the first `detours` moves, another server moves into the room that was left.
        Return the new hosts' names, and the number of moves that undo it all.
        """
        dice, others, moved = self.dice, list(self.hosts), set()
        added = [
            Host(f"old{number}", (like := dice.choice(others)).zone, like.kind) for number in range(count)
        ]

        def move(server, source, destination):
            if server in moved or source is destination or not destination.add(server):
                return False
            source.remove(server)
            moved.add(server)
            return True

        for host in added:
            placed = [(server, source) for source in others for server in source.servers]
            for server, source in dice.sample(placed, len(placed)):
                if move(server, source, host) and detours and source.kind != "pinned":
                    smaller = [
                        (s, h)
                        for s, h in placed
                        if s.flavor["vcpus"] < server.flavor["vcpus"] and s in h.servers
                    ]
                    detours -= any(
                        move(other, home, source) for other, home in dice.sample(smaller, len(smaller))
                    )
        self.hosts += added
        return [host.name for host in added], len(moved)

    @property
    def utilisation(self):
        return sum(host.utilisation for host in self.hosts) / len(self.hosts)

    def snapshot(self, with_allocations=False):
        hosts = [host.entry() for host in self.hosts]
        for host in hosts if with_allocations else ():
            host["uuid"] = self._id()
            for server in host["instances"]:
                server["project_id"] = f"{self.dice.randrange(len(hosts)):032x}"
                server["allocations"] = {host["uuid"]: amounts(FLAVORS[server["flavor"]])}
        groups = [{**group, "rules": {}} for group in self.groups]
        return {"service": "compute", "conf": CONF, "flavors": FLAVORS, "groups": groups, "hosts": hosts}

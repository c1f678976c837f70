"""Replay plans through stock's filters, and print each plan's invalid steps. This runs in Nova's environment.

A wave's moves start in a random order, and none ends before all have started. Stock has no filter for what
Placement checks, so capacity, zones and traits are compared here directly.
"""

import collections
import copy
import datetime
import importlib
import json
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "nova/differential"))
stock_setup = importlib.import_module("stock_setup")

from nova import objects  # noqa: E402
from nova.objects import pci_device_pool  # noqa: E402
from nova.pci import request as pci_request  # noqa: E402
from nova.pci.stats import PciDeviceStats  # noqa: E402
from nova.scheduler import filters, host_manager, utils  # noqa: E402
from nova.virt import hardware  # noqa: E402

IMAGE = objects.ImageMeta(properties=objects.ImageMetaProps())
LIMITS = objects.NUMATopologyLimits(cpu_allocation_ratio=1.0, ram_allocation_ratio=1.0)
FILTERS = {each.__name__: each for each in filters.all_filters()}


class Cloud:
    def __init__(self, snapshot):
        self.flavors = {name: stock_setup.flavor(given) for name, given in snapshot["flavors"].items()}
        self.filters = [FILTERS[name]() for name in snapshot["conf"]["filter_scheduler"]["enabled_filters"]]
        self.hosts = {host["host"]: host for host in snapshot["hosts"]}
        self.servers = {each["uuid"]: each for host in snapshot["hosts"] for each in host["instances"]}
        self.on = {name: {each["uuid"] for each in host["instances"]} for name, host in self.hosts.items()}
        self.groups = {member: group for group in snapshot["groups"] for member in group["members"]}
        self.numa = {
            name: objects.NUMATopology.obj_from_db_obj(host["numa_topology"])
            for name, host in self.hosts.items()
            if host.get("numa_topology")
        }
        self.placed_cells = {}
        self.devices = {name: self._reported_devices(name) + self._devices_held(name) for name in self.hosts}

    def _reported_devices(self, name):
        return sum(pool.count for pool in pci_device_pool.from_pci_stats(self.hosts[name].get("pci_stats")))

    def _devices_held(self, name):
        return sum(len(self.servers[server].get("devices", ())) for server in self.on[name])

    def spec(self, server):
        flavor, group = self.flavors[self.servers[server]["flavor"]], self.groups.get(server)
        hosts = group and [
            name for name, servers in self.on.items() if servers.intersection(group["members"])
        ]
        return objects.RequestSpec(
            instance_uuid=server,
            flavor=flavor,
            image=IMAGE,
            is_bfv=False,
            project_id="p1",
            scheduler_hints={},
            requested_resources=[],
            numa_topology=hardware.numa_get_constraints(flavor, IMAGE),
            pci_requests=pci_request.get_pci_requests_from_flavor(flavor),
            instance_group=group
            and objects.InstanceGroup(
                policy=group["policy"],
                policies=[group["policy"]],
                members=group["members"],
                hosts=hosts,
                _rules={},
            ),
        )

    def state(self, name):
        given, state = self.hosts[name], host_manager.HostState(name, name, None)
        state.service = {"disabled": False, "forced_down": False, "host": name}
        state.service["last_seen_up"] = datetime.datetime.now(datetime.UTC)
        state.aggregates = [objects.Aggregate(**each) for each in given["aggregates"]]
        state.instances = dict.fromkeys(self.on[name])
        state.numa_topology, state.supported_instances = self.numa.get(name), given["supported_instances"]
        state.cpu_allocation_ratio = state.ram_allocation_ratio = 1.0
        tags = {"dev_type": "type-PCI", "live_migratable": "true"}
        free = self.devices[name] - self._devices_held(name)
        pool = objects.PciDevicePool(
            vendor_id="8086", product_id="1520", numa_node=None, count=free, tags=tags
        )
        state.pci_stats = PciDeviceStats(state.numa_topology, [pool] * bool(free))
        state.allocation_candidates = [{"mappings": {}}]
        return state

    def _placement_problems(self, server, spec, name):
        host, request = self.hosts[name], utils.ResourceRequest.from_request_spec(spec)
        for resource, amount in request.merged_resources().items():
            usage = host["placement"]["resources"].get(resource, {"capacity": 0, "used": 0})
            if usage["used"] + amount > usage["capacity"]:
                yield f"no room for {resource}"
        yield from (f"no {trait}" for trait in request.all_required_traits - set(host["placement"]["traits"]))
        if self.servers[server]["availability_zone"] not in (None, host["aggregates"][0]["name"]):
            yield "wrong zone"

    def _count(self, spec, name, sign):
        resources = self.hosts[name]["placement"]["resources"]
        for resource, amount in utils.ResourceRequest.from_request_spec(spec).merged_resources().items():
            resources[resource]["used"] += sign * amount

    def start(self, server, source, name):
        """Return why the move is invalid. If it is not, the server then holds its room on both hosts."""
        spec = self.spec(server)
        problems = list(self._placement_problems(server, spec, name))
        problems += ["not on its source"] * (server not in self.on[source])
        problems += ["moving twice"] * (sum(server in servers for servers in self.on.values()) > 1)
        state = self.state(name)
        problems += [type(each).__name__ for each in self.filters if not each.host_passes(state, spec)]
        if not problems:
            self.on[name].add(server)
            self._count(spec, name, 1)
            if spec.numa_topology:
                cells = hardware.numa_fit_instance_to_host(self.numa[name], spec.numa_topology, {}, LIMITS)
                self.placed_cells[server, name] = cells
                self.numa[name] = hardware.numa_usage_from_instance_numa(self.numa[name], cells)
        return problems

    def end(self, server, source):
        self.on[source].remove(server)
        self._count(spec := self.spec(server), source, -1)
        if cells := self.placed_cells.pop((server, source), spec.numa_topology):
            if cells is spec.numa_topology:
                (cell,), (recorded,) = cells.cells, self.servers[server]["numa_cells"]
                cell.id, cell.cpu_pinning = recorded["id"], dict(enumerate(recorded["pinned_cpus"]))
            self.numa[source] = hardware.numa_usage_from_instance_numa(self.numa[source], cells, free=True)


def invalid_steps(snapshot, plan):
    cloud, dice = Cloud(copy.deepcopy(snapshot)), random.Random(1)
    for wave in plan["waves"]:
        for move in dice.sample(wave["moves"], len(wave["moves"])):
            if problems := cloud.start(move["id"], move["from"], move["to"]):
                return [f"{json.dumps(move)}: {problem}" for problem in problems]
        for move in wave["moves"]:
            cloud.end(move["id"], move["from"])
        if left := [f"{name} is not empty" for name in wave["emptied"] if cloud.on[name]]:
            return left
    return []


def fitting(snapshot, name, zone):
    """Count the servers of a flavor that stock's filters let in, host by host."""
    cloud, counts = Cloud(copy.deepcopy(snapshot)), collections.Counter()
    cloud.on["new"] = set()
    devices = [None] * sum(
        each.count for each in pci_request.get_pci_requests_from_flavor(cloud.flavors[name]).requests
    )
    for host in cloud.hosts:
        while True:
            server = f"00000000-0000-4000-8000-{len(cloud.servers):012}"
            cloud.servers[server] = {"flavor": name, "availability_zone": zone, "devices": devices}
            cloud.on["new"].add(server)
            if cloud.start(server, "new", host):
                break
            counts[host] += 1
    return counts.total()


def answer(case):
    with stock_setup.configured({"pci": case["snapshot"]["conf"]["pci"]}):
        if "plan" in case:
            return invalid_steps(case["snapshot"], case["plan"])
        return [fitting(case["snapshot"], room["flavor"], room["zone"]) for room in case["rooms"]]


stock_setup.answer_all(answer)

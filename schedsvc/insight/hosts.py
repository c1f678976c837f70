"""The sandbox for servers."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from schedsvc.compute import aggregates, reading
from schedsvc.compute.census import Census, Charge
from schedsvc.compute.host import ComputeService, Host
from schedsvc.compute.planning import ComputePolicy, Plan, Planner
from schedsvc.compute.request import ComputeFacts, ComputeRequest
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.record import Record
from schedsvc.engine.text import quoted
from schedsvc.engine.witness import Witness
from schedsvc.insight import cases, inventory
from schedsvc.insight.cases import CaseError, expect
from schedsvc.insight.inventory import Inventories
from schedsvc.insight.redaction import redacted
from schedsvc.insight.sandbox import Gauge, Member, Sandbox, Trial, as_entry, not_summarised
from schedsvc.store.decisions import Entry

NEW_SERVER = "(new server)"

_MAIN_RESOURCES = ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")


@dataclass
class HostSandbox(Sandbox[ComputeRequest]):
    kind, noun = "compute", "host"

    policy: ComputePolicy
    census: Census
    inventories: Inventories = field(default_factory=Inventories)
    default_zone: str = "nova"
    residents: dict[str, dict[str, object]] = field(default_factory=dict)
    """By `Host.host`, each server's flavor id."""
    images: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """By server, its image's properties."""
    _taken: int = 0

    def read(self, given: dict[str, Any], seed: int = 0) -> ComputeRequest:
        try:
            request = reading.read_request(given)
        except reading.BadField as error:
            raise CaseError(f"request.{error}") from None
        return replace(request, facts=self.facts(request), seed=seed)

    def facts(self, request: ComputeRequest) -> ComputeFacts:
        named = request.hinted_servers | (request.group.members if request.group else set())
        whereabouts: dict[str, set[str]] = defaultdict(set)
        shared: dict[str, Counter[str]] = defaultdict(Counter)
        for host, servers in self.residents.items():
            for server in named & servers.keys():
                whereabouts[server].add(host)
            for server in servers if request.image.properties else ():
                if image := self.images.get(server):
                    same = (
                        k
                        for k, v in request.image.properties.items()
                        if k in image and str(image[k]) == str(v)
                    )
                    shared[host].update(same)
        return ComputeFacts(dict(whereabouts), self.residents, dict(shared))

    def recall(self, entry: Entry) -> tuple[ComputeRequest, list[str]]:
        given, lost = recollection(entry.request)
        return self.read(given), lost

    def plan(
        self,
        request: ComputeRequest,
        servers: Sequence[str],
        alternates: int = 0,
        witness: Witness | None = None,
    ) -> Plan:
        planner = Planner(self.policy, self.census, witness)
        return planner.plan(
            request, servers, alternates, lambda funnel: self.inventories.admit(funnel, request)
        )

    def decide(self, request: ComputeRequest, witness: Witness | None = None) -> Trial:
        plan = self.plan(request, [request.server or NEW_SERVER], witness=witness)
        entry = as_entry(request.summary(), plan.refusal or plan.picks[0].record)
        return Trial(entry, sorted(host.name for host in plan.passing))

    def take(self, request: ComputeRequest) -> tuple[Record, ComputeRequest]:
        self._taken += 1
        server = f"(server {self._taken})"
        plan = self.plan(request, [server])
        following = replace(request, seed=request.seed + 1)
        if plan.refusal:
            return plan.refusal, following
        pick = plan.picks[0]
        host = pick.chosen.host
        self.inventories.take(host.name, request)
        self.census.charge(host.name, server, Charge.of(pick.request, pick.chosen.candidate))
        finish_build(self.census, host.name)
        if group := request.group:
            whereabouts = {**request.facts.whereabouts, server: {host.host}}
            group = replace(group, hosts=group.hosts | {host.host}, members=group.members | {server})
            following = replace(following, group=group, facts=replace(request.facts, whereabouts=whereabouts))
        return pick.record, following

    def assume_inventories(self) -> None:
        """Where Placement's figures are missing, let the hosts' own figures set the limits."""
        estimates = {host.name: inventory.estimate(host) for host in self.census.fleet.hosts()}
        self.inventories = Inventories({**estimates, **self.inventories.by_host})

    def _host(self, name: str) -> Host:
        host = self.census.fleet.get(name)
        assert host is not None
        return host

    def members(self) -> list[Member]:
        return [self.member(host.name) for host in self.census.fleet.hosts()]

    def member(self, name: str) -> Member:
        host = self._host(name)
        now, before = inventory.estimate(host), inventory.estimate(self.census.reported[name])
        gauges = []
        for resource, stock in self.inventories.by_host.get(name, now).resources.items():
            if resource in _MAIN_RESOURCES and stock.capacity:
                coming = (
                    now.resources[resource].used - before.resources[resource].used
                    if resource in now.resources
                    else 0
                )
                gauges.append(
                    Gauge(resource, stock.capacity, max(stock.used - coming, 0), min(coming, stock.used))
                )
        zone, note = aggregates.zone(host, self.default_zone), str(host.num_instances)
        return Member(name, zone, tuple(gauges), host.updated_at, note, host.service.trouble)

    def absences(self) -> Mapping[str, Rejection]:
        return self.census.set_aside

    def traits(self) -> Mapping[str, Mapping[str, Any]]:
        return {
            host.name: {
                **host.stats,
                "hypervisor_type": host.hypervisor_type,
                **{key: aggregates.values(host, key) for key in aggregates.keys(host)},
            }
            for host in self.census.fleet.hosts()
        }

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            self.census.remove(name)
        self.inventories = Inventories(self.inventories.by_host)

    def export(self) -> dict[str, Any]:
        hosts = []
        for host in self.census.fleet.hosts():
            servers = {**self.residents.get(host.host, {}), **dict(host.incoming)}
            hosts.append({**_columns(host), "instances": [self._resident(*each) for each in servers.items()]})
            if known := self.inventories.by_host.get(host.name):
                hosts[-1]["placement"] = known.as_json()
        return {"hosts": hosts}

    def _resident(self, server: str, flavor_id: object) -> dict[str, Any]:
        image = {"image_properties": redacted(self.images[server])} if server in self.images else {}
        return {"uuid": server, "flavor_id": flavor_id, **image}


def recollection(summary: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A record's summary as a request in the case format, and what the summary leaves out."""
    flavor = {key: summary[key] for key in ("vcpus", "memory_mb", "extra_specs")}
    given = {
        "flavor": {**flavor, "name": summary["flavor"], "root_gb": summary["disk_gb"]},
        "project_id": summary["project_id"] or None,
        "availability_zone": summary["availability_zone"] or None,
    }
    lost = ["its server group"] * bool(summary["group_policy"]) + ["its image"] * bool(summary["image"])
    return given, lost + not_summarised(summary)


def finish_build(census: Census, name: str) -> None:
    """Without this, a long series would trip the limits on builds in progress."""
    if (host := census.fleet.get(name)) is not None:
        census.fleet.put(replace(host, io_ops=host.io_ops - 1))


def _columns(host: Host) -> dict[str, Any]:
    """The inverse of `reading.read_host`. The usage includes work in flight."""
    same = ("host", "uuid", "cell", "vcpus", "vcpus_used", "memory_mb", "free_ram_mb", "local_gb", "host_ip")
    same_too = ("hypervisor_type", "hypervisor_version", "cpu_info", "numa_topology", "pci_stats")
    service = host.service
    return {
        **{name: getattr(host, name) for name in same},
        "hypervisor_hostname": host.node,
        "local_gb_used": host.disk_mb_used // 1024,
        "free_disk_gb": host.free_disk_mb // 1024,
        **{
            key: getattr(host, key) for each in sorted(host.own_ratios) if (key := f"{each}_allocation_ratio")
        },
        **{name: getattr(host, name) for name in same_too},
        "supported_instances": host.supported_instances,
        "stats": {
            **redacted(host.stats),
            "num_instances": str(host.num_instances),
            "io_workload": str(host.io_ops),
        },
        # Nova stores percentages as fractions. The half keeps them clear of rounding when they are read.
        "metrics": [
            {"name": name, "value": (value + 0.5) / 100 if name.endswith("percent") else value}
            for name, value in host.metrics.items()
        ],
        "updated_at": cases.stamp(host.updated_at),
        "service": {
            **{name: getattr(service, name) for name in ("disabled", "disabled_reason", "forced_down", "up")},
            "last_seen": cases.stamp(service.last_seen),
        },
        "aggregates": [
            {"name": a.name, "uuid": a.uuid, "metadata": redacted(a.metadata)} for a in host.aggregates
        ],
    }


def _service(given: Mapping[str, Any], where: str) -> ComputeService:
    forced_down = bool(given.get("forced_down"))
    return ComputeService(
        disabled=bool(given.get("disabled")),
        disabled_reason=reading.text(given.get("disabled_reason"), "service.disabled_reason"),
        forced_down=forced_down,
        up=bool(given.get("up", True)) and not forced_down,
        last_seen=cases.moment(given.get("last_seen"), f"{where}.service.last_seen"),
    )


def _add(sandbox: HostSandbox, given: dict[str, Any], ratios: Mapping[str, float], where: str) -> Host:
    host = reading.read_host(
        {**given, "updated_at": cases.moment(given.get("updated_at"), f"{where}.updated_at")},
        ratios,
        _service(reading.mapping(given.get("service"), "service"), where),
        reading.read_aggregates(given.get("aggregates")),
        reading.text(given.get("cell"), "cell") or "",
    )
    if host.name in sandbox.census.reported:
        raise CaseError(f"{where}.host: {quoted(host.name)} is listed twice")
    sandbox.census.put(host)
    # Each is an id, or an object with `uuid`, `flavor_id` and `image_properties`.
    for entry in reading.listed(given.get("instances"), "instances"):
        details = {"uuid": entry} if isinstance(entry, str) else reading.mapping(entry, "instances")
        server = str(details.get("uuid"))
        sandbox.residents.setdefault(host.host, {})[server] = details.get("flavor_id")
        sandbox.images[server] = reading.mapping(
            details.get("image_properties"), "instances.image_properties"
        )
    return host


def from_case(
    case: dict[str, Any], policy: ComputePolicy, census: Census, ratios: Mapping[str, float]
) -> HostSandbox:
    sandbox, inventories = HostSandbox(policy, census), {}
    for name, why in cases.absences(case).items():
        census.remove(name, why)
    for index, entry in enumerate(expect(case.get("hosts"), list, "hosts")):
        given = expect(entry, dict, where := f"hosts[{index}]")
        try:
            host = _add(sandbox, given, ratios, where)
        except reading.BadField as error:
            raise CaseError(f"{where}.{error}") from None
        if given.get("placement") is not None:
            inventories[host.name] = inventory.read(given["placement"], f"{where}.placement")
    sandbox.inventories = Inventories(inventories)
    return sandbox

"""The sandbox for servers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from schedsvc.compute import aggregates, reading
from schedsvc.compute.causes import diagnosed
from schedsvc.compute.census import Census, Charge
from schedsvc.compute.host import Host
from schedsvc.compute.planning import ComputePolicy, Plan, Planner
from schedsvc.compute.request import ComputeFact, ComputeFacts, ComputeRequest
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain, quoted
from schedsvc.engine.witness import Witness
from schedsvc.insight import case_keys, case_requests, cases, host_entries, inventory
from schedsvc.insight.cases import CaseError
from schedsvc.insight.host_entries import Server
from schedsvc.insight.inventory import Demand, Inventories
from schedsvc.insight.sandbox import Gauge, Member, Sandbox, Trial, as_entry, not_summarised
from schedsvc.nova.query import request_spec
from schedsvc.nova.query.prefilters import Surroundings, Switches
from schedsvc.nova.query.request_spec import ApiSettings
from schedsvc.nova.wire import SERVICE_VERSION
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
    api: ApiSettings = field(default_factory=ApiSettings)
    switches: Switches = field(default_factory=Switches)
    surroundings: Surroundings = field(default_factory=lambda: Surroundings((), 0))
    servers: dict[str, dict[str, Server]] = field(default_factory=dict)
    """By `Host.name` and id."""
    residents: dict[str, dict[str, object]] = field(default_factory=dict)
    """The same by `Host.host`, as filters want them: each server's flavor id."""
    warnings: list[str] = field(default_factory=list)
    _taken: int = 0
    _image_matches: list[tuple[Mapping[str, Any], dict[str, Counter[str]]]] = field(default_factory=list)
    """For each request read, its image's properties and its `shared_image_properties`."""

    def add_servers(self, host: Host, servers: Mapping[str, Server]) -> None:
        self.servers.setdefault(host.name, {}).update(servers)
        residents = self.residents.setdefault(host.host, {})
        for server_id, server in servers.items():
            # Older snapshots list a server under every node of its service.
            if server_id not in residents:
                residents[server_id] = server.flavor_id
                for wanted, shared in self._image_matches:
                    shared[host.host].update(_same_properties(wanted, server))

    def note_surroundings(self) -> None:
        """Call it while every host is here: a zone whose hosts are removed later must stay a zone."""
        hosts = self.census.fleet.hosts()
        known = {each.uuid: each for host in hosts for each in host.aggregates}
        versions = {host.service.version for host in hosts} - {0}
        self.surroundings = Surroundings(
            list(known.values()), min(versions, default=0), version=max(versions, default=SERVICE_VERSION)
        )

    def as_from_the_api(self, given: dict[str, Any]) -> ComputeRequest:
        with _blaming_the_request():
            return request_spec.read_request(case_requests.server(given), self.api)

    def read(self, given: dict[str, Any], seed: int = 0) -> ComputeRequest:
        request = self.as_from_the_api(given)
        with _blaming_the_request():
            demand = Demand.of(request, self.surroundings, self.switches)
        return replace(request, facts=self.facts(request), offer=demand, seed=seed)

    def facts(self, request: ComputeRequest) -> ComputeFacts:
        named = request.hinted_servers | (request.group.members if request.group else set())
        whereabouts: dict[str, set[str]] = defaultdict(set)
        for host, residents in self.residents.items():
            for server_id in named & residents.keys():
                whereabouts[server_id].add(host)
        shared: dict[str, Counter[str]] = defaultdict(Counter)
        if (wanted := request.image.properties) and ComputeFact.SHARED_IMAGE_PROPERTIES in self.policy.needs:
            self._image_matches.append((wanted, shared))
            by_host = {
                (name.partition("/")[0], server_id): server
                for name, servers in self.servers.items()
                for server_id, server in servers.items()
            }
            for (host, _), server in by_host.items():
                shared[host].update(_same_properties(wanted, server))
        return ComputeFacts(dict(whereabouts), self.residents, shared)

    def _zones(self) -> set[str]:
        found = (each.metadata.get("availability_zone") for each in self.surroundings.aggregates)
        return set(filter(None, found))

    def require_zone(self, request: ComputeRequest) -> None:
        zone, known = request.availability_zone, self._zones()
        if not known or any(not aggregates.zone(host, "") for host in self.census.fleet.hosts()):
            known.add(self.default_zone)
        if zone and zone not in known:
            raise cases.no_such("availability zone", zone, known)

    def caveats(self, request: ComputeRequest) -> list[str]:
        gaps = self.inventories.gaps(request, self.census.fleet.hosts())
        return [*self.api_caveats(request), *gaps, *unread_cells(self.absences())]

    def api_caveats(self, request: ComputeRequest) -> list[str]:
        found = list(request_spec.gaps(request))
        if (zone := request.availability_zone) and (zones := self._zones()) and zone not in zones:
            found.append(f"No aggregate has the zone {quoted(zone)}, so Nova's scheduler takes any host.")
        return found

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
        if plan.refusal:
            before = self.inventories.requirements(self.census.fleet.hosts(), request)
            record = diagnosed(plan, self.policy, self.census, before)
        else:
            record = plan.picks[0].record
        return Trial(as_entry(request.summary(), record), sorted(host.name for host in plan.passing))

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
        self.add_servers(host, {server: Server(request.flavor.id, request.image.properties)})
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

    def hosts(self) -> list[Host]:
        return list(self.census.fleet.hosts())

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
            hosts.append(host_entries.write(host, self.servers.get(host.name, {})))
            if known := self.inventories.by_host.get(host.name):
                hosts[-1]["placement"] = known.as_json()
        return {"hosts": hosts}


@contextmanager
def _blaming_the_request() -> Iterator[None]:
    try:
        yield
    except reading.BadField as error:
        raise CaseError(f"request.{error}") from None
    except InvalidRequest as error:
        raise CaseError(f"Nova would refuse this flavor and image: {error}") from None


def unread_cells(absences: Mapping[str, Rejection]) -> list[str]:
    cells = (name for name, why in absences.items() if why.code == "cell_unreachable")
    return [f"The snapshot lacks the hosts of {plain(name)}, which did not answer." for name in cells]


def _same_properties(wanted: Mapping[str, Any], server: Server) -> Iterator[str]:
    has = server.image_properties
    return (key for key, value in wanted.items() if key in has and str(has[key]) == str(value))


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


def from_case(
    case: dict[str, Any], sandbox: HostSandbox, ratios: Mapping[str, float], as_nova: bool = True
) -> HostSandbox:
    """Fill an empty sandbox."""
    census, inventories = sandbox.census, {}
    for name, why in cases.absences(case).items():
        census.remove(name, why)
    for where, given in cases.hosts(case):
        sandbox.warnings += case_keys.ignored(given, case_keys.HOST, where)
        try:
            host = host_entries.read(given, ratios, where)
            servers = host_entries.read_servers(given, where, as_nova)
        except reading.BadField as error:
            raise CaseError(f"{where}.{error}") from None
        if host.name in census.reported:
            raise CaseError(f"{where}.host: {quoted(host.name)} is listed twice")
        census.put(host)
        sandbox.add_servers(host, servers)
        if given.get("placement") is not None:
            inventories[host.name] = inventory.read(given["placement"], f"{where}.placement")
    sandbox.inventories = Inventories(inventories)
    sandbox.note_surroundings()
    return sandbox

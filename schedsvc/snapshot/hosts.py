"""The sandbox for servers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from schedsvc.compute import aggregates, reading
from schedsvc.compute.causes import diagnosed
from schedsvc.compute.host import Host
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.compute.query import request_spec
from schedsvc.compute.query.prefilters import Surroundings, Switches
from schedsvc.compute.query.request_spec import ApiSettings
from schedsvc.compute.request import ComputeFact, ComputeFacts, ComputeRequest
from schedsvc.compute.selector import ComputePolicy, HostChoices, HostSelector
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain, quoted
from schedsvc.engine.trace import DecisionTrace
from schedsvc.snapshot import case_keys, case_requests, cases, host_entries, inventory
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.host_entries import Server
from schedsvc.snapshot.inventory import Demand, Inventories
from schedsvc.snapshot.sandbox import HostView, Sandbox, Trial, Usage, as_entry, not_summarised

NEW_SERVER = "(new server)"

_MAIN_RESOURCES = ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB")


@dataclass
class HostSandbox(Sandbox[ComputeRequest]):
    kind, noun = "compute", "host"

    policy: ComputePolicy
    host_cache: HostCache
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
        hosts = self.host_cache.fleet.hosts()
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
        if not known or any(not aggregates.zone(host, "") for host in self.host_cache.fleet.hosts()):
            known.add(self.default_zone)
        if zone and zone not in known:
            raise cases.no_such("availability zone", zone, known)

    def caveats(self, request: ComputeRequest) -> list[str]:
        gaps = self.inventories.gaps(request, self.host_cache.fleet.hosts())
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
        trace: DecisionTrace | None = None,
    ) -> HostChoices:
        planner = HostSelector(self.policy, self.host_cache, trace)
        return planner.plan(
            request, servers, alternates, lambda funnel: self.inventories.admit(funnel, request)
        )

    def decide(self, request: ComputeRequest, trace: DecisionTrace | None = None) -> Trial:
        plan = self.plan(request, [request.server or NEW_SERVER], trace=trace)
        if plan.refusal:
            before = self.inventories.requirements(self.host_cache.fleet.hosts(), request)
            record = diagnosed(plan, self.policy, self.host_cache, before)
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
        self.host_cache.charge(host.name, server, AssumedUsage.of(pick.request, pick.chosen.candidate))
        finish_build(self.host_cache, host.name)
        if group := request.group:
            whereabouts = {**request.facts.whereabouts, server: {host.host}}
            group = replace(group, hosts=group.hosts | {host.host}, members=group.members | {server})
            following = replace(following, group=group, facts=replace(request.facts, whereabouts=whereabouts))
        return pick.record, following

    def assume_inventories(self) -> None:
        """Where Placement's figures are missing, let the hosts' own figures set the limits."""
        estimates = {host.name: inventory.estimate(host) for host in self.host_cache.fleet.hosts()}
        self.inventories = Inventories({**estimates, **self.inventories.by_host})

    def _host(self, name: str) -> Host:
        host = self.host_cache.fleet.get(name)
        assert host is not None
        return host

    def hosts(self) -> list[Host]:
        return list(self.host_cache.fleet.hosts())

    def members(self) -> list[HostView]:
        return [self.member(host.name) for host in self.host_cache.fleet.hosts()]

    def member(self, name: str) -> HostView:
        host = self._host(name)
        now, before = inventory.estimate(host), inventory.estimate(self.host_cache.reported[name])
        gauges = []
        for resource, stock in self.inventories.by_host.get(name, now).resources.items():
            if resource in _MAIN_RESOURCES and stock.capacity:
                coming = (
                    now.resources[resource].used - before.resources[resource].used
                    if resource in now.resources
                    else 0
                )
                gauges.append(
                    Usage(resource, stock.capacity, max(stock.used - coming, 0), min(coming, stock.used))
                )
        zone, note = aggregates.zone(host, self.default_zone), str(host.num_instances)
        return HostView(name, zone, tuple(gauges), host.updated_at, note, host.service.trouble)

    def absences(self) -> Mapping[str, Rejection]:
        return self.host_cache.excluded

    def traits(self) -> Mapping[str, Mapping[str, Any]]:
        return {
            host.name: {
                **host.stats,
                "hypervisor_type": host.hypervisor_type,
                **{key: aggregates.values(host, key) for key in aggregates.keys(host)},
            }
            for host in self.host_cache.fleet.hosts()
        }

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            self.host_cache.remove(name)
        self.inventories = Inventories(self.inventories.by_host)

    def export(self) -> dict[str, Any]:
        hosts = []
        for host in self.host_cache.fleet.hosts():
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


def finish_build(host_cache: HostCache, name: str) -> None:
    """Without this, a long series would trip the limits on builds in progress."""
    if (host := host_cache.fleet.get(name)) is not None:
        host_cache.fleet.put(replace(host, io_ops=host.io_ops - 1))


def from_case(
    case: dict[str, Any], sandbox: HostSandbox, ratios: Mapping[str, float], as_nova: bool = True
) -> HostSandbox:
    """Fill an empty sandbox."""
    host_cache, inventories = sandbox.host_cache, {}
    for name, why in cases.absences(case).items():
        host_cache.remove(name, why)
    for where, given in cases.hosts(case):
        sandbox.warnings += case_keys.ignored(given, case_keys.HOST, where)
        try:
            host = host_entries.read(given, ratios, where)
            servers = host_entries.read_servers(given, where, as_nova)
        except reading.BadField as error:
            raise CaseError(f"{where}.{error}") from None
        if host.name in host_cache.reported:
            raise CaseError(f"{where}.host: {quoted(host.name)} is listed twice")
        host_cache.put(host)
        sandbox.add_servers(host, servers)
        if given.get("placement") is not None:
            inventories[host.name] = inventory.read(given["placement"], f"{where}.placement")
    sandbox.inventories = Inventories(inventories)
    sandbox.note_surroundings()
    return sandbox

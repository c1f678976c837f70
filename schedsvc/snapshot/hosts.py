"""The sandbox for servers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from schedsvc.compute import aggregates
from schedsvc.compute.causes import diagnosed
from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.nova_objects import SERVICE_VERSION
from schedsvc.compute.query import request_spec
from schedsvc.compute.query.prefilters import PrefilterContext, PrefilterOptions
from schedsvc.compute.query.request_spec import ApiSettings
from schedsvc.compute.request import MAIN_RESOURCES, ComputeFact, ComputeFacts, ComputeRequest
from schedsvc.compute.selector import ComputePolicy, HostChoices, HostSelector
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest, Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Record
from schedsvc.engine.text import plain, quoted
from schedsvc.engine.trace import DecisionTrace
from schedsvc.snapshot import case_keys, case_requests, cases, host_entries, inventory, residents, summaries
from schedsvc.snapshot.cases import Case, CaseError
from schedsvc.snapshot.inventory import Inventories
from schedsvc.snapshot.residents import Server, ServerGroup
from schedsvc.snapshot.sandbox import DryRunResult, Environment, ExportedFleet, HostView, Sandbox, Usage

NEW_SERVER = "(new server)"


@dataclass
class HostSandbox(Sandbox[ComputeRequest]):
    kind, noun = "compute", "host"

    policy: ComputePolicy
    host_cache: HostCache
    environment: Environment
    inventories: Inventories = field(default_factory=Inventories)
    default_zone: str = "nova"
    api: ApiSettings = field(default_factory=ApiSettings)
    switches: PrefilterOptions = field(default_factory=PrefilterOptions)
    context: PrefilterContext = field(default_factory=lambda: PrefilterContext((), 0))
    servers: dict[str, dict[str, Server]] = field(default_factory=dict)
    """The servers, by `Host.name` and server id."""
    residents: dict[str, dict[str, object]] = field(default_factory=dict)
    """Each server's flavor id, by `Host.host` and server id, which is the form that filters use."""
    groups: Sequence[ServerGroup] = ()
    aggregates: dict[str, Sequence[Aggregate]] = field(default_factory=dict)
    """Each host's aggregates, by `Host.host`."""
    checks_hypervisor_version: bool = True
    """Whether Nova refuses a live migration to an older hypervisor."""
    warnings: list[str] = field(default_factory=list)
    _placed: int = 0
    _image_matches: list[tuple[Mapping[str, object], dict[str, Counter[str]]]] = field(default_factory=list)
    """Each request's image properties and `shared_image_properties`, which later placements must update."""

    def add_servers(self, host: Host, servers: Mapping[str, Server]) -> None:
        self.servers.setdefault(host.name, {}).update(servers)
        flavor_ids = self.residents.setdefault(host.host, {})
        for server_id, server in servers.items():
            # Older snapshots list a server under every node of its service.
            if server_id not in flavor_ids:
                flavor_ids[server_id] = server.flavor_id
                for wanted, shared in self._image_matches:
                    shared[host.host].update(_same_properties(wanted, server))

    def remove_server(self, host: Host, server_id: str) -> None:
        server = self.servers[host.name].pop(server_id)
        self.residents[host.host].pop(server_id, None)
        for wanted, shared in self._image_matches:
            shared[host.host].subtract(_same_properties(wanted, server))

    def record_context(self) -> None:
        """Record the aggregates and service versions. Call it before `remove`, so emptied zones remain."""
        hosts = self.host_cache.fleet.hosts()
        self.aggregates.update((host.host, host.aggregates) for host in hosts)
        known = {aggregate.uuid: aggregate for host in hosts for aggregate in host.aggregates}
        versions = {host.service.version for host in hosts} - {0}
        self.context = PrefilterContext(
            list(known.values()),
            min(versions, default=0),
            version=max(versions, default=SERVICE_VERSION),
            any_host_has=self._any_host_has,
        )

    def _any_host_has(self, trait: str) -> bool:
        return any(trait in (each.traits or ()) for each in self.inventories.by_host.values())

    def read_as_api(self, document: Mapping[str, object]) -> ComputeRequest:
        """Validate a request, and add what nova-api would derive from its flavor and image."""
        spec = case_requests.server(document)
        with _as_case_errors():
            return request_spec.read_request(spec, self.api)

    def read(self, document: Mapping[str, object], seed: int = 0) -> ComputeRequest:
        request = self.read_as_api(document)
        with _as_case_errors():
            queries = inventory.build_queries(request, self.context, self.switches)
        offer = replace(queries, inventories=lambda: self.inventories)
        return replace(request, facts=self.facts(request), offer=offer, seed=seed)

    def facts(self, request: ComputeRequest) -> ComputeFacts:
        named = request.hinted_servers | (request.group.members if request.group else set())
        server_hosts: dict[str, set[str]] = defaultdict(set)
        for host, flavor_ids in self.residents.items():
            for server_id in named & flavor_ids.keys():
                server_hosts[server_id].add(host)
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
        return ComputeFacts(dict(server_hosts), self.residents, shared, self.aggregates)

    def _zones(self) -> set[str]:
        zones = (aggregate.metadata.get("availability_zone") for aggregate in self.context.aggregates)
        return set(filter(None, zones))

    def require_zone(self, request: ComputeRequest) -> None:
        zone, known = request.availability_zone, self._zones()
        if not known or any(not aggregates.zone(host, "") for host in self.host_cache.fleet.hosts()):
            known.add(self.default_zone)
        if zone and zone not in known:
            raise cases.no_such("availability zone", zone, known)

    def caveats(self, request: ComputeRequest) -> list[str]:
        placement = self.inventories.caveats(request, self.host_cache.fleet.hosts())
        return [*self.api_caveats(request), *placement, *unreachable_cell_warnings(self.excluded())]

    def api_caveats(self, request: ComputeRequest) -> list[str]:
        notes = list(request_spec.gaps(request))
        if (zone := request.availability_zone) and (zones := self._zones()) and zone not in zones:
            notes.append(f"No aggregate has the zone {quoted(zone)}, so Nova's scheduler takes any host.")
        return notes

    def request_from_entry(self, entry: Entry) -> tuple[ComputeRequest, list[str]]:
        document, missing = summaries.to_request(self.kind, entry.request)
        return self.read(document), missing

    def select(
        self,
        request: ComputeRequest,
        servers: Sequence[str],
        alternates: int = 0,
        trace: DecisionTrace | None = None,
    ) -> HostChoices:
        selector = HostSelector(self.policy, self.host_cache, trace)
        return selector.select(request, servers, alternates, partial(self.inventories.admit, request=request))

    def decide(self, request: ComputeRequest, trace: DecisionTrace | None = None) -> DryRunResult:
        choices = self.select(request, [request.server or NEW_SERVER], trace=trace)
        if choices.refusal:
            placement_rules = self.inventories.requirements(self.host_cache.fleet.hosts(), request)
            record = diagnosed(choices, self.policy, self.host_cache, placement_rules)
        else:
            record = choices.picks[0].record
        return self._result(request.summary(), record, (host.name for host in choices.passing))

    def place(self, request: ComputeRequest) -> tuple[Record, ComputeRequest]:
        self._placed += 1
        return self._place(request, f"(server {self._placed})")

    def place_residents(
        self, names: Sequence[str], templates: Mapping[str, Mapping[str, object]]
    ) -> list[bool]:
        groups = {member: group for group in self.groups for member in group.members}
        requests = []
        for name in names:
            for server_id, server in self.servers.pop(name, {}).items():
                self.residents[name.partition("/")[0]].pop(server_id, None)
                if server.flavor:
                    document = case_requests.of_server(server, templates, self.api.pci_in_placement)
                    if group := groups.get(server_id):
                        document["instance_group"] = residents.as_json(group)
                    requests.append(replace(self.as_stored().read(document), server=server_id))
        requests.sort(key=lambda request: (-request.flavor.memory_mb, -request.flavor.vcpus))
        records = (self._place(replace(each, facts=self.facts(each)), each.server)[0] for each in requests)
        return [record.chosen is not None for record in records]

    def as_stored(self) -> "HostSandbox":
        """Return a view for reading stored requests, to which nova-api's default zone must not be added."""
        return replace(self, api=replace(self.api, default_zone=None))

    def _place(self, request: ComputeRequest, server: str) -> tuple[Record, ComputeRequest]:
        choices = self.select(request, [server])
        self.policy.observe(request)
        following = replace(request, seed=request.seed + 1)
        if choices.refusal:
            return choices.refusal, following
        pick = choices.picks[0]
        host = pick.chosen.host
        self.inventories.allocate(host.name, request)
        self.add_servers(host, {server: Server(request.flavor.id, request.image.properties)})
        self.host_cache.assume(host.name, server, AssumedUsage.of(pick.request, pick.chosen.candidate))
        finish_build(self.host_cache, host.name)
        if group := request.group:
            server_hosts = {**request.facts.whereabouts, server: {host.host}}
            group = replace(group, hosts=group.hosts | {host.host}, members=group.members | {server})
            facts = replace(request.facts, whereabouts=server_hosts)
            following = replace(following, group=group, facts=facts)
        return pick.record, following

    def assume_inventories(self) -> None:
        estimates = {host.name: inventory.estimate(host) for host in self.host_cache.fleet.hosts()}
        self.inventories = Inventories({**estimates, **self.inventories.by_host})

    def hosts(self) -> list[Host]:
        return list(self.host_cache.fleet.hosts())

    def all_hosts(self) -> list[Host]:
        return self.host_cache.all_hosts()

    def host_view(self, name: str) -> HostView:
        host = self.host_cache.fleet.get(name)
        assert host is not None
        return self._view(host, self.host_cache.reported[name])

    def excluded_views(self) -> list[HostView]:
        hosts, excluded = self.host_cache.last_seen.hosts(), self.excluded()
        return [replace(self._view(host, host), problem=excluded[host.name]) for host in hosts]

    def _view(self, host: Host, as_reported: Host) -> HostView:
        name, estimate, reported = host.name, inventory.estimate(host), inventory.estimate(as_reported)
        assumed = {key: now.used - reported.resources[key].used for key, now in estimate.resources.items()}
        usages = []
        for resource, usage in self.inventories.by_host.get(name, estimate).resources.items():
            if resource in MAIN_RESOURCES and usage.capacity:
                in_flight = min(assumed.get(resource, 0), usage.used)
                usages.append(Usage(resource, usage.capacity, usage.used - in_flight, in_flight))
        zone, note = aggregates.zone(host, self.default_zone), str(host.num_instances)
        return HostView(name, zone, tuple(usages), host.updated_at, note, host.service.trouble)

    def excluded(self) -> Mapping[str, Rejection]:
        return self.host_cache.excluded

    def capabilities(self) -> Mapping[str, Mapping[str, object]]:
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

    def export(self) -> ExportedFleet:
        hosts = []
        for host in self.all_hosts():
            hosts.append(host_entries.write(host, self.servers.get(host.name, {})))
            if known := self.inventories.by_host.get(host.name):
                hosts[-1]["placement"] = known.as_json()
        return {"hosts": hosts, "groups": list(map(residents.as_json, self.groups))}


@contextmanager
def _as_case_errors() -> Iterator[None]:
    try:
        yield
    except fields.BadField as error:
        raise CaseError(f"request.{error}") from None
    except InvalidRequest as error:
        raise CaseError(f"Nova would refuse this flavor and image: {error}") from None


def unreachable_cell_warnings(excluded: Mapping[str, Rejection]) -> list[str]:
    cells = (name for name, why in excluded.items() if why.code == "cell_unreachable")
    return [f"The snapshot lacks the hosts of {plain(name)}, which did not answer." for name in cells]


def _same_properties(wanted: Mapping[str, object], server: Server) -> Iterator[str]:
    actual = server.image_properties or {}
    return (key for key, value in wanted.items() if key in actual and str(actual[key]) == str(value))


def finish_build(host_cache: HostCache, name: str) -> None:
    """Count one build on the host as finished, so that a long series does not reach `max_io_ops_per_host`."""
    if (host := host_cache.fleet.get(name)) is not None:
        host_cache.fleet.put(replace(host, io_ops=host.io_ops - 1))


def from_case(case: Case, sandbox: HostSandbox, ratios: Mapping[str, float], as_nova: bool = True) -> None:
    """Fill an empty sandbox with the hosts of a case."""
    host_cache, inventories = sandbox.host_cache, {}
    sandbox.groups = residents.read_groups(case.groups)
    for path, entry in case.hosts.items():
        sandbox.warnings += case_keys.ignored(entry, case_keys.HOST, path)
        try:
            host = host_entries.read(entry, ratios, path)
            servers = host_entries.read_servers(entry, path, as_nova)
        except fields.BadField as error:
            raise CaseError(f"{path}.{error}") from None
        if host.name in host_cache.reported:
            raise CaseError(f"{path}.host: {quoted(host.name)} is listed twice")
        host_cache.put(host)
        sandbox.add_servers(host, servers)
        if entry.get("placement") is not None:
            inventories[host.name] = inventory.read(entry["placement"], f"{path}.placement")
    sandbox.inventories = Inventories(inventories)
    sandbox.record_context()
    for name, why in case.excluded.items():
        host_cache.remove(name, why)

"""Convert hosts to Nova's `HostState`. Expensive attributes are built when a plugin first reads them."""

import copy
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from nova import context as nova_context
from nova import objects
from nova.objects.pci_device_pool import from_pci_stats
from nova.pci.stats import PciDeviceStats
from nova.scheduler.host_manager import HostState, ReadOnlyDict

from schedsvc.bridge import nova_records, nova_spec
from schedsvc.compute.attributes import ATTRIBUTES
from schedsvc.compute.hardware import hardware_of
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import Accept

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _aware(moment: datetime | None) -> datetime | None:
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC)


class _State(HostState):
    def __init__(self, host: Host, view: "NovaView") -> None:
        super().__init__(host.host, host.node, host.cell)
        self._host, self._view = host, view
        for name in _BUILT_ON_DEMAND:
            self.__dict__.pop(name, None)
        self.__dict__.update({name: read(host) for name, read in ATTRIBUTES.items()})
        self.stats, self.updated = dict(host.stats), _aware(host.updated_at)
        # We cache only that a live service's heartbeat was recent, not its time.
        seen = view.now if host.service.up else _aware(host.service.last_seen) or _EPOCH
        times = {"last_seen_up": seen, "updated_at": seen, "created_at": _EPOCH}
        self.service = ReadOnlyDict({**ATTRIBUTES["service"](host), **times})

    @cached_property
    def _hardware(self) -> HostState:
        """Apply the pending claims with Nova's own code, because our accounting does not assign CPU ids."""
        host = self._host
        scratch = HostState(host.host, host.node, host.cell)
        if text := host.numa_topology:
            text = text if "nova_object.name" in text else objects.NUMATopology.from_legacy_object(text)
            scratch.numa_topology = objects.NUMATopology.obj_from_db_obj(text)
        scratch.pci_stats = PciDeviceStats(scratch.numa_topology, from_pci_stats(host.pci_stats))
        scratch.limits["numa_topology"] = objects.NUMATopologyLimits(
            cpu_allocation_ratio=host.cpu_allocation_ratio, ram_allocation_ratio=host.ram_allocation_ratio
        )
        for fields, candidate in hardware_of(host).in_flight:
            scratch.consume_from_request(nova_spec.hardware_spec_of(fields, candidate.get("mappings") or {}))
        return scratch

    @cached_property
    def numa_topology(self) -> object:
        return self._hardware.numa_topology

    @cached_property
    def pci_stats(self) -> object:
        return self._hardware.pci_stats

    @cached_property
    def aggregates(self) -> list[object]:
        return [self._view.aggregate(aggregate) for aggregate in self._host.aggregates]

    @cached_property
    def instances(self) -> dict[str, object]:
        host, view = self._host, self._view
        servers = view.request.servers_on(host).items()
        return {uuid: nova_records.server(host, uuid, flavor, view.context) for uuid, flavor in servers}

    @cached_property
    def metrics(self) -> object:
        when = self.updated or self._view.now
        return objects.MonitorMetricList(
            objects=[
                objects.MonitorMetric(name=name, value=value, timestamp=when, source="")
                for name, value in self._host.metrics.items()
            ]
        )

    @cached_property
    def allocation_candidates(self) -> list[object]:
        request, host = self._view.request, self._host
        return [copy.deepcopy(request.candidates(host)[index]) for index in request.allowed_candidates(host)]


_BUILT_ON_DEMAND = [name for name, value in vars(_State).items() if isinstance(value, cached_property)]


class NovaView:
    def __init__(self, request: ComputeRequest) -> None:
        self.request = request
        self.now = datetime.now(UTC)
        self.context = nova_context.get_admin_context()
        self.spec: object = nova_spec.spec_of(request, self.context)
        self.aggregate = cache(partial(nova_records.aggregate, context=self.context))
        self._states: dict[str, _State] = {}

    def state(self, host: Host) -> _State:
        known = self._states.get(host.name)
        if known is None or known._host is not host:
            known = self._states[host.name] = _State(host, self)
        return known

    def terms(self, host: Host) -> Accept | None:
        state, kept = self.state(host), None
        if (left := state.__dict__.get("allocation_candidates")) is not None:
            kept = frozenset(
                i for i, candidate in enumerate(self.request.candidates(host)) if candidate in left
            )
        limits = {
            name: value.obj_to_primitive() if hasattr(value, "obj_to_primitive") else value
            for name, value in state.limits.items()
        }
        return Accept(kept, limits) if limits or kept is not None else None

    def forget_candidates(self) -> None:
        """Drop the cached allocation candidates, which our filters may have narrowed since they were read."""
        for state in self._states.values():
            state.__dict__.pop("allocation_candidates", None)


_latest: list[NovaView] = []


def view_of(request: ComputeRequest) -> NovaView:
    """Return the request's view, which all site plugins share so that a weigher sees a filter's changes."""
    if not _latest or _latest[0].request is not request:
        _latest[:] = [NovaView(request)]
    _latest[0].forget_candidates()
    return _latest[0]

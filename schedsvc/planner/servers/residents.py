"""Turn a snapshot's servers and server groups into the planner's residents."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from schedsvc.compute.numa.fit import HardwareRequest
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.fleet import Floats
from schedsvc.engine.text import plain, quoted
from schedsvc.planner.cloud import Group, Reason, Resident, Shape, invalid_request
from schedsvc.planner.servers.locations import DEVICES
from schedsvc.planner.servers.requests import RELATIVE_HINTS, SharedRequest, SharedRequests
from schedsvc.snapshot.case_requests import hints_of
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.residents import Server, ServerGroup

_NOT_DESCRIBED = Reason(
    "request_unknown",
    "The snapshot does not have its flavor. It may have been on its way to the host.",
    "Take a new snapshot, and plan again.",
)


class Residents:
    def __init__(self, requests: SharedRequests, resources: Sequence[str]) -> None:
        self.requests, self._resources = requests, resources
        self.servers: dict[Resident, Server] = {}
        self.request_of: dict[Shape, SharedRequest] = {}
        self.unusable: dict[Shape, Reason] = {}
        """Why a shape has no request."""
        self._shapes: dict[SharedRequest, Shape] = {}
        self._by_id: dict[str, tuple[Resident, ...]] = {}
        self._described_on: dict[str, str] = {}

    def add(self, server_id: str, server: Server, host: str) -> Resident:
        """Add a server of the snapshot. One that is moving is also on its destination, without a flavor."""
        if server.flavor and (other := self._described_on.setdefault(server_id, host)) != host:
            raise CaseError(
                f"the server {quoted(server_id)} is listed on both {plain(other)} and {plain(host)}"
            )
        hints = hints_of(server) if server.scheduler_hints else {}
        hinted = tuple(peer for key in RELATIVE_HINTS for peer in hints.get(key, ()))
        self.servers[resident := Resident(server_id, self._shape_of(server), hinted=hinted)] = server
        self._by_id[server_id] = (*self._by_id.get(server_id, ()), resident)
        return resident

    def add_groups(self, entries: Iterable[ServerGroup]) -> None:
        for entry in entries:
            limit = (entry.rules or {}).get("max_server_per_host", 1)
            group = Group(entry.uuid, entry.policy, self.with_ids(entry.members), limit)
            for member in group.members:
                member.group = group

    def new(self, name: str, server: Server) -> Resident:
        self.servers[resident := Resident(name, self._shape(self.requests.of(server, is_new=True)))] = server
        return resident

    def with_ids(self, ids: Sequence[str]) -> list[Resident]:
        return [resident for server_id in dict.fromkeys(ids) for resident in self._by_id.get(server_id, ())]

    def vector(self, amounts: Mapping[str, int]) -> Floats:
        return np.array([amounts.get(name, 0) for name in self._resources], dtype=np.float64)

    def hardware(self, resident: Resident) -> HardwareRequest | None:
        return self.request_of[resident.shape].hardware if resident.shape.hardware else None

    def flavor_id(self, resident: Resident) -> object:
        shared = self.request_of.get(resident.shape)
        return shared.request.flavor.id if shared else self.servers[resident].flavor_id

    def _shape_of(self, server: Server) -> Shape:
        reason = _NOT_DESCRIBED
        try:
            if server.flavor:
                return self._shape(self.requests.of(server))
        except (CaseError, InvalidRequest) as error:
            reason = invalid_request(error)
        self.unusable[shape := Shape("unknown", self.vector({}))] = reason
        return shape

    def _shape(self, shared: SharedRequest) -> Shape:
        if shared not in self._shapes:
            demand = self.vector({**shared.amounts, DEVICES: shared.devices})
            shape = self._shapes[shared] = Shape(shared.request.flavor.name, demand, shared.hardware)
            self.request_of[shape] = shared
        return self._shapes[shared]

"""Decide whether each server moves live, cold or not at all, from Nova's rules and the operator's choices."""

from collections.abc import Mapping, Sequence

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.planner.cloud import Method, Mismatch, Permissions, Reason, Resident, invalid_request
from schedsvc.planner.servers import migration_rules
from schedsvc.planner.servers.residents import Residents
from schedsvc.snapshot.hosts import HostSandbox

_LOCKED = Reason("locked", "It is locked.", "Unlock it, or add --locked.")


class Methods:
    """Its public methods are those of `Cloud` with the same names."""

    def __init__(
        self,
        sandbox: HostSandbox,
        residents: Residents,
        home: Mapping[Resident, int],
        permissions: Permissions,
    ) -> None:
        self._hosts, self._residents, self._home = sandbox.all_hosts(), residents, home
        self._permissions = permissions
        self._compatibility = migration_rules.Compatibility(self._hosts, sandbox.checks_hypervisor_version)
        self._version = sandbox.context.oldest_compute or sandbox.context.version
        self._may_move_cold: set[Resident] = set()

    def _refusal(self, resident: Resident, method: Method) -> Reason | None:
        server, shared = self._residents.servers[resident], self._residents.request_of[resident.shape]
        source = self._hosts[self._home[resident]]
        try:
            return next(migration_rules.refusals(server, shared, source, method, self._version), None)
        except InvalidRequest as error:
            return invalid_request(error)

    def pinned(self, resident: Resident) -> Reason | None:
        if unusable := self._residents.unusable.get(resident.shape):
            return unusable
        group = resident.group
        if group and group.policy == "affinity" and len({self._home[each] for each in group.members}) == 1:
            return migration_rules.in_affinity_group(group.uuid)
        if self._permissions.evacuating:
            return self._refusal(resident, Method.EVACUATE)
        if self._residents.servers[resident].locked and not self._permissions.locked:
            return _LOCKED
        if (live := self._refusal(resident, Method.LIVE)) is None:
            return None
        # If a cold migration would fail too, its reason comes first, so that --cold is not advised in vain.
        return self._refusal(resident, Method.COLD) or (None if self._permissions.cold else live)

    def _mismatches(self, resident: Resident, live: bool) -> Sequence[Mismatch]:
        has_named_cpu = bool(self._residents.servers[resident].cpu_model)
        return self._compatibility.mismatches(self._home[resident], live, has_named_cpu)

    def _must_move_cold(self, resident: Resident) -> bool:
        return self._permissions.cold and self._refusal(resident, Method.LIVE) is not None

    def mismatches(self, resident: Resident) -> Sequence[Mismatch]:
        may_stop = self._permissions.evacuating or resident in self._may_move_cold
        return self._mismatches(resident, live=not (may_stop or self._must_move_cold(resident)))

    def method(self, resident: Resident, host: int) -> Method:
        compatible = all(mismatch.allowed[host] for mismatch in self._mismatches(resident, live=True))
        return Method.LIVE if compatible and not self._must_move_cold(resident) else Method.COLD

    def allow_cold(self, resident: Resident) -> bool:
        if not self._permissions.cold or resident not in self._home or self._refusal(resident, Method.COLD):
            return False
        before = self.mismatches(resident)
        self._may_move_cold.add(resident)
        return len(self.mismatches(resident)) < len(before)

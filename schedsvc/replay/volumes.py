"""Create and delete the volumes of a history on a snapshot's pools."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from schedsvc.replay.fleet import Placed, Prepared, Refused, ReplayFleet, Templates, as_object, template_for
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.history import Ask, Membership
from schedsvc.snapshot.pools import PoolSandbox, TargetedRequest
from schedsvc.volume import capacity, names
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import Home


class VolumeFleet(ReplayFleet[TargetedRequest]):
    unit = "GB"
    sandbox: PoolSandbox

    def __init__(self, sandbox: PoolSandbox, types: Templates) -> None:
        self.sandbox, self._types, self._cache = sandbox, types, sandbox.pool_cache
        self._locations = sandbox.volume_locations = dict(sandbox.volume_locations)

    def _pool(self, name: str) -> Pool:
        pool = self._cache.fleet.get(name)
        assert pool is not None
        return pool

    def _put(self, pool: Pool) -> None:
        self._cache.reported.put(pool)
        self._cache.set_claimed(pool.name, 0)

    def prepare(self, ask: Ask) -> Prepared[TargetedRequest]:
        if ask.size is None:
            raise CaseError("`size` is empty")
        is_complete = bool(ask.extra_specs) or not self._types
        request = self.sandbox.read(
            {
                "size": ask.size,
                "volume_type": template_for(self._types, ask.volume_type, "volume type", ask, is_complete),
                "availability_zone": ask.availability_zone or None,
                "project_id": ask.project_id or None,
                "scheduler_hints": as_object(ask.hints),
            }
        )
        label = request.request.volume_type.get("name") or "(no type)"
        return Prepared(request, label, ask.size, {"GB": ask.size})

    def place(
        self, prepared: Prepared[TargetedRequest], membership: Membership | None, resource_id: str, seed: int
    ) -> Placed | Refused:
        request = TargetedRequest(replace(prepared.request.request, seed=seed))
        record, _ = self.sandbox.place(request)
        if record.chosen is None:
            return Refused(record, lambda: self.sandbox.decide(request).entry)
        pool = self._pool(record.chosen)
        self._locations[resource_id] = Home(pool.host, pool.cluster_name)
        delete = partial(self._delete, pool.name, prepared.amount, resource_id)
        return Placed(pool.name, delete, record, request.request.summary)

    def _delete(self, name: str, size: int, resource_id: str) -> None:
        self.sandbox.add_volume(name, size, -1)
        del self._locations[resource_id]

    def empty(self) -> None:
        for pool in list(self._cache.reported.hosts()):
            emptied = pool if capacity.is_unmeasured(pool) else capacity.emptied(pool)
            self._put(replace(emptied, allocated_capacity_gb=0))
        self.sandbox.volume_counts.clear()
        self._locations.clear()

    def kind_of(self, host: str) -> Hashable:
        pool = self._pool(host)
        backend_name = str(pool.capabilities.get("volume_backend_name"))
        return pool.availability_zone, pool.total_capacity_gb, pool.thin, backend_name

    def copy_hosts(self, originals: Sequence[str]) -> None:
        for number, original in enumerate(originals, 1):
            pool = self._pool(original)
            pool_name = f"{pool.pool_name} (copy {number})"
            self._put(replace(pool, name=names.with_pool(pool.backend, pool_name), pool_name=pool_name))

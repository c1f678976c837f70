"""The scheduler's current picture of its pools or hosts, and of the claims on them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.record import Miss
from schedsvc.insight import claims
from schedsvc.insight.inspector import Inspector, KeptAllocation, Unavailable
from schedsvc.insight.views import seconds_since
from schedsvc.snapshot.sandbox import HostView


@dataclass(frozen=True)
class CapacityView:
    name: str
    zone: str | None
    resources: Sequence[Mapping[str, object]]
    reported_at: datetime | None
    report_age: float | None


@dataclass(frozen=True)
class FleetView:
    hosts: Sequence[CapacityView]
    unusable: Sequence[Mapping[str, object]]
    unusable_hosts: Sequence[CapacityView]
    claims: Sequence[claims.ClaimView]
    kept_allocations: Sequence[KeptAllocation]


def _capacity(host: HostView) -> CapacityView:
    resources = [{**asdict(usage), "free": usage.free} for usage in host.usages]
    age = round(seconds_since(host.reported_at), 1) if host.reported_at else None
    return CapacityView(host.name, host.zone, resources, host.reported_at, age)


class Fleet:
    """Reads the pools or hosts of one kind when it is created."""

    def __init__(self, inspector: Inspector, kind: str) -> None:
        sandbox = inspector.sandbox(kind)
        self.noun = sandbox.noun
        self.claims = inspector.claims(kind)
        self.inventory_error: Unavailable | None = None
        try:
            sandbox.load_inventories()
        except Unavailable as error:
            self.inventory_error = error
        self.hosts, self.unusable_hosts = sandbox.host_views(), sandbox.excluded_pool_views()
        self.unusable: dict[str, Rejection] = dict(sandbox.excluded())
        self.unusable.update((host.name, host.problem) for host in self.hosts if host.problem)
        self.kept = inspector.kept_allocations()

    def view(self) -> FleetView:
        return FleetView(
            [_capacity(host) for host in self.hosts],
            [{**Miss(name, why).as_json(), "cause": str(why)} for name, why in self.unusable.items()],
            [_capacity(host) for host in self.unusable_hosts],
            [claims.view(claim) for claim in self.claims],
            self.kept,
        )

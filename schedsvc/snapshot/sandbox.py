"""A private copy of a fleet, live or from a file, on which decisions have no effect."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Generic

from schedsvc.engine.contracts import R, Rejection
from schedsvc.engine.entry import Entry
from schedsvc.engine.policy import Policy
from schedsvc.engine.record import Record
from schedsvc.engine.trace import DecisionTrace
from schedsvc.service.plugin_lookups import PluginLookups, awaited
from schedsvc.store.database import utcnow
from schedsvc.volume.names import backend_of, node_of

MAX_COUNT = 100_000
"""The most requests in one dry run or simulation."""

_MOST_SUMMARISED = 16


@dataclass(frozen=True, slots=True)
class Usage:
    """One resource of one host, after over-subscription and reserves."""

    resource: str
    capacity: float
    used: float
    in_flight: float = 0
    """Claimed, and not part of `used`."""

    @property
    def free(self) -> float:
        return max(self.capacity - self.used - self.in_flight, 0)

    @property
    def share(self) -> float:
        return 1 - self.free / self.capacity if self.capacity > 0 else 1


@dataclass(frozen=True, slots=True)
class HostView:
    """A pool or a host, as an operator wants to see it."""

    name: str
    zone: str | None
    gauges: tuple[Usage, ...]
    reported_at: datetime | None
    note: str = ""
    trouble: Rejection | None = None

    @property
    def fullness(self) -> float | None:
        """The share in use of its scarcest resource."""
        return max((gauge.share for gauge in self.gauges), default=None)


@dataclass(frozen=True, slots=True)
class Trial:
    entry: Entry
    passing: list[str] = field(default_factory=list)

    @property
    def record(self) -> Record:
        return self.entry.record or Record(0, 0)


def spellings(name: str) -> tuple[str, ...]:
    """A pool answers to its backend's name and its node's; a compute node to either half of its own."""
    return name, backend_of(name), node_of(name), *name.split("/")


def not_summarised(summary: Mapping[str, Any]) -> list[str]:
    specs = summary["extra_specs"]
    cut = len(specs) >= _MOST_SUMMARISED or any(
        text.endswith("...") for pair in specs.items() for text in pair
    )
    return [f"the hint {hint}" for hint in summary.get("hints", ())] + ["some of its extra specs"] * cut


def as_entry(summary: Mapping[str, Any], record: Record) -> Entry:
    cause = None if record.chosen else record.cause()
    return Entry(utcnow(), "try", None, None, summary, record.chosen, cause, record)


class Sandbox(ABC, Generic[R]):
    kind: str
    noun: str
    policy: Policy[Any, R]
    warnings: list[str]
    """What in the files was left unread."""

    @abstractmethod
    def read(self, given: dict[str, Any], seed: int = 0) -> R:
        """A request in the case format."""

    @abstractmethod
    def recall(self, entry: Entry) -> tuple[R, list[str]]:
        """The request behind a stored decision, and what of it could not be recovered."""

    @abstractmethod
    def decide(self, request: R, trace: DecisionTrace | None = None) -> Trial: ...

    @abstractmethod
    def take(self, request: R) -> tuple[Record, R]:
        """Decide and use the room up. Also gives the next request of the same series."""

    @abstractmethod
    def hosts(self) -> list[Any]:
        """As plugins see them."""

    @abstractmethod
    def members(self) -> list[HostView]: ...

    @abstractmethod
    def member(self, name: str) -> HostView: ...

    @abstractmethod
    def absences(self) -> Mapping[str, Rejection]:
        """Why each host that is not a member is not."""

    @abstractmethod
    def traits(self) -> Mapping[str, Mapping[str, Any]]:
        """By host, the keys and values that extra specs are matched with. Absent hosts too, where known."""

    @abstractmethod
    def remove(self, names: Sequence[str]) -> None: ...

    @abstractmethod
    def export(self) -> dict[str, Any]:
        """The fleet's part of a case."""

    def informed(self, request: R) -> R:
        """With what plugins look up outside. Only for a live fleet: a file is decided offline."""
        return request

    def _with_lookups(self, request: Any) -> Any:
        def names() -> list[str]:
            whole = [member.name for member in self.members()]
            return sorted({name.partition("/")[0] for name in whole}) if self.kind == "compute" else whole

        gathering = PluginLookups()
        return replace(request, gathered=awaited(lambda: gathering.gathered(self.policy, request, names)))

    def unusable_members(self) -> list[HostView]:
        """The pools of the backends in `absences`, as they were last reported."""
        return []

    def take_stock(self) -> None:
        """Fetch the figures that only `members` and `export` need, where that is slow."""
        return

    def require_zone(self, request: R) -> None:
        """Raise CaseError for a zone that the API would refuse, and that no filter would."""
        return

    def caveats(self, request: R) -> list[str]:
        """Where a dry run of this request may differ from the real thing."""
        return []

    def series(
        self, request: R, count: int, tick: Callable[[], object] = int
    ) -> tuple[list[str], Entry | None]:
        """Where up to `count` such requests go, one after another, and why the next is refused."""
        placed: list[str] = []
        while len(placed) < count:
            record, following = self.take(request)
            if record.chosen is None:
                return placed, self.decide(request).entry
            placed.append(record.chosen)
            request = following
            tick()
        return placed, None

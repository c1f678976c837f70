"""What a replay needs of a fleet of compute hosts or of pools."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple

from schedsvc.engine import fields
from schedsvc.engine.contracts import R
from schedsvc.engine.entry import Entry
from schedsvc.engine.record import Record
from schedsvc.snapshot import case_requests
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.history import Ask, Membership
from schedsvc.snapshot.sandbox import Sandbox

Templates = Mapping[str, Mapping[str, object]]
"""The snapshot's flavors or volume types, by name."""


@dataclass(frozen=True, eq=False)
class Prepared(Generic[R]):
    """The request that equal rows share."""

    request: R
    label: str
    """The flavor or the volume type."""
    amount: int
    """The vCPUs or the gigabytes."""
    demand: Mapping[str, int]
    """The amounts of the resources that `HostView.usages` lists."""


class Placed(NamedTuple):
    host: str
    delete: Callable[[], None]
    record: Record
    summarize: Callable[[], Mapping[str, object]]
    """Returns the request as a decision record holds it."""


class Refused(NamedTuple):
    record: Record
    diagnose: Callable[[], Entry]
    """Returns the decision with its cause. It must be called before the fleet changes."""


class ReplayFleet(ABC, Generic[R]):
    unit: ClassVar[str]
    """What `Prepared.amount` counts."""
    sandbox: Sandbox[R]

    @abstractmethod
    def prepare(self, ask: Ask) -> Prepared[R]: ...

    @abstractmethod
    def place(
        self, prepared: Prepared[R], membership: Membership | None, resource_id: str, seed: int
    ) -> Placed | Refused:
        """Decide one request. This is all that a decision gets to see of a history."""

    def add_builds(self, host: str, count: int) -> None:
        """Change the number of builds that are running on the host."""
        return

    @abstractmethod
    def empty(self) -> None:
        """Remove every server or volume."""

    @abstractmethod
    def kind_of(self, host: str) -> Hashable:
        """Return a value that is equal for hosts that could stand in for each other."""

    @abstractmethod
    def copy_hosts(self, originals: Sequence[str]) -> None:
        """Add one more host like each of these, which may repeat."""

    def usable(self) -> list[str]:
        return [view.name for view in self.sandbox.host_views() if not view.problem]

    def resize(self, count: int) -> None:
        """Remove or copy usable hosts until there are `count`, keeping the share of each kind."""
        kinds = {name: self.kind_of(name) for name in self.usable()}
        sizes, seen, ranks = Counter(kinds.values()), Counter[Hashable](), {}
        for name, kind in kinds.items():
            # The first host of each kind comes before all others, so that no kind is lost.
            ranks[name] = seen[kind] and (seen[kind] + 0.5) / sizes[kind]
            seen[kind] += 1
        order = sorted(ranks, key=ranks.__getitem__)
        self.sandbox.remove(order[count:])
        self.copy_hosts([order[-1 - extra % len(order)] for extra in range(count - len(order))])


def as_object(cell: str) -> dict[str, object]:
    return dict(json.loads(cell or "{}"))


def template_for(
    templates: Templates, name: str, what: str, ask: Ask, is_complete: bool
) -> dict[str, object]:
    """Return the named flavor or type, with the row's own extra specs. A complete row needs no template."""
    same_but_for_case = [known for known in templates if known.lower() == name.lower()]
    if name not in templates and len(same_but_for_case) == 1:
        name = same_but_for_case[0]
    try:
        template = case_requests.find(templates, name, what) if name else {}
    except CaseError:
        if not is_complete:
            raise
        template = {"name": name}
    own_specs = {"extra_specs": fields.text_values(as_object(ask.extra_specs), "extra_specs")}
    return {**template, **(own_specs if ask.extra_specs else {})}

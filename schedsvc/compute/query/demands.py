"""Which demands of a Placement query each host fails. Placement itself only lists the hosts that pass."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from schedsvc.compute import aggregates
from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.query.model import UNSUFFIXED, Query, RequestGroup
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.diagnosis import Filters
from schedsvc.engine.reasons import TOO_LARGE
from schedsvc.engine.requirements import Rejected

STAGE = "Placement"
DISABLED = "COMPUTE_STATUS_DISABLED"


@dataclass(frozen=True, slots=True)
class Supply:
    """One provider's inventory of one resource class."""

    capacity: float
    used: float = 0
    max_unit: float = math.inf


@dataclass(frozen=True, slots=True)
class Provider:
    uuid: str
    traits: frozenset[str] = frozenset()
    resources: Mapping[str, Supply] = field(default_factory=dict)


Tree = Sequence[Provider]
"""A host's own provider, then its children and the providers that share with it."""
Unmet = dict[str, Rejection]
"""By demand."""
Members = Callable[[Collection[str]], Collection[str]]
"""The root providers that Placement has in any of these aggregates."""


def lack_of_room(resource: str, amounts: Sequence[int], supplies: Sequence[Supply]) -> Rejection | None:
    """Each of `amounts` must come from one provider."""
    if not (supplies := [each for each in supplies if each.capacity > 0]):
        return Rejection("resource_missing", resource)
    largest, total = max(amounts), sum(amounts)
    if (most := max(min(each.capacity, each.max_unit) for each in supplies)) < largest:
        return Rejection(TOO_LARGE, resource, largest, most)
    if (capacity := sum(each.capacity for each in supplies)) < total:
        return Rejection(TOO_LARGE, resource, total, capacity)
    able = (each for each in supplies if min(each.capacity, each.max_unit) >= largest)
    best = max(able, key=lambda each: each.capacity - each.used)
    if best.capacity - best.used < largest:
        return Rejection(
            "not_enough_room", resource, largest, max(best.capacity - best.used, 0), best.capacity
        )
    if (free := sum(max(each.capacity - each.used, 0) for each in supplies)) < total:
        return Rejection("not_enough_room", resource, total, free, capacity)
    return None


def _traits(required: set[str], forbidden: set[str], present: Collection[str]) -> Iterator[Rejection]:
    yield from (Rejection("trait_missing", trait) for trait in sorted(required) if trait not in present)
    yield from (Rejection("trait_forbidden", trait) for trait in sorted(forbidden) if trait in present)


def _serving(suffix: str, group: RequestGroup, tree: Tree) -> tuple[list[Provider], list[Rejection]]:
    """The providers that may serve a request group, and the traits that are wrong with them."""
    having = [each for each in tree if not group.resources.keys().isdisjoint(each.resources)]
    if suffix == UNSUFFIXED:
        allowed = [each for each in having if group.forbidden.isdisjoint(each.traits)]
        whole = group.resources.keys() <= {name for each in allowed for name in each.resources}
        having = allowed if whole else having
        present = frozenset[str]().union(*(each.traits for each in having or tree[:1]))
        return having, list(_traits(group.required, group.forbidden, present))
    # A numbered group is served by a single provider.
    faults = [(each, list(_traits(group.required, group.forbidden, each.traits))) for each in having or tree]
    if suited := [each for each, wrong in faults if not wrong]:
        return suited, []
    return having, min((wrong for _, wrong in faults), key=len)


def _of_providers(query: Query, host: Host, tree: Tree) -> Iterator[Rejection]:
    if DISABLED in query.root_forbidden and DISABLED in tree[0].traits:
        reason = host.service.disabled_reason if host.service.disabled else f"it has the trait {DISABLED}"
        yield Rejection("service_disabled", reason or "")
    yield from _traits(query.root_required, query.root_forbidden - {DISABLED}, tree[0].traits)
    # Groups that can use the same providers compete for them.
    amounts: defaultdict[tuple[str, tuple[str, ...]], list[int]] = defaultdict(list)
    for suffix, group in query.groups.items():
        providers, wrong = _serving(suffix, group, tree)
        yield from wrong
        for resource, amount in group.resources.items():
            amounts[resource, tuple(p.uuid for p in providers if resource in p.resources)].append(amount)
    for (resource, uuids), wanted in amounts.items():
        if why := lack_of_room(resource, wanted, [p.resources[resource] for p in tree if p.uuid in uuids]):
            yield why


class Demands:
    def __init__(
        self, query: Query, known: Sequence[Aggregate], default_zone: str, members: Members | None = None
    ) -> None:
        """Without `members`, Placement is taken to have the same aggregates as Nova."""
        self._query, self._default_zone = query, default_zone
        self._aggregates = {each.uuid: each for each in known}
        main = query.groups.get(UNSUFFIXED, RequestGroup())
        self._required = [(any_of, members and members(any_of)) for any_of in main.member_of]
        isolated = main.not_member_of
        self._isolated = [(isolated, members and members(isolated))] if isolated else []

    def _named(self, uuids: Collection[str]) -> str:
        known = self._aggregates
        return " or ".join(sorted(known[uuid].name if uuid in known else uuid for uuid in uuids))

    def _outside(self, host: Host, any_of: Collection[str]) -> Rejection:
        known = (self._aggregates.get(uuid) for uuid in any_of)
        zone, *others = {each and each.metadata.get("availability_zone") for each in known}
        if zone and not others and zone != (own := aggregates.zone(host, self._default_zone)):
            return Rejection("wrong_zone", wanted=zone, found=own)
        return Rejection("not_in_aggregate", self._named(any_of))

    def _of_aggregates(self, host: Host) -> Iterator[tuple[str, Rejection]]:
        own = {each.uuid for each in host.aggregates}
        for number, (any_of, roots) in enumerate(self._required):
            in_nova = own.intersection(any_of)
            if not (in_nova if roots is None else host.uuid in roots):
                unsynced = Rejection("aggregate_not_in_placement", self._named(in_nova))
                yield f"member_of {number}", unsynced if in_nova else self._outside(host, any_of)
        for isolated, roots in self._isolated:
            if own & isolated if roots is None else host.uuid in roots:
                yield "isolated", Rejection("in_isolated_aggregate", self._named(own & isolated or isolated))

    def unmet(self, host: Host, tree: Tree | None) -> Unmet:
        """`tree` is None where the host's providers are not known."""
        found = dict(self._of_aggregates(host))
        if tree is not None and not tree:
            return {**found, "provider": Rejection("no_resource_provider")}
        for why in _of_providers(self._query, host, tree) if tree else ():
            found.setdefault("service" if why.code == "service_disabled" else why.subject, why)
        return found


def as_filters(unmet_by_host: Mapping[str, Unmet]) -> Filters:
    """One for each demand, as a diagnosis takes them. The demand that most hosts fail comes first."""
    by_demand: defaultdict[str, dict[str, Rejection]] = defaultdict(dict)
    for name, unmet in unmet_by_host.items():
        for demand, why in unmet.items():
            by_demand[demand][name] = why
    order = Counter({demand: len(rejections) for demand, rejections in by_demand.items()})
    return [(STAGE, Rejected(by_demand[demand])) for demand, _ in order.most_common()]

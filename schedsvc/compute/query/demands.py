"""Find the requirements of a Placement query that a host fails. Placement only lists hosts that pass."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from schedsvc.compute import aggregates
from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.query.model import UNSUFFIXED, Query, RequestGroup
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.diagnosis import Filters
from schedsvc.engine.reasons import TOO_LARGE
from schedsvc.engine.requirements import Rejected

STAGE = "Placement"
DISABLED = "COMPUTE_STATUS_DISABLED"
SHARING = "MISC_SHARES_VIA_AGGREGATE"


class Supply(NamedTuple):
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
"""A host's root provider, followed by its children and its sharing providers."""
Unmet = dict[str, Rejection]
"""The reason for each requirement that a host fails, by the name of the requirement."""
MembersOf = Callable[[Collection[str]], Collection[str]]
"""A function that returns the root providers that Placement has in any of the given aggregates."""


def lack_of_room(resource: str, amounts: Sequence[int], inventories: Sequence[Supply]) -> Rejection | None:
    """Return why the inventories cannot supply the amounts, each of which must come from one provider."""
    if not (inventories := [inv for inv in inventories if inv.capacity > 0]):
        return Rejection("resource_missing", resource)
    largest, total = max(amounts), sum(amounts)
    if (max_amount := max(min(inv.capacity, inv.max_unit) for inv in inventories)) < largest:
        return Rejection(TOO_LARGE, resource, largest, max_amount)
    if (capacity := sum(inv.capacity for inv in inventories)) < total:
        return Rejection(TOO_LARGE, resource, total, capacity)
    large_enough = (inv for inv in inventories if min(inv.capacity, inv.max_unit) >= largest)
    best = max(large_enough, key=lambda inv: inv.capacity - inv.used)
    if best.capacity - best.used < largest:
        return Rejection(
            "not_enough_room", resource, largest, max(best.capacity - best.used, 0), best.capacity
        )
    if (free := sum(max(inv.capacity - inv.used, 0) for inv in inventories)) < total:
        return Rejection("not_enough_room", resource, total, free, capacity)
    return None


def _trait_errors(required: set[str], forbidden: set[str], present: Collection[str]) -> Iterator[Rejection]:
    yield from (Rejection("trait_missing", trait) for trait in sorted(required) if trait not in present)
    yield from (Rejection("trait_forbidden", trait) for trait in sorted(forbidden) if trait in present)


def _providers_for(suffix: str, group: RequestGroup, tree: Tree) -> tuple[list[Provider], list[Rejection]]:
    """Return the providers that can serve a request group, and any missing or forbidden traits."""
    providers = [rp for rp in tree if not group.resources.keys().isdisjoint(rp.resources)]
    if suffix == UNSUFFIXED:
        allowed = [rp for rp in providers if group.forbidden.isdisjoint(rp.traits)]
        complete = group.resources.keys() <= {name for rp in allowed for name in rp.resources}
        providers = allowed if complete else providers
        present = frozenset[str]().union(*(rp.traits for rp in providers or tree[:1]))
        return providers, list(_trait_errors(group.required, group.forbidden, present))
    # A numbered group is served by a single provider.
    eligible = providers or tree
    checked = [(rp, list(_trait_errors(group.required, group.forbidden, rp.traits))) for rp in eligible]
    if suitable := [rp for rp, errors in checked if not errors]:
        return suitable, []
    return providers, min((errors for _, errors in checked), key=len)


@dataclass(frozen=True, slots=True)
class _Layout:
    """What a query asks of all trees whose providers have the same traits and resource classes."""

    disabled: bool
    trait_errors: list[Rejection]
    amounts: list[tuple[str, tuple[int, ...], tuple[int, ...]]]
    """A resource class, the positions in the tree that can supply it, and what groups want from those."""


def _layout(query: Query, tree: Tree) -> _Layout:
    errors = list(_trait_errors(query.root_required, query.root_forbidden - {DISABLED}, tree[0].traits))
    position = {provider.uuid: index for index, provider in enumerate(tree)}
    # Groups that can use the same providers compete for them.
    amounts: defaultdict[tuple[str, tuple[int, ...]], list[int]] = defaultdict(list)
    for suffix, group in query.groups.items():
        providers, of_group = _providers_for(suffix, group, tree)
        errors += of_group
        for resource, amount in group.resources.items():
            suppliers = tuple(position[each.uuid] for each in providers if resource in each.resources)
            amounts[resource, suppliers].append(amount)
    disabled = DISABLED in query.root_forbidden and DISABLED in tree[0].traits
    return _Layout(disabled, errors, [(*key, tuple(wanted)) for key, wanted in amounts.items()])


class Demands:
    def __init__(
        self, query: Query, known: Sequence[Aggregate], default_zone: str, members: MembersOf | None = None
    ) -> None:
        """Without `members`, Placement is assumed to have the same aggregates as Nova."""
        self._query, self._default_zone = query, default_zone
        self._aggregates = {agg.uuid: agg for agg in known}
        main = query.groups.get(UNSUFFIXED, RequestGroup())
        self._required = [(any_of, members and members(any_of)) for any_of in main.member_of]
        isolated = main.not_member_of
        self._isolated = [(isolated, members and members(isolated))] if isolated else []
        # A large cloud has few kinds of host.
        self._layouts: dict[object, _Layout] = {}
        self._lack_of_room = cache(lack_of_room)

    def _names(self, uuids: Collection[str]) -> str:
        known = self._aggregates
        return " or ".join(sorted(known[uuid].name if uuid in known else uuid for uuid in uuids))

    def _not_a_member(self, host: Host, any_of: Collection[str]) -> Rejection:
        known = (self._aggregates.get(uuid) for uuid in any_of)
        zone, *others = {agg and agg.metadata.get("availability_zone") for agg in known}
        if zone and not others and zone != (host_zone := aggregates.zone(host, self._default_zone)):
            return Rejection("wrong_zone", wanted=zone, found=host_zone)
        return Rejection("not_in_aggregate", self._names(any_of))

    def _check_aggregates(self, host: Host) -> Iterator[tuple[str, Rejection]]:
        uuids = {agg.uuid for agg in host.aggregates}
        for number, (any_of, roots) in enumerate(self._required):
            in_nova = uuids.intersection(any_of)
            if not (in_nova if roots is None else host.uuid in roots):
                unsynced = Rejection("aggregate_not_in_placement", self._names(in_nova))
                yield f"member_of {number}", unsynced if in_nova else self._not_a_member(host, any_of)
        for isolated, roots in self._isolated:
            if uuids & isolated if roots is None else host.uuid in roots:
                names = self._names(uuids & isolated or isolated)
                yield "isolated", Rejection("in_isolated_aggregate", names)

    def unmet(self, host: Host, tree: Tree | None) -> Unmet:
        """Return the requirements that the host fails. If `tree` is None, only aggregates are checked."""
        failed = dict(self._check_aggregates(host)) if self._required or self._isolated else {}
        if tree is not None and not tree:
            return {**failed, "provider": Rejection("no_resource_provider")}
        if not tree:
            return failed
        key = tuple([(each.traits, *each.resources) for each in tree])
        layout = self._layouts.get(key) or self._layouts.setdefault(key, _layout(self._query, tree))
        if layout.disabled:
            why = host.service.disabled_reason if host.service.disabled else f"it has the trait {DISABLED}"
            failed.setdefault("service", Rejection("service_disabled", why or ""))
        for error in layout.trait_errors:
            failed.setdefault(error.subject, error)
        for resource, suppliers, wanted in layout.amounts:
            inventories = tuple([tree[index].resources[resource] for index in suppliers])
            if lack := self._lack_of_room(resource, wanted, inventories):
                failed.setdefault(resource, lack)
        return failed


def as_filters(unmet_by_host: Mapping[str, Unmet]) -> Filters:
    """Return one filter per requirement for a diagnosis, starting with the one that most hosts fail."""
    by_requirement: defaultdict[str, dict[str, Rejection]] = defaultdict(dict)
    for name, unmet in unmet_by_host.items():
        for key, rejection in unmet.items():
            by_requirement[key][name] = rejection
    order = Counter({key: len(rejections) for key, rejections in by_requirement.items()})
    return [(STAGE, Rejected(by_requirement[key])) for key, _ in order.most_common()]

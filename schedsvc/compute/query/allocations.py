"""Find the ways in which a host's resource providers can serve a query, as Placement would."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from schedsvc.compute.query.demands import Provider, Tree
from schedsvc.compute.query.model import UNSUFFIXED, Query, RequestGroup
from schedsvc.compute.request import Candidate

# A host with many equal devices has a factorial number of ways, of which the first few are enough.
_MAX_STEPS = 2000

Taken = Counter[tuple[str, str]]
"""An amount for each pair of a provider's UUID and a resource class."""
Used = Callable[[Provider, str], float]


class Allocation(NamedTuple):
    taken: Taken
    mappings: dict[str, list[str]]

    def as_candidate(self) -> Candidate:
        allocations: dict[str, dict[str, dict[str, int]]] = {}
        for (provider, resource), amount in self.taken.items():
            allocations.setdefault(provider, {"resources": {}})["resources"][resource] = amount
        return {"allocations": allocations, "mappings": self.mappings}


def _ways(suffix: str, group: RequestGroup, tree: Tree) -> Iterator[Sequence[Provider]]:
    """Yield a provider for each resource class of the group. A suffixed group has one provider for all."""
    allowed = [provider for provider in tree if group.forbidden.isdisjoint(provider.traits)]
    if suffix == UNSUFFIXED:
        ways = product(*([p for p in allowed if name in p.resources] for name in group.resources))
    else:
        complete = (provider for provider in allowed if group.resources.keys() <= provider.resources.keys())
        ways = product(complete)
    for way in islice(ways, _MAX_STEPS):
        if group.required <= frozenset[str]().union(*(provider.traits for provider in way or tree[:1])):
            yield way if suffix == UNSUFFIXED else way * len(group.resources)


def allocations(query: Query, tree: Tree, used: Used) -> Iterator[Allocation]:
    """Yield the allocations that have room. Aggregates, root traits and `same_subtree` are not checked."""
    groups = [(suffix, group) for suffix, group in query.groups.items() if group.resources]
    steps = iter(range(_MAX_STEPS))

    def has_room(provider: Provider, resource: str, amount: int) -> bool:
        supply = provider.resources[resource]
        return amount <= min(supply.capacity - used(provider, resource), supply.max_unit)

    def extend(so_far: Allocation) -> Iterator[Allocation]:
        if len(so_far.mappings) == len(groups):
            yield so_far
            return
        suffix, group = groups[len(so_far.mappings)]
        isolated = query.group_policy == "isolate" and suffix != UNSUFFIXED
        avoided = {uuids[0] for other, uuids in so_far.mappings.items() if isolated and other != UNSUFFIXED}
        for way, _ in zip(_ways(suffix, group, tree), steps, strict=False):
            taken, pairs = so_far.taken.copy(), list(zip(way, group.resources, strict=True))
            taken.update({(provider.uuid, name): group.resources[name] for provider, name in pairs})
            if way[0].uuid not in avoided and all(
                has_room(p, name, taken[p.uuid, name]) for p, name in pairs
            ):
                uuids = list(dict.fromkeys(provider.uuid for provider in way))
                yield from extend(Allocation(taken, {**so_far.mappings, suffix: uuids}))

    return extend(Allocation(Counter(), {}))

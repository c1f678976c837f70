"""Track the usage of each host's resource providers while servers arrive and leave."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from schedsvc.compute.host import Host
from schedsvc.compute.query.allocations import Allocation, Taken, allocations
from schedsvc.compute.query.demands import SHARING, Provider, Supply, Tree, lack_of_room
from schedsvc.engine.contracts import Rejection
from schedsvc.planner.journal import Journal
from schedsvc.planner.servers.requests import SharedRequest
from schedsvc.snapshot.inventory import Inventory


class Providers:
    def __init__(self, hosts: Sequence[Host], inventories: Mapping[str, Inventory], journal: Journal) -> None:
        self._journal = journal
        self.trees: list[Tree] = []
        for host in hosts:
            inventory = inventories[host.name]
            self.trees.append(inventory.providers or [inventory.as_provider(host.uuid or host.name)])
        self._added: dict[tuple[str, str], float] = {}

    def _used(self, provider: Provider, resource: str) -> float:
        return provider.resources[resource].used + self._added.get((provider.uuid, resource), 0)

    def needs_only_root(self, shared: SharedRequest, host: int) -> bool:
        root, *others = self.trees[host]
        if not others:
            return True
        elsewhere = any(not shared.amounts.keys().isdisjoint(provider.resources) for provider in others)
        return not (elsewhere or shared.query.is_granular) and shared.query.required_traits <= root.traits

    def allocations(self, shared: SharedRequest, host: int) -> Iterator[Allocation]:
        """Yield the allocations that have room on a host that is eligible for the request."""
        tree = self.trees[host]
        if not self.needs_only_root(shared, host):
            yield from allocations(shared.query, tree, self._used)
            return
        root, taken = tree[0], Taken()
        for resource, amount in shared.amounts.items():
            # An eligible host lacks a resource only if the snapshot does not limit it.
            if supply := root.resources.get(resource):
                if amount > min(supply.capacity - self._used(root, resource), supply.max_unit):
                    return
                taken[root.uuid, resource] = amount
        yield Allocation(taken, {})

    def why_no_room(self, shared: SharedRequest, host: int) -> Rejection:
        for resource in shared.amounts:
            supplies = [
                Supply(supply.capacity, self._used(provider, resource), supply.max_unit)
                for provider in self.trees[host]
                if (supply := provider.resources.get(resource))
            ]
            amounts = [n for group in shared.query.groups.values() if (n := group.resources.get(resource))]
            if supplies and (rejection := lack_of_room(resource, amounts, supplies)):
                return rejection
        return Rejection("no_suitable_provider", "among those with room")

    def held_at_first(
        self, shared: SharedRequest, recorded: Mapping[str, Mapping[str, int]] | None, host: int
    ) -> Taken:
        """Return what leaving frees. Without a record, that is only what just one provider can have given."""
        tree = self.trees[host]
        if recorded is not None:
            return Counter(
                {
                    (provider.uuid, resource): amount
                    for provider in tree
                    for resource, amount in recorded.get(provider.uuid, {}).items()
                    if resource in provider.resources
                }
            )
        taken = Taken()
        for resource, amount in shared.amounts.items():
            in_use = [p for p in tree if resource in p.resources and p.resources[resource].used]
            if len(in_use) == 1:
                taken[in_use[0].uuid, resource] = min(amount, int(self._used(in_use[0], resource)))
        return taken

    def add(self, taken: Taken, sign: int = 1) -> None:
        for key, amount in taken.items():
            self._journal.set(self._added, key, self._added.get(key, 0) + sign * amount)

    def own_amounts(self, taken: Taken, host: int) -> Counter[str]:
        """Sum an allocation by resource class, leaving out what comes from sharing providers."""
        tree = self.trees[host]
        sharing = {provider.uuid for provider in tree[1:] if SHARING in provider.traits}
        amounts: Counter[str] = Counter()
        for (uuid, resource), amount in taken.items():
            if uuid not in sharing:
                amounts[resource] += amount
        return amounts

"""Read every provider's inventory, usage and traits, in as few requests as Placement's API allows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from sys import intern
from typing import Any

from schedsvc.compute.host import Host
from schedsvc.compute.query.demands import SHARING, Provider, Supply, Tree
from schedsvc.nova.placement.client import Placement
from schedsvc.nova.placement.summaries import compacting_hook

# A query for candidates describes the whole tree of each host that has any of the class left.
EVERY_HOST_HAS = "MEMORY_MB"
_WORTH_A_QUERY = 10
_MOST_READ_SINGLY = 100

_supply = lru_cache(maxsize=4096)(Supply)


def roots_of(listed: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    return {intern(each["uuid"]): intern(each["root_provider_uuid"]) for each in listed}


def providers_of(summaries: Mapping[str, Any]) -> dict[str, Provider]:
    """Read a response's summaries, which `compacting_hook` has parsed."""
    return {
        intern(uuid): Provider(
            intern(uuid),
            summary["traits"],
            {intern(n): _supply(each["capacity"], each["used"]) for n, each in summary["resources"].items()},
        )
        for uuid, summary in summaries.items()
    }


class ProviderTrees:
    """One read of all provider trees. Its methods may fetch more detail, which is then cached."""

    def __init__(
        self,
        client: Placement,
        roots: Mapping[str, str] | None = None,
        with_memory: Mapping[str, Provider] | None = None,
        most_read_singly: float = _MOST_READ_SINGLY,
    ) -> None:
        """Pass what has been read already: each provider's root, and the trees that have memory left."""
        self._most_read_singly = most_read_singly
        self._client = client
        self._roots = roots_of(client.list_providers()) if roots is None else roots
        self._trees: defaultdict[str, list[str]] = defaultdict(list)
        for uuid, root in sorted(self._roots.items(), key=lambda pair: pair[0] != pair[1]):
            self._trees[root].append(uuid)
        self._providers = self._having(EVERY_HOST_HAS) if with_memory is None else dict(with_memory)
        self._exact: set[str] = set()
        self._of_host: dict[str, tuple[tuple[int, int, int], Tree]] = {}
        self._members: dict[frozenset[str], set[str]] = {}
        if len(self._roots) - len(self._providers) > _WORTH_A_QUERY:
            self._providers |= self._having("VCPU")
        for uuid in sorted(client.providers(f"required={SHARING}") & self._roots.keys()):
            self._read(uuid)
            reach = client.of_provider(uuid, "aggregates")
            for root in self.members(reach) - {self._roots[uuid]} if reach else ():
                self._trees[root].append(uuid)

    def _having(self, resource: str) -> dict[str, Provider]:
        body = self._client.candidates(f"resources={resource}:1", hook=compacting_hook(summaries_only=True))
        return providers_of(body["provider_summaries"])

    def _read(self, uuid: str) -> None:
        path = f"/resource_providers/{uuid}"
        used = self._client.get(f"{path}/usages")["usages"]
        resources = {
            name: Supply(
                int((each["total"] - each["reserved"]) * each["allocation_ratio"]),
                used.get(name, 0),
                each["max_unit"],
            )
            for name, each in self._client.get(f"{path}/inventories")["inventories"].items()
        }
        traits = self._client.of_provider(uuid, "traits") or frozenset()
        self._providers[uuid] = Provider(uuid, traits, resources)
        self._exact.add(uuid)
        self._of_host.pop(self._roots[uuid], None)

    def members(self, aggregates: Collection[str]) -> set[str]:
        """Return the roots of the providers in any of these aggregates."""
        if (key := frozenset(aggregates)) not in self._members:
            found = self._client.providers(f"member_of=in:{','.join(sorted(key))}")
            self._members[key] = {self._roots.get(uuid, uuid) for uuid in found}
        return self._members[key]

    def read_exactly(self, host: Host) -> bool:
        """Read a host's providers one by one, which also gives `max_unit`. Return False past the limit."""
        unread = [uuid for uuid in self._trees.get(host.uuid, ()) if uuid not in self._exact]
        if unread and len(self._exact) >= self._most_read_singly:
            return False
        for uuid in unread:
            self._read(uuid)
        return True

    def of(self, host: Host) -> Tree | None:
        """Return a host's tree: None if it was not read, and empty if Placement does not have the host."""
        sizes = host.vcpus, host.memory_mb, host.local_gb
        if (known := self._of_host.get(host.uuid)) and known[0] == sizes:
            return known[1]
        uuids = self._trees.get(host.uuid, [])
        if not all(uuid in self._providers for uuid in uuids) and not self.read_exactly(host):
            return None
        tree = [self._limited(self._providers[uuid], host) for uuid in uuids]
        self._of_host[host.uuid] = sizes, tree
        return tree

    def _limited(self, provider: Provider, host: Host) -> Provider:
        """Add the `max_unit` that a summary lacks. Nova sets it to the host's physical size."""
        if provider.uuid in self._exact or provider.uuid != host.uuid:
            return provider
        physical = {"VCPU": host.vcpus, "MEMORY_MB": host.memory_mb, "DISK_GB": host.local_gb}
        resources = {
            name: _supply(each.capacity, each.used, physical.get(name) or each.max_unit)
            for name, each in provider.resources.items()
        }
        return replace(provider, resources=resources)


def allocations_by_consumer(
    client: Placement, providers: Iterable[Provider]
) -> dict[str, dict[str, dict[str, int]]]:
    """Return each consumer's allocations on these providers. It makes one request for each one in use."""
    held: defaultdict[str, dict[str, dict[str, int]]] = defaultdict(dict)
    for provider in providers:
        if any(supply.used for supply in provider.resources.values()):
            listed = client.get(f"/resource_providers/{provider.uuid}/allocations")["allocations"]
            for consumer, allocation in listed.items():
                held[consumer][provider.uuid] = allocation["resources"]
    return held

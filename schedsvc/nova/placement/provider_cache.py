"""Cache every host's inventories, traits and aggregates, and apply the usual queries to them in memory.

Placement takes seconds to list the candidates of a large cloud, and nearly every request has a query of its
own. A match here only ranks hosts: Placement confirms those in a reply, and is asked before any refusal.
"""

import threading
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from schedsvc.compute.query.demands import SHARING, Provider
from schedsvc.compute.query.model import UNSUFFIXED, Query
from schedsvc.engine.fleet import Rows
from schedsvc.nova.placement.candidates import AllocationCandidates, MatchingProviders, from_response
from schedsvc.nova.placement.client import Placement, Refused, ServerError, Unavailable, reading_response
from schedsvc.nova.placement.inventories import EVERY_HOST_HAS, providers_of, roots_of
from schedsvc.nova.placement.summaries import ProviderSummaries, compacting_hook, serials_of
from schedsvc.service.shared_read import SharedRead, SharedReads
from schedsvc.store.database import utcnow

_MOST_LISTS_OF_MEMBERS = 256
_MOST_READ_AGAIN = 8


@dataclass(frozen=True, slots=True)
class AllProviders:
    """One read of the provider trees that have any memory left."""

    summaries: ProviderSummaries
    """It has a column for each resource class that only hosts' root providers have."""
    by_uuid: Mapping[str, Provider]
    roots: Mapping[str, str]
    """The root of every provider, in these trees or not."""
    traits_at: dict[str, tuple[int, frozenset[str]]]
    """By provider, a generation and the traits that it has for as long as it has that generation."""
    known_traits: frozenset[str]
    """Placement refuses a query that names any other trait."""

    def can_answer(self, query: Query) -> bool:
        on_roots = query.amounts.keys() <= self.summaries.column.keys()
        return bool(query.amounts) and on_roots and query.traits <= self.known_traits


@dataclass(frozen=True, slots=True)
class ProviderNow:
    traits: frozenset[str]
    aggregates: frozenset[str]


@dataclass(slots=True)
class _Members:
    serials: Rows


class ProviderCache:
    """It is thread-safe, and reads only what it is asked for."""

    def __init__(self, placement: Placement) -> None:
        self.latest = SharedRead("providers", self._read_providers)
        self.members = SharedReads("members", self._read_members, _MOST_LISTS_OF_MEMBERS)
        """By a set of aggregates, the providers that are in any of them."""
        self._placement = placement
        self._lock = threading.Lock()

    def _read_providers(self) -> AllProviders:
        placement = self._placement
        # Generations are read before traits, so one that has not moved since proves that the traits stand.
        listed, at, on = placement.list_providers(), time.monotonic(), utcnow()
        body = placement.candidates(
            f"resources={EVERY_HOST_HAS}:1", hook=compacting_hook(summaries_only=True)
        )
        with reading_response("providers"):
            summaries = body["provider_summaries"]
            on_roots, elsewhere = set[str](), set[str]()
            for each in summaries.values():
                (elsewhere if each["parent_provider_uuid"] else on_roots).update(each["resources"])
            for provider in placement.providers(f"required={SHARING}"):
                elsewhere.update(placement.get(f"/resource_providers/{provider}/inventories")["inventories"])
            by_uuid = providers_of(summaries)
            described = ((by_uuid.get(each["uuid"]), each["generation"]) for each in listed)
            return AllProviders(
                ProviderSummaries(summaries, sorted(on_roots - elsewhere), at, on),
                by_uuid,
                roots_of(listed),
                {each.uuid: (generation, each.traits) for each, generation in described if each},
                frozenset(placement.traits()),
            )

    def _read_members(self, any_of: frozenset[str]) -> _Members:
        return _Members(serials_of(self._placement.providers(f"member_of=in:{','.join(sorted(any_of))}")))

    def matching(self, query: Query, since: float) -> MatchingProviders | None:
        """Apply the query to what was read at `since` or later. Return None if only Placement can tell."""
        if EVERY_HOST_HAS not in query.amounts or query.same_subtree or query.groups[UNSUFFIXED].in_tree:
            return None
        group, reading = query.groups[UNSUFFIXED], self.latest.since(since)
        wanted = [(any_of, True) for any_of in group.member_of]
        wanted += [(list(group.not_member_of), False)] * bool(group.not_member_of)
        lists = [(self.members.of(frozenset(any_of)).since(since), is_member) for any_of, is_member in wanted]
        try:
            found, members = reading.result(), [(each.result(), is_member) for each, is_member in lists]
        except (Refused, ServerError):
            # Stock reads none of these lists, so their failure must not fail a request.
            return None
        summaries, required, forbidden = found.summaries, query.required_traits, query.forbidden_traits
        if not found.can_answer(query):
            return None
        rows = summaries.rows_with_traits(lambda traits: required <= traits and forbidden.isdisjoint(traits))
        rows &= summaries.rows_with_room(query.amounts, count_claimed=False)
        for each, is_member in members:
            rows &= summaries.rows_among(each.serials) == is_member
        return MatchingProviders(query, summaries, rows)

    def ask_if_none(self, query: Query, request_id: str | None) -> AllocationCandidates | None:
        """Return a new, empty response if Placement confirms that no provider meets one part of the query.

        The cache only suggests the part. In a large cloud, that is far quicker than the whole query.
        """
        found, at, on = self.latest.last, time.monotonic(), utcnow()
        if found is None or not found.can_answer(query):
            return None
        summaries = found.summaries
        unmet = [
            f"resources={name}:{amount}"
            for name, amount in query.amounts.items()
            if not summaries.rows_with_room({name: amount}, count_claimed=False).any()
        ]
        unmet += [f"required={trait}" for trait in sorted(query.required_traits - summaries.all_traits())]
        try:
            if not unmet or self._placement.providers(unmet[0], request_id):
                return None
        except ServerError:
            return None
        return from_response(query, {"provider_summaries": {}, "allocation_requests": []}, at, on)

    def read_now(self, provider: str, with_aggregates: bool, request_id: str | None) -> ProviderNow | None:
        """Ask Placement for a provider's traits, and aggregates if wanted. None means that it is deleted.

        Reading traits costs Placement twice as much as any other read of a provider. Every change to them
        raises the generation, which every read returns, so they are read only if that has moved.
        """
        path, generation, aggregates = f"/resource_providers/{provider}", None, frozenset[str]()
        traits_at = found.traits_at if (found := self.latest.last) else {}
        known_generation, traits = traits_at.get(provider, (None, frozenset()))
        try:
            if with_aggregates:
                body = self._placement.get(f"{path}/aggregates", request_id)
                generation, aggregates = body["resource_provider_generation"], frozenset(body["aggregates"])
            elif known_generation is not None:
                generation = self._placement.get(path, request_id)["generation"]
            if generation is None or generation != known_generation:
                body = self._placement.get(f"{path}/traits", request_id)
                traits = frozenset(body["traits"])
                traits_at[provider] = body["resource_provider_generation"], traits
        except Refused:
            return None
        return ProviderNow(traits, aggregates)

    def note_allocations(self, providers: Iterable[str]) -> None:
        """An allocation raises the generation too, so it is pointless to read that of these providers."""
        if found := self.latest.last:
            for provider in providers:
                found.traits_at.pop(provider, None)

    def read_again(self, providers: Collection[str]) -> bool:
        """Correct the traits and aggregates of a few providers. Return False if that was not done."""
        if len(providers) > _MOST_READ_AGAIN or (found := self.latest.last) is None:
            return False
        for provider in providers:
            try:
                now = self.read_now(provider, with_aggregates=True, request_id=None)
            except Unavailable:
                return False
            serial, aggregates = serials_of([provider]), now.aggregates if now else frozenset()
            with self._lock:
                found.summaries.set_traits(provider, now.traits if now else None)
                for any_of, read in self.members.items():
                    if (members := read.last) is not None:
                        others = members.serials[members.serials != serial]
                        members.serials = np.append(others, serial) if any_of & aggregates else others
        return True

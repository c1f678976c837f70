"""Check that chosen providers still have the traits and aggregates that a cached response saw."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, urlencode

from schedsvc.compute.query.demands import SHARING
from schedsvc.compute.query.model import UNSUFFIXED, Query
from schedsvc.compute.request import Candidate
from schedsvc.nova.placement.candidates import AllocationCandidates, RootCandidates
from schedsvc.nova.placement.client import Placement, Refused
from schedsvc.nova.placement.provider_cache import ProviderCache
from schedsvc.service.shared_read import SharedReads
from schedsvc.service.threads import DaemonExecutor

# A request costs Placement about as much as listing this many providers does.
_ROWS_PER_REQUEST = 150
# To list the providers without a trait or outside an aggregate, it first fetches those with it or in it.
_ROWS_PER_EXCLUDED = 0.2
_NOT = quote("!")
# A call by itself has this many hosts in its reply. Lists can be slow however short they are.
_ALWAYS_SINGLY = 3
_MOST_LISTS_KEPT = 32
_MOST_READS_AT_ONCE = 8


@dataclass(frozen=True, slots=True, eq=False)
class Offered:
    """A candidate in a reply, with the query and the response that offered it."""

    root: str
    candidate: Candidate
    wanted: Query
    response: AllocationCandidates
    hosts: int
    """The number of hosts in the cloud."""
    request_id: str | None
    arrived: float
    """When the call arrived. Whatever confirms the candidate must be read after that."""


def _still_matches(cache: ProviderCache, offered: Offered) -> bool:
    """Return whether the candidate still matches its query. If in doubt, return False."""
    root, candidate, response = offered.root, offered.candidate, offered.response
    mappings = candidate.get("mappings") or {}
    involved = {root, *candidate["allocations"]}.union(*mappings.values())
    shares = any(response.summaries.root(provider) != root for provider in involved)
    watched = offered.wanted.traits | ({SHARING} if shares else set())
    aggregates: dict[str, frozenset[str]] = {}
    for provider in involved:
        now = cache.read_now(provider, shares or offered.wanted.names_aggregates, offered.request_id)
        if now is None or now.traits & watched != response.traits(provider) & watched:
            return False
        aggregates[provider] = now.aggregates
    in_tree = {provider for provider in involved if response.summaries.root(provider) == root}
    for provider in involved - in_tree:
        reach = frozenset().union(*(aggregates[each] for each in in_tree))
        if SHARING not in response.traits(provider) or reach.isdisjoint(aggregates[provider]):
            return False
    for suffix, group in offered.wanted.groups.items():
        for provider in mappings.get(suffix, involved) if group.member_of or group.not_member_of else ():
            own = aggregates[provider]
            with_root = own | aggregates[root] if provider in in_tree else own
            counted = with_root if suffix == UNSUFFIXED else own
            if any(map(counted.isdisjoint, group.member_of)) or with_root & group.not_member_of:
                return False
    return True


def list_filters(wanted: Query) -> tuple[str, list[str]]:
    """Return a filter for the providers that match a plain query, and the filters for all the others."""
    group = wanted.groups[UNSUFFIXED]
    has = [("required", trait, True) for trait in sorted(group.required | wanted.root_required)]
    has += [("required", trait, False) for trait in sorted(group.forbidden | wanted.root_forbidden)]
    has += [("member_of", "in:" + ",".join(sorted(any_of)), True) for any_of in group.member_of]
    has += [("member_of", "in:" + ",".join(sorted(group.not_member_of)), False)] * bool(group.not_member_of)
    terms = [(name, value if needed else f"!{value}") for name, value, needed in has]
    traits = ",".join(value for name, value in terms if name == "required")
    suiting = [("required", traits)] * bool(traits) + [term for term in terms if term[0] != "required"]
    return urlencode(suiting), [urlencode({name: f"!{v}" if needed else v}) for name, v, needed in has]


class Providers:
    """Checks providers one by one, or against a list of providers if that costs Placement less."""

    def __init__(self, client: Placement, cache: ProviderCache) -> None:
        self._cache = cache
        self._readers = DaemonExecutor("providers", _MOST_READS_AT_ONCE)
        self._lists = SharedReads[str, set[str]]("list of providers", client.providers, _MOST_LISTS_KEPT)

    def changed(self, choices: Iterable[Offered]) -> set[Offered]:
        by_shape: defaultdict[object, list[Offered]] = defaultdict(list)
        for each in choices:
            by_shape[each.wanted.shape if isinstance(each.response, RootCandidates) else each].append(each)
        jobs = [job for alike in by_shape.values() for job in self._cheapest(alike)]
        if len(jobs) == 1:
            return set(jobs[0]())
        return {each for future in list(map(self._readers.submit, jobs)) for each in future.result()}

    def _cheapest(self, alike: Sequence[Offered]) -> list[Callable[[], list[Offered]]]:
        first, by_root = alike[0], defaultdict[str, list[Offered]](list)
        for each in alike:
            by_root[each.root].append(each)
        if len(by_root) > _ALWAYS_SINGLY:
            suiting, unsuited = list_filters(first.wanted)
            size, since = first.response.size, max(each.arrived for each in alike)
            of_suiting = self._cost(suiting, since, size)
            of_unsuited = sum(self._cost(each, since, max(first.hosts - size, 0), size) for each in unsuited)
            singly = _ROWS_PER_REQUEST * len(by_root)
            if of_unsuited < min(of_suiting, singly):
                return [partial(self._check_by_list, alike, each, since, suit=False) for each in unsuited]
            if of_suiting < singly:
                return [partial(self._check_by_list, alike, suiting, since, suit=True)]
        return [partial(self._check_host, same) for same in by_root.values()]

    def _cost(self, query: str, since: float, likely_size: int, excluded_if_negated: int = 0) -> float:
        read = self._lists.of(query)
        if read.began >= since:
            return 0
        excluded = excluded_if_negated if _NOT in query else 0
        size = likely_size if read.last is None else len(read.last)
        return _ROWS_PER_REQUEST + size + _ROWS_PER_EXCLUDED * excluded

    def _check_host(self, on_one_host: list[Offered]) -> list[Offered]:
        return [] if _still_matches(self._cache, on_one_host[0]) else on_one_host

    def _check_by_list(self, alike: Sequence[Offered], query: str, since: float, suit: bool) -> list[Offered]:
        """One list serves every call that had arrived when it was read, even in a later batch."""
        try:
            listed = self._lists.of(query).since(since).result()
        except Refused:
            return list(alike)
        return [each for each in alike if (each.root in listed) != suit]

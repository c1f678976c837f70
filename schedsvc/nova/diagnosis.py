"""Find out, after the caller has its answer, what in a query emptied Placement's list."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote

from schedsvc.compute.host import Aggregate
from schedsvc.engine.text import plain
from schedsvc.nova.placement import Placement
from schedsvc.nova.query.model import UNSUFFIXED, Query, RequestGroup

_MOST_STEPS = 24
_ALL_DISABLED = "Every host that would fit is disabled: it has the trait COMPUTE_STATUS_DISABLED."


def _most_free(client: Placement, resource: str, too_much: int) -> int:
    fits = 0
    while too_much - fits > 1:
        middle = 1 if not fits else (fits + too_much) // 2
        if client.providers(f"resources={quote(resource)}:{middle}"):
            fits = middle
        else:
            too_much = middle
    return fits


def _short_resources(client: Placement, query: Query) -> Iterator[str]:
    for resource, amount in sorted(
        {pair for group in query.groups.values() for pair in group.resources.items()}
    ):
        if not client.providers(f"resources={quote(resource)}:{amount}"):
            most = _most_free(client, resource, amount)
            left = f"the most that one can give is {most}" if most else "none has any to give"
            yield f"No provider has {amount} {plain(resource)} free; {left}."


def _steps(query: Query, aggregates: Sequence[Aggregate]) -> Iterator[tuple[Query, str]]:
    """The query rebuilt one demand at a time, each with what to say if it is the first to find nothing."""
    names = {each.uuid: each.name for each in aggregates}

    def named(uuids: Sequence[str]) -> str:
        return plain(" or ".join(sorted(names.get(uuid, uuid) for uuid in uuids)))

    groups = {s: RequestGroup(each.resources) for s, each in query.groups.items() if each.resources}
    built = Query(groups, query.group_policy)
    sizes = ", ".join(f"{n} {name}" for each in groups.values() for name, n in each.resources.items())
    yield built, f"No host has room for all of {plain(sizes)} at once."
    for suffix, group in groups.items():
        whole = query.groups[suffix]
        who = "host" if suffix == UNSUFFIXED else f"provider for the request group {plain(suffix)}"
        if whole.in_tree:
            group.in_tree = whole.in_tree
            yield built, f"The requested host has no room for {plain(sizes)}."
        for any_of in whole.member_of:
            group.member_of.append(any_of)
            yield built, f"No {who} with room is in the aggregate {named(any_of)}."
        for trait in sorted(whole.required):
            group.required.add(trait)
            yield built, f"No {who} that would otherwise fit has the trait {plain(trait)}."
        for trait in sorted(whole.forbidden):
            group.forbidden.add(trait)
            yield built, f"Every {who} that would otherwise fit has the forbidden trait {plain(trait)}."
        if whole.not_member_of:
            group.not_member_of = whole.not_member_of
            yield (
                built,
                f"Every {who} that would fit is in the isolated aggregate {named([*whole.not_member_of])}.",
            )
    for trait in sorted(query.root_required):
        built.root_required.add(trait)
        yield built, f"No host that would otherwise fit has the trait {plain(trait)}."
    for trait in sorted(query.root_forbidden):
        built.root_forbidden.add(trait)
        forbidden = f"Every host that would otherwise fit has the forbidden trait {plain(trait)}."
        yield built, _ALL_DISABLED if trait == "COMPUTE_STATUS_DISABLED" else forbidden
    if query.same_subtree:
        yield replace(query), "No host has the providers of the request groups in one subtree."


def why_empty(client: Placement, query: Query, aggregates: Sequence[Aggregate]) -> tuple[str, ...]:
    if short := tuple(_short_resources(client, query)):
        return short
    for (step, sentence), _ in zip(_steps(query, aggregates), range(_MOST_STEPS), strict=False):
        if step.groups and not client.candidates(f"{step}&limit=1")["allocation_requests"]:
            return (sentence,)
    return ()


def why_refused(client: Placement, query: Query) -> tuple[str, ...]:
    """Placement refuses a query that names a trait or a class that it has never heard of."""
    classes = {name for group in query.groups.values() for name in group.resources}
    hints = []
    for kind, asked, known in (
        ("trait", query.traits, client.traits()),
        ("class", classes, client.classes()),
    ):
        for name in sorted(asked - known):
            near = difflib.get_close_matches(name.upper(), known, n=1)
            hints.append(f"Placement has no {kind} {plain(name)}" + (f"; it has {near[0]}." if near else "."))
    return tuple(hints)

"""The parameters of `GET /allocation_candidates`."""

from __future__ import annotations

from dataclasses import dataclass, field
from urllib.parse import urlencode

UNSUFFIXED = ""


def _traits(required: set[str], forbidden: set[str]) -> str:
    return ",".join([*sorted(required), *(f"!{trait}" for trait in sorted(forbidden))])


@dataclass(slots=True)
class RequestGroup:
    resources: dict[str, int] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    forbidden: set[str] = field(default_factory=set)
    member_of: list[list[str]] = field(default_factory=list)
    """Lists of aggregate UUIDs. The provider must be in at least one aggregate of each list."""
    not_member_of: set[str] = field(default_factory=set)
    in_tree: str | None = None

    def is_empty(self) -> bool:
        return not (self.resources or self.required or self.forbidden or self.member_of or self.not_member_of)

    def parameters(self) -> list[tuple[str, str]]:
        amounts = ",".join(sorted(f"{name}:{amount}" for name, amount in self.resources.items()))
        optional = [
            ("required", _traits(self.required, self.forbidden)),
            *(("member_of", "in:" + ",".join(sorted(any_of))) for any_of in self.member_of),
            ("member_of", "!in:" + ",".join(sorted(self.not_member_of)) if self.not_member_of else ""),
            ("in_tree", self.in_tree or ""),
        ]
        return [("resources", amounts), *((name, value) for name, value in optional if value)]


@dataclass(slots=True)
class Query:
    groups: dict[str, RequestGroup] = field(default_factory=dict)
    """The request groups, by suffix."""
    group_policy: str | None = None
    root_required: set[str] = field(default_factory=set)
    root_forbidden: set[str] = field(default_factory=set)
    same_subtree: list[list[str]] = field(default_factory=list)

    def group(self, suffix: str = UNSUFFIXED) -> RequestGroup:
        return self.groups.setdefault(suffix, RequestGroup())

    def parameters(self) -> list[tuple[str, str]]:
        optional = [
            ("group_policy", self.group_policy or ""),
            ("root_required", _traits(self.root_required, self.root_forbidden)),
            *(("same_subtree", ",".join(sorted(suffixes))) for suffixes in self.same_subtree),
        ]
        group_parameters = [
            (name + s, value) for s, group in self.groups.items() for name, value in group.parameters()
        ]
        return sorted([*group_parameters, *((name, value) for name, value in optional if value)])

    def __str__(self) -> str:
        return urlencode(self.parameters(), safe=":,!")

    @property
    def is_granular(self) -> bool:
        return any(self.groups.keys() - {UNSUFFIXED})

    @property
    def amounts(self) -> dict[str, int]:
        """The resources requested, if the query has only the unsuffixed group; else empty."""
        return self.groups[UNSUFFIXED].resources if self.groups.keys() == {UNSUFFIXED} else {}

    @property
    def shape(self) -> tuple[tuple[str, str], ...]:
        """A key that is equal for queries that differ only in `amounts`."""
        return tuple((n, v) for n, v in self.parameters() if not (n == "resources" and self.amounts))

    @property
    def traits(self) -> set[str]:
        """Every trait that the query requires or forbids."""
        return self.required_traits | self.forbidden_traits

    @property
    def required_traits(self) -> set[str]:
        return self.root_required.union(*(group.required for group in self.groups.values()))

    @property
    def forbidden_traits(self) -> set[str]:
        return self.root_forbidden.union(*(group.forbidden for group in self.groups.values()))

    @property
    def names_aggregates(self) -> bool:
        return any(group.member_of or group.not_member_of for group in self.groups.values())

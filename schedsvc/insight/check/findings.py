"""The results of checks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Problem(NamedTuple):
    detail: str
    fix: str


@dataclass(frozen=True, slots=True)
class Finding:
    topic: str
    verdict: Literal["ok", "warn", "fail", "skip"]
    detail: str
    fix: str = ""


def as_warnings(topic: str, problems: Iterable[Problem]) -> Iterator[Finding]:
    return (Finding(topic, "warn", problem.detail, problem.fix) for problem in problems)

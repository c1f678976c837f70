"""Read a page's query string."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from schedsvc.console.state import FleetState, Latest, State
from schedsvc.console.workers import BadQuestion, Failed, Pending
from schedsvc.engine.text import quoted

T = TypeVar("T")

_MAX_LENGTH = 1000


class NoSuchPage(Exception):
    pass


@dataclass(frozen=True)
class Arguments:
    given: Mapping[str, str]

    def text(self, name: str) -> str:
        if len(value := self.given.get(name, "").strip()) > _MAX_LENGTH or "\0" in value:
            raise BadQuestion(f"{name} must be text of at most {_MAX_LENGTH:,} characters")
        return value

    def whole(self, name: str, least: int, most: int) -> int | None:
        if not (text := self.text(name)):
            return None
        if not (text.isascii() and text.isdecimal() and least <= int(text) <= most):
            raise BadQuestion(f"{name} is {quoted(text)}; it must be a whole number from {least} to {most:,}")
        return int(text)

    def fleet(self, state: State) -> FleetState:
        """Return the fleet that `kind` names, or else the first that has hosts."""
        if not (kind := self.text("kind")):
            has_hosts = (
                each for each in state.fleets.values() if each.picture.value and each.picture.value.hosts
            )
            return next(has_hosts, next(iter(state.fleets.values())))
        if kind not in state.fleets:
            raise NoSuchPage(
                f"kind is {quoted(kind)}, but this console has only {' and '.join(state.fleets)}"
            )
        return state.fleets[kind]


def loaded(latest: Latest[T]) -> T:
    if latest.value is None:
        raise Failed(latest.error) if latest.error else Pending
    return latest.value

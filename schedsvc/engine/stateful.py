"""The base classes of the built-in plugins that keep state between requests."""

from abc import ABCMeta, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from schedsvc.engine.text import plain


class Stateful(metaclass=ABCMeta):
    """A plugin whose state goes into snapshots, so that offline decisions match the daemon's."""

    @abstractmethod
    def saved_state(self) -> object:
        """Return the state as JSON data, or None if there is none. Any thread may call this."""

    @abstractmethod
    def restore_state(self, state: object) -> None:
        """Take over the result of `saved_state`. Raise ValueError if it cannot be read."""


class Learning(Stateful):
    """A plugin that learns from requests. The daemon stores its state, which so survives a restart."""

    @abstractmethod
    def observe(self, request: Any, /) -> None:
        """Learn from one new server or volume that was placed or refused. Any thread may call this."""


class Measuring(Stateful):
    """A plugin that uses figures from outside, which the daemon refreshes in the background."""

    @abstractmethod
    def refresh(self) -> None:
        """Fetch the figures if that is due. This may block, and it raises OSError or ValueError."""

    @abstractmethod
    def freeze(self, hosts: Iterable[Any], /) -> None:
        """Take the figures as those of these hosts now, and never let them become stale."""


def saved(plugins: Mapping[str, Stateful]) -> dict[str, object]:
    return {name: state for name, plugin in plugins.items() if (state := plugin.saved_state()) is not None}


def restore(plugins: Mapping[str, Stateful], states: Mapping[str, object]) -> list[str]:
    """Give each plugin the state of its name, and return a sentence for each that could not be read."""
    problems = []
    for name in plugins.keys() & states.keys():
        try:
            plugins[name].restore_state(states[name])
        except ValueError as error:
            problems.append(f"{name} starts without its saved state, which cannot be read: {plain(error)}.")
    return problems

"""The base classes of filters and weighers, shared by built-in and third-party plugins."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Final, Generic, TypeVar

from schedsvc.engine.fleet import Floats, H, Hosts, Mask, Rows
from schedsvc.engine.text import plain, quoted

if TYPE_CHECKING:
    from oslo_config import cfg

R = TypeVar("R")


class _Marker(enum.Enum):
    SKIP = enum.auto()
    ABSENT = enum.auto()


SKIP: Final = _Marker.SKIP
"""`prepare` returns this when the plugin does not apply to the request."""


class InvalidRequest(ValueError):
    """The request is invalid, so no host could accept it."""


@dataclass(frozen=True, slots=True)
class Rejection:
    """The reason why a host was rejected. `code` is stable between releases; the wording is not."""

    code: str
    subject: str = ""
    wanted: object = _Marker.ABSENT
    found: object = _Marker.ABSENT
    capacity: object = _Marker.ABSENT
    """The host's total capacity, when `found` is its free capacity."""

    def operands(self) -> dict[str, str]:
        """Return those of `wanted`, `found` and `capacity` that are set, as short Python literals."""
        operands = {"wanted": self.wanted, "found": self.found, "capacity": self.capacity}
        return {label: quoted(value) for label, value in operands.items() if value is not _Marker.ABSENT}

    def __str__(self) -> str:
        words = plain(self.code).replace("_", " ")
        if self.subject:
            words += f" ({plain(self.subject)})"
        operands = ", ".join(f"{label} {value}" for label, value in self.operands().items())
        return f"{words}: {operands}" if operands else words


@dataclass(frozen=True, slots=True)
class Accept:
    """The host passes, but only with these allocation candidates (None for all) and these limits."""

    candidates: frozenset[int] | None = None
    limits: Mapping[str, object] = field(default_factory=dict)

    def __and__(self, other: Accept) -> Accept:
        if self.candidates is None or other.candidates is None:
            candidates = other.candidates if self.candidates is None else self.candidates
        else:
            candidates = self.candidates & other.candidates
        return Accept(candidates, {**self.limits, **other.limits})


class Plugin(Generic[R]):
    """One instance serves every request, from one thread, and does no I/O outside the job of `lookup`."""

    options: ClassVar[Sequence[cfg.Opt]] = ()
    """The options to read from the configuration file. Their values are passed in `settings`."""

    option_group: ClassVar[str] = "DEFAULT"

    needs: Collection[str] = ()
    """The facts to look up before this plugin runs. An instance may set its own."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    def lookup(self, request: R) -> Callable[[Sequence[str]], object] | None:
        """Optionally return a function that fetches external data. It runs on another thread and may block.

        It is called with the host names. Its result is `request.gathered[self]`, which is unset if it failed.
        """
        return None

    def prepare(self, request: R) -> object:
        """Do the work that is the same for every host, and return a value to pass to the other methods.

        Return `SKIP` to skip the plugin for this request, or a `Rejection` to reject every host.
        """
        return request


class Filter(Plugin[R], ABC, Generic[H, R]):
    once_per_request: ClassVar[bool] = False
    """If true, the filter runs only for the first server of a multi-create request."""

    on_rebuild: ClassVar[bool] = False
    """If true, the filter also runs when a server is rebuilt on its host with another image."""

    @abstractmethod
    def check(self, host: H, prepared: Any, /) -> Rejection | Accept | None:
        """Return None if the host passes, or a `Rejection`. An exception rejects only this host."""

    def screen(self, hosts: Hosts[H], prepared: Any, /) -> Mask | Rows | Floats | None:
        """Optionally check all hosts at once. In the result, 0 or False passes and anything else rejects.

        Use one small number for each reason. `check` is still called on a few hosts to describe the reasons.
        """
        return None

    def shortfall(self, hosts: Hosts[H], prepared: Any, /) -> Floats | None:
        """Optionally return how far each rejected host is from passing, so the closest can be reported."""
        return None

    def requirements(self, prepared: Any, /) -> Iterable[tuple[Filter[H, Any], Any]]:
        """Optionally split the check into (filter, prepared) pairs. This is called only if no host passed.

        With one pair for each extra spec, the diagnosis can name the host that meets the most specs.
        """
        return [(self, prepared)]


class Weigher(Plugin[R], ABC, Generic[H, R]):
    floor: ClassVar[float | None] = None
    """If set, raw values are normalized from this value and not from the lowest; lower ones are clamped."""

    @property
    def multiplier(self) -> float:
        return 1.0

    def scale(self, values: Floats, /) -> Floats | None:
        """Optionally normalize the raw values to 0..1, in place of the default min-max normalization."""
        return None

    def multipliers(self, hosts: Hosts[H], /) -> Floats | None:
        """Optionally return a multiplier for each host, in place of `multiplier`."""
        return None

    @abstractmethod
    def weigh(self, host: H, prepared: Any, /) -> float:
        """Return the raw weight; higher wins if the multiplier is positive. An exception excludes this host.

        Infinity is treated as a value far above that of any other host.
        """

    def weigh_all(self, hosts: Hosts[H], prepared: Any, /) -> Floats | None:
        """Optionally return the raw weights of all hosts at once."""
        return None

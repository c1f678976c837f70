"""What a filter and a weigher are. Built-in and outside plugins follow the same contract."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Final, Generic, TypeVar

from numpy.typing import NDArray

from schedsvc.engine.fleet import Floats, H, Hosts
from schedsvc.engine.text import plain, quoted

if TYPE_CHECKING:
    from oslo_config import cfg

R = TypeVar("R")


class _Marker(enum.Enum):
    SKIP = enum.auto()
    ABSENT = enum.auto()


SKIP: Final = _Marker.SKIP
"""Returned by `prepare` when the plugin has nothing to say about this request."""


class InvalidRequest(ValueError):
    """The request itself is at fault, whatever the hosts are like."""


@dataclass(frozen=True, slots=True)
class Rejection:
    """Why a host does not fit. `code` never changes between releases; the wording may."""

    code: str
    subject: str = ""
    wanted: object = _Marker.ABSENT
    found: object = _Marker.ABSENT
    capacity: object = _Marker.ABSENT
    """Where `found` is what a host has free, all that it has."""

    def operands(self) -> dict[str, str]:
        """The operands that were given, as short literals."""
        given = {"wanted": self.wanted, "found": self.found, "capacity": self.capacity}
        return {label: quoted(value) for label, value in given.items() if value is not _Marker.ABSENT}

    def __str__(self) -> str:
        words = plain(self.code).replace("_", " ")
        if self.subject:
            words += f" ({plain(self.subject)})"
        operands = ", ".join(f"{label} {value}" for label, value in self.operands().items())
        return f"{words}: {operands}" if operands else words


@dataclass(frozen=True, slots=True)
class Accept:
    """The host passes, on terms: only these of its allocation candidates, and with these limits."""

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
    """Options to read from the configuration file. Their values arrive in `settings`."""

    option_group: ClassVar[str] = "DEFAULT"

    needs: Collection[str] = ()
    """The facts to look up before this plugin runs. An instance may set its own."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    def lookup(self, request: R) -> Callable[[Sequence[str]], Any] | None:
        """Optionally a job that finds facts outside. It runs on another thread, and may block.

        It gets the hosts' names. Its result is `request.gathered[self]`, which is absent if it failed.
        """
        return None

    def prepare(self, request: R) -> Any:
        """Do the work that is the same for every host. The result is passed to the other methods.

        `SKIP` leaves the plugin out. A `Rejection` applies to every host.
        """
        return request


class Filter(Plugin[R], ABC, Generic[H, R]):
    once_per_request: ClassVar[bool] = False
    """When one request places several servers, run for the first alone."""

    on_rebuild: ClassVar[bool] = False
    """Run when a server is rebuilt in place with another image."""

    @abstractmethod
    def check(self, host: H, prepared: Any, /) -> Rejection | Accept | None:
        """None if the host passes. Raising rejects this host alone."""

    def screen(self, hosts: Hosts[H], prepared: Any, /) -> NDArray[Any] | None:
        """Optionally `check` for all hosts at once: 0 or False passes; a small number or True rejects.

        Equal numbers mean the same reason. `check` is still asked to word a few of the rejections.
        """
        return None

    def shortfall(self, hosts: Hosts[H], prepared: Any, /) -> Floats | None:
        """Optionally how far each rejected host is from passing, to name the nearest misses."""
        return None

    def requirements(self, prepared: Any, /) -> Iterable[tuple[Filter[H, Any], Any]]:
        """Optionally this check as several, each a filter and its `prepared`. Asked only after a refusal.

        With one for each extra spec, the host that meets the most of them is known.
        """
        return [(self, prepared)]


class Weigher(Plugin[R], ABC, Generic[H, R]):
    floor: ClassVar[float | None] = None
    """If set, lower raw values count as this, and the scale starts here and not at the lowest value."""

    @property
    def multiplier(self) -> float:
        return 1.0

    def scale(self, values: Floats, /) -> Floats | None:
        """Optionally the raw values brought to 0..1, in place of scaling from the lowest to the highest."""
        return None

    def multipliers(self, hosts: Hosts[H], /) -> Floats | None:
        """Optionally a multiplier for each host, in place of `multiplier`."""
        return None

    @abstractmethod
    def weigh(self, host: H, prepared: Any, /) -> float:
        """The raw value; more is better under a positive multiplier. Raising excludes this host alone.

        Infinity stands for far more than any other host's value.
        """

    def weigh_all(self, hosts: Hosts[H], prepared: Any, /) -> Floats | None:
        """Optionally `weigh` for all hosts at once."""
        return None

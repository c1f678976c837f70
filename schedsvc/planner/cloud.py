"""The planner's view of a cloud: hosts or pools, by index, and the servers or volumes on them.

The matrix `free` only suggests destinations. `Cloud.add` asks the site's own filters about each one.
"""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.fleet import Floats, Mask, Rows
from schedsvc.engine.text import plain
from schedsvc.planner.journal import Journal

UNLIMITED = 1e15
"""The capacity of a resource that a host does not limit. Unlike infinity, it is safe in arithmetic."""
MAIN_RESOURCES = ("VCPU", "PCPU", "MEMORY_MB", "DISK_GB", "GB")
"""The resources that make up a host's utilisation."""


class Method(enum.StrEnum):
    LIVE = "live"
    COLD = "cold"
    EVACUATE = "evacuate"
    VOLUME = "volume"


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a server or volume cannot move. `code` is stable between releases; the wording is not."""

    code: str
    reason: str
    fix: str


def invalid_request(error: Exception) -> Reason:
    fix = "Correct its entry in the snapshot, or move it yourself."
    return Reason("invalid_request", f"Its request cannot be used: {plain(error)}.", fix)


@dataclass(frozen=True, slots=True)
class Permissions:
    """What may be done to residents."""

    cold: bool = False
    locked: bool = False
    evacuating: bool = False
    """The residents' host has failed, so servers are evacuated and volumes are restored."""


class Mismatch(NamedTuple):
    """A rule that excludes hosts as destinations, however much room they have."""

    allowed: Mask
    reason: Reason


@dataclass(eq=False)
class Shape:
    """A request that many servers or volumes may share."""

    label: str
    demand: Floats
    hardware: Hashable = None
    """The NUMA cells and devices that it asks for, if any."""

    @cached_property
    def rows(self) -> Rows:
        """The indexes of the resources that it needs."""
        return np.flatnonzero(self.demand)


@dataclass(eq=False, slots=True)
class Group:
    uuid: str
    policy: str
    members: list[Resident]
    max_per_host: int


@dataclass(eq=False, slots=True)
class Resident:
    """A server or a volume."""

    id: str
    shape: Shape
    group: Group | None = None
    hinted: tuple[str, ...] = ()
    """The values of its hints that relate it to other servers, such as `different_host`."""

    @property
    def has_hard_policy(self) -> bool:
        return self.group is not None and not self.group.policy.startswith("soft")

    @property
    def is_plain(self) -> bool:
        """Whether only the amount of free capacity decides when it can move."""
        return not (self.shape.hardware or self.hinted or self.has_hard_policy)


@dataclass(frozen=True, slots=True)
class Location:
    """A compute host or a pool."""

    name: str
    zone: str
    service: str
    """The compute service or the volume backend. Its hosts or pools fail, and are disabled, together."""
    aliases: tuple[str, ...]
    metadata: Mapping[str, Sequence[str]]
    problem: Rejection | None


class Cloud(ABC):
    kind: ClassVar[str]
    host_noun: ClassVar[str]
    resident_noun: ClassVar[str]

    def __init__(
        self, hosts: Sequence[Location], resources: Sequence[str], capacity: Floats, used: Floats
    ) -> None:
        """`capacity` and `used` have a row for each resource and a column for each host."""
        self.hosts, self.resources = hosts, resources
        self.capacity, self.free = capacity, capacity - used
        self.usable: Mask = np.array([host.problem is None for host in hosts], dtype=np.bool_)
        self.limited: Mask = (capacity > 0) & (capacity < UNLIMITED)
        self.main_rows = [row for row, name in enumerate(resources) if name in MAIN_RESOURCES]
        self._per_unit = np.divide(1, capacity, np.zeros_like(capacity), where=self.limited)[self.main_rows]
        self.journal = Journal()
        self.on: dict[int, tuple[Resident, ...]] = dict.fromkeys(range(len(hosts)), ())
        self.home: dict[Resident, int] = {}
        """Where each resident is, until `finish` completes a move."""
        self.hosts_of: dict[Resident, tuple[int, ...]] = {}
        """Every host on which a resident holds capacity. There are two while it moves."""
        self.missing: str | None = None
        """What the snapshot lacks, if it does not describe its residents."""

    def _populate(self, host: int, residents: Iterable[Resident]) -> None:
        self.on[host], only = tuple(residents), (host,)
        for resident in self.on[host]:
            self.home[resident], self.hosts_of[resident] = host, only

    @abstractmethod
    def eligible(self, shape: Shape) -> Mask:
        """Return the hosts that would pass the filters if they were empty. Equal masks are one object."""

    @abstractmethod
    def why_ineligible(self, shape: Shape, among: Mask) -> tuple[int, Rejection] | None:
        """Return the one of these hosts that passes the most filters when empty, and why it fails."""

    @abstractmethod
    def pinned(self, resident: Resident) -> Reason | None:
        """Return why the resident may not be moved at all."""

    def mismatches(self, resident: Resident) -> Sequence[Mismatch]:
        """Return the rules that tie the resident's destination to its present host."""
        return ()

    @abstractmethod
    def method(self, resident: Resident, host: int) -> Method:
        """Return how the resident would be moved from its home to this host."""

    def allow_cold(self, resident: Resident) -> bool:
        """Let a resident that could not move live move cold, if allowed. Return whether that is new."""
        return False

    def arrival_kind(self, resident: Resident, host: int) -> Hashable:
        """Return a value that is equal for residents whose order of arrival on the host changes nothing."""
        return None

    def is_locked(self, resident: Resident) -> bool:
        return False

    @abstractmethod
    def new_resident(self, name: str, zone: str | None, project: str | None = None) -> Resident:
        """Return a server of this flavor, or a volume of this type, that is on no host yet."""

    @abstractmethod
    def templates(self) -> list[str]:
        """Return the names of the flavors or volume types."""

    @abstractmethod
    def count_fitting(self, resident: Resident, hosts: Rows) -> tuple[Floats, list[str]]:
        """Return how many copies of a new resident these hosts take in turn, and what stops each host."""

    @abstractmethod
    def caveats(self) -> list[str]:
        """Return what could not be checked, for the requests that have been looked at so far."""

    @abstractmethod
    def _take(self, resident: Resident, host: int, moving: bool) -> Floats | Rejection:
        """Run the filters. If they pass, consume the resident's resources and return their amounts."""

    @abstractmethod
    def _release(self, resident: Resident, host: int) -> Floats:
        """Give back the resident's resources, and return their amounts."""

    def _settle(self, host: int) -> None:
        """Take note that the moves to this host have ended."""
        return

    def add(self, resident: Resident, host: int, moving: bool = False) -> Rejection | None:
        """Put the resident on this host too, unless a filter rejects it. `moving` adds an I/O operation."""
        taken = self._take(resident, host, moving)
        if isinstance(taken, Rejection):
            return taken
        self.journal.add_to_column(self.free, host, -taken)
        self.journal.set(self.on, host, (*self.on[host], resident))
        self.journal.set(self.hosts_of, resident, (*self.hosts_of.get(resident, ()), host))
        return None

    def remove(self, resident: Resident, host: int) -> None:
        self.journal.add_to_column(self.free, host, self._release(resident, host))
        self.journal.set(self.on, host, tuple(other for other in self.on[host] if other is not resident))
        self.journal.set(
            self.hosts_of, resident, tuple(each for each in self.hosts_of[resident] if each != host)
        )

    def finish(self, resident: Resident, host: int) -> None:
        """Complete a move that `add` began."""
        self.remove(resident, self.home[resident])
        self.journal.set(self.home, resident, host)
        self._settle(host)

    def destinations(self, resident: Resident) -> Mask:
        """Return the hosts that the resident could move to if they had room."""
        allowed = self.eligible(resident.shape) & self.usable
        if (home := self.home.get(resident)) is not None:
            for mismatch in self.mismatches(resident):
                allowed &= mismatch.allowed
            allowed[home] = False
        return allowed

    def with_room(self, shape: Shape) -> Mask:
        return np.asarray((self.free[shape.rows] >= shape.demand[shape.rows, None]).all(axis=0))

    def utilisation(self, hosts: Rows | slice = slice(None), plus: Floats | None = None) -> Floats:
        """Return the share in use of each host's scarcest main resource, optionally with more in use."""
        used = (self.capacity[:, hosts] - self.free[:, hosts])[self.main_rows]
        if plus is not None:
            used += plus[self.main_rows, None]
        return np.asarray((used * self._per_unit[:, hosts]).max(axis=0, initial=0))

    def members_by_host(self, resident: Resident) -> Floats:
        """Count the other members of the resident's group on each host."""
        members = resident.group.members if resident.group else ()
        hosts = [host for member in members if member is not resident for host in self.hosts_of[member]]
        return np.bincount(np.array(hosts, dtype=np.intp), minlength=len(self.hosts)).astype(np.float64)

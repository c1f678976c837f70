"""What a replay of a history reports, beyond what any simulation does."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Point:
    """The state of the usable hosts just after one request."""

    at: float
    """Seconds, since 1970 if the history has dates."""
    requests: int
    refused: int
    utilisation: float
    """The share in use of the resource that the fleet as a whole is shortest of."""
    stranded: float
    """The share of all vCPUs or gigabytes that is free, but on hosts too full for a request.

    It is an average over the history's requests, in which each counts by its size.
    """
    empty_hosts: int


@dataclass(frozen=True)
class FlavorResult:
    flavor: str
    """The name of the flavor or the volume type."""
    requested: int
    refused: int


@dataclass(frozen=True)
class HistoryResult:
    unit: str
    """What the two amounts count: vCPUs or GB."""
    requested_amount: int
    refused_amount: int
    most_builds_at_once: int
    """The most on any one host."""
    peak_utilisation: float
    mean_stranded: float
    mean_empty_hosts: float
    flavors: list[FlavorResult]
    timeline: list[Point]

    @property
    def refused_share(self) -> float:
        return self.refused_amount / (self.requested_amount or 1)

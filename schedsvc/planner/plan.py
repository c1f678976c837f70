"""The plan format, which the planner writes and `schedsvc apply` reads."""

from typing import Literal

from msgspec import Struct, field

from schedsvc.planner.cloud import Method

FORMAT = 1
Kind = Literal["drain", "maintenance", "make-room", "rebalance", "consolidate"]


class Move(Struct, frozen=True, omit_defaults=True):
    id: str
    source: str = field(name="from")
    destination: str = field(name="to")
    method: Method | None = None
    """None stands for a live migration of a server, or the migration of a volume."""
    request: str = ""
    """The flavor's name, or the volume's size and type."""
    locked: bool = False
    """The server was locked, and the operator allowed it to move."""


class Wave(Struct):
    moves: list[Move] = []
    emptied: list[str] = []
    disable: list[str] | None = None
    """The services to disable before the moves start. With None, `apply` works them out from `emptied`."""


class Stuck(Struct, frozen=True):
    id: str
    host: str | None
    code: str
    reason: str = ""
    fix: str = ""


class HostChange(Struct, frozen=True):
    name: str
    residents_before: int
    residents_after: int
    utilisation_before: float
    utilisation_after: float


class Plan(Struct):
    format: int
    waves: list[Wave]
    stuck: list[Stuck] = []
    kind: Kind | None = None
    service: Literal["compute", "volume"] | None = None
    made_at: str | None = None
    """It tells apart plans with the same moves, whose progress must not be confused."""
    summary: str = ""
    hosts: list[HostChange] = []
    """The hosts that the plan changes."""
    caveats: list[str] = []

    @property
    def moves(self) -> list[Move]:
        return [move for wave in self.waves for move in wave.moves]

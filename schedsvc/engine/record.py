"""The stored record of a scheduling decision. Its size does not depend on the number of hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from schedsvc.engine.contracts import Rejection
from schedsvc.engine.reasons import Obstacle, obstacle_of, sentence
from schedsvc.engine.text import Quoted, plain

MAX_REASONS = 4
MAX_MISSES = 3
MAX_LEADERS = 3
MAX_CAUSES = 3

PLUGIN_ERROR = "plugin_error"
INVALID_REQUEST = "invalid_request"
NO_HOSTS = "no_hosts"

_OPERANDS = ("wanted", "found", "capacity")
_CAPACITY_UNKNOWN = ("no_report_yet", "bad_report", "bad_host_row", "cell_unreachable")
_ZONE_UNREACHABLE = ("zone_offline", "zone_did_not_answer")
_OPENINGS = {
    Obstacle.MISMATCH: "no {noun} matches the request",
    Obstacle.WRONG_ZONE: "{code}",
    Obstacle.TOO_LARGE: "too large, can never fit",
    Obstacle.OUT_OF_SERVICE: "{code}",
    Obstacle.ANTI_AFFINITY: "blocked by anti-affinity",
    Obstacle.FULL: "full for now ({code})",
}


@dataclass(frozen=True, slots=True)
class Miss:
    """The rejection of one host, as an example of `count` hosts that were rejected for the same reason."""

    host: str
    rejection: Rejection
    count: int = 1

    def __str__(self) -> str:
        others = f" and {self.count - 1} more" if self.count > 1 else ""
        return f"{plain(self.host)}{others}: {self.rejection}"

    def as_json(self) -> dict[str, str | int]:
        return {
            "host": plain(self.host),
            "count": self.count,
            "code": plain(self.rejection.code),
            "subject": plain(self.rejection.subject),
            **self.rejection.operands(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Miss:
        operands = {label: Quoted(data[label]) for label in _OPERANDS if label in data}
        return cls(
            data["host"], Rejection(data["code"], data.get("subject", ""), **operands), data.get("count", 1)
        )


def summarise(absences: Mapping[str, Rejection]) -> tuple[Miss, ...]:
    """Return the most common rejection codes, each with the first host that has it."""
    examples: dict[str, tuple[str, Rejection]] = {}
    for name, rejection in absences.items():
        examples.setdefault(rejection.code, (name, rejection))
    counts = Counter(rejection.code for rejection in absences.values())
    return tuple(Miss(*examples[code], count) for code, count in counts.most_common(MAX_REASONS))


@dataclass(frozen=True, slots=True)
class Stage:
    """The effect of one filter or other step: how many hosts there were before and after it, and why."""

    name: str
    before: int
    after: int
    reasons: tuple[Miss, ...] = ()
    skipped: bool = False


@dataclass(frozen=True, slots=True)
class Cause:
    """The reason why some of the hosts that suit a request could not accept it."""

    stage: str
    """The name of the filter, or empty for a host that never reached the filters."""
    miss: Miss

    def __str__(self) -> str:
        rejection, more = self.miss.rejection, self.miss.count - 1
        stage = "" if obstacle_of(rejection.code) is Obstacle.OUT_OF_SERVICE else self.stage
        notes = "; ".join(filter(None, (stage, f"{more:,} more like it" if more else "")))
        return sentence(self.miss.host, rejection) + (f" [{notes}]" if notes else "")


@dataclass(frozen=True, slots=True)
class Diagnosis:
    noun: str
    causes: tuple[Cause, ...]
    """The causes in order of importance."""
    unsuited: int
    """The number of other hosts, all of which suit the request less."""
    roomiest: Miss | None = None
    """The host with the most free capacity, among those that lack nothing but capacity."""

    @property
    def rejection(self) -> Rejection:
        return self.causes[0].miss.rejection

    @property
    def obstacle(self) -> Obstacle:
        return obstacle_of(self.rejection.code)

    @property
    def opening(self) -> str:
        words = _OPENINGS.get(self.obstacle, "no suitable {noun} is allowed")
        return words.format(noun=self.noun, code=Rejection(self.rejection.code))

    @property
    def details(self) -> str:
        clauses = [str(cause) for cause in self.causes]
        if self.unsuited == 1:
            clauses.append(f"the other {self.noun} does not suit the request")
        elif self.unsuited:
            clauses.append(f"the other {self.unsuited:,} {self.noun}s do not suit the request")
        return "; ".join(clauses)

    def as_json(self) -> dict[str, object]:
        causes = [{"stage": cause.stage, **cause.miss.as_json()} for cause in self.causes]
        roomiest = self.roomiest and self.roomiest.as_json()
        return {"noun": self.noun, "causes": causes, "unsuited": self.unsuited, "roomiest": roomiest}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Diagnosis:
        causes = tuple(Cause(cause["stage"], Miss.from_json(cause)) for cause in data["causes"])
        if not causes:
            raise ValueError("a diagnosis needs a cause")
        return cls(
            data["noun"], causes, data["unsuited"], data["roomiest"] and Miss.from_json(data["roomiest"])
        )


@dataclass(frozen=True, slots=True)
class Score:
    weigher: str
    raw: float
    multiplier: float
    weighted: float

    def as_json(self) -> dict[str, str | float]:
        return {
            "weigher": self.weigher,
            "raw": self.raw,
            "multiplier": self.multiplier,
            "weighted": self.weighted,
        }


@dataclass(frozen=True, slots=True)
class Leader:
    host: str
    total: float
    scores: tuple[Score, ...]

    def lead_over(self, other: Leader) -> dict[str, float]:
        """Return this host's weighted score minus the other's, for each weigher."""
        others = {score.weigher: score.weighted for score in other.scores}
        return {score.weigher: score.weighted - others.get(score.weigher, 0) for score in self.scores}


@dataclass(frozen=True, slots=True)
class Record:
    seed: int
    considered: int
    stages: tuple[Stage, ...] = ()
    nearest: tuple[Miss, ...] = ()
    """The hosts that passed the most stages before they were rejected."""
    leaders: tuple[Leader, ...] = ()
    """The highest-ranked hosts, starting with the chosen one."""
    absent: tuple[Miss, ...] = ()
    """The hosts that never reached the filters: down, disabled, or excluded for an invalid report."""
    diagnosis: Diagnosis | None = None
    """Set only if no host was found. Without it, `rejecting_stage` is reported as the cause."""

    @property
    def chosen(self) -> str | None:
        return self.leaders[0].host if self.leaders else None

    @property
    def rejecting_stage(self) -> Stage | None:
        """The stage that removed the last host."""
        return next((stage for stage in self.stages if not stage.after), None)

    @property
    def blames_request(self) -> bool:
        stage = self.rejecting_stage
        return stage is not None and any(miss.rejection.code == INVALID_REQUEST for miss in stage.reasons)

    @property
    def code(self) -> str:
        """The stable code of the reason why no host was chosen."""
        if self.diagnosis is not None:
            return self.diagnosis.rejection.code
        misses = self.rejecting_stage.reasons if self.rejecting_stage else self.absent
        return misses[0].rejection.code if misses else NO_HOSTS

    @property
    def _has_unknown_hosts(self) -> bool:
        return any(miss.rejection.code in _CAPACITY_UNKNOWN + _ZONE_UNREACHABLE for miss in self.absent)

    @property
    def opening(self) -> str:
        """A short summary of the diagnosis. It allows that a host of unknown size might be large enough."""
        assert self.diagnosis is not None
        if self.diagnosis.obstacle is Obstacle.TOO_LARGE and self._has_unknown_hosts:
            return f"too large for every {self.diagnosis.noun} whose size is known"
        return self.diagnosis.opening

    def cause(self) -> str:
        """Describe in one line why no host was chosen."""
        absent = "; ".join(map(str, self.absent))
        if self.diagnosis is not None:
            # An unavailable host whose capabilities are unknown may be the one that the request was for.
            uncertain = self._has_unknown_hosts or (absent and self.diagnosis.obstacle <= Obstacle.WRONG_ZONE)
            line = f"{self.opening}: {self.diagnosis.details}"
            return f"{line}; not considered: {absent}" if uncertain else line
        stage = self.rejecting_stage
        if stage is None:
            return f"no host to consider; {absent}" if absent else "no host to consider"
        misses = self.nearest[:1] if len(stage.reasons) == 1 and self.nearest else stage.reasons
        line = f"{stage.name} removed the last {stage.before} of {self.considered}; "
        line += "; ".join(map(str, misses))
        return f"{line}; not considered: {absent}" if absent else line

    def as_json(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "considered": self.considered,
            "absent": [miss.as_json() for miss in self.absent],
            "stages": [
                {
                    "name": stage.name,
                    "before": stage.before,
                    "after": stage.after,
                    "skipped": stage.skipped,
                    "reasons": [miss.as_json() for miss in stage.reasons],
                }
                for stage in self.stages
            ],
            "nearest": [miss.as_json() for miss in self.nearest],
            "leaders": [
                {
                    "host": plain(leader.host),
                    "total": leader.total,
                    "scores": [score.as_json() for score in leader.scores],
                }
                for leader in self.leaders
            ],
            **({"diagnosis": self.diagnosis.as_json()} if self.diagnosis else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Record:
        def misses(entries: list[Mapping[str, Any]]) -> tuple[Miss, ...]:
            return tuple(map(Miss.from_json, entries))

        stages = [
            Stage(stage["name"], stage["before"], stage["after"], misses(stage["reasons"]), stage["skipped"])
            for stage in data["stages"]
        ]
        leaders = [
            Leader(leader["host"], leader["total"], tuple(Score(**score) for score in leader["scores"]))
            for leader in data["leaders"]
        ]
        nearest, absent = misses(data["nearest"]), misses(data["absent"])
        diagnosis = Diagnosis.from_json(data["diagnosis"]) if "diagnosis" in data else None
        return cls(
            data["seed"], data["considered"], tuple(stages), nearest, tuple(leaders), absent, diagnosis
        )

"""What a decision leaves behind. Its size does not depend on the fleet's."""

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
_FIGURES_UNKNOWN = ("no_report_yet", "bad_report", "bad_host_row", "cell_unreachable")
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
    """One host's rejection, standing for `count` hosts with the same reason."""

    host: str
    rejection: Rejection
    count: int = 1

    def __str__(self) -> str:
        others = f" and {self.count - 1} more" if self.count > 1 else ""
        return f"{plain(self.host)}{others}: {self.rejection}"

    def as_json(self) -> dict[str, Any]:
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
    """The commonest reasons, each with the first host that has it."""
    examples: dict[str, tuple[str, Rejection]] = {}
    for name, why in absences.items():
        examples.setdefault(why.code, (name, why))
    counts = Counter(why.code for why in absences.values())
    return tuple(Miss(*examples[code], count) for code, count in counts.most_common(MAX_REASONS))


@dataclass(frozen=True, slots=True)
class Stage:
    """One step of the funnel."""

    name: str
    before: int
    after: int
    reasons: tuple[Miss, ...] = ()
    skipped: bool = False


@dataclass(frozen=True, slots=True)
class Cause:
    """What stopped some of the hosts that were meant for a request."""

    stage: str
    """Empty for a host that never reached the filters."""
    miss: Miss

    def __str__(self) -> str:
        why, more = self.miss.rejection, self.miss.count - 1
        stage = "" if obstacle_of(why.code) is Obstacle.OUT_OF_SERVICE else self.stage
        notes = "; ".join(filter(None, (stage, f"{more:,} more like it" if more else "")))
        return sentence(self.miss.host, why) + (f" [{notes}]" if notes else "")


@dataclass(frozen=True, slots=True)
class Diagnosis:
    noun: str
    causes: tuple[Cause, ...]
    """The main one first."""
    unsuited: int
    """How many other hosts there were, all further from taking the request."""
    roomiest: Miss | None = None
    """Of the hosts that lack nothing but room."""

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

    def as_json(self) -> dict[str, Any]:
        causes = [{"stage": cause.stage, **cause.miss.as_json()} for cause in self.causes]
        roomiest = self.roomiest and self.roomiest.as_json()
        return {"noun": self.noun, "causes": causes, "unsuited": self.unsuited, "roomiest": roomiest}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Diagnosis:
        causes = tuple(Cause(each["stage"], Miss.from_json(each)) for each in data["causes"])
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


@dataclass(frozen=True, slots=True)
class Leader:
    host: str
    total: float
    scores: tuple[Score, ...]

    def lead_over(self, other: Leader) -> dict[str, float]:
        """By weigher."""
        theirs = {score.weigher: score.weighted for score in other.scores}
        return {score.weigher: score.weighted - theirs.get(score.weigher, 0) for score in self.scores}


@dataclass(frozen=True, slots=True)
class Record:
    seed: int
    considered: int
    stages: tuple[Stage, ...] = ()
    nearest: tuple[Miss, ...] = ()
    """The hosts that got furthest before they were rejected."""
    leaders: tuple[Leader, ...] = ()
    """The best hosts, the chosen one first."""
    absent: tuple[Miss, ...] = ()
    """Hosts that never reached the filters: down, disabled, or set aside for a bad report."""
    diagnosis: Diagnosis | None = None
    """Only of a refusal. Without one, the end of the funnel stands as the cause."""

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
        """Why nothing was chosen, as a stable name."""
        if self.diagnosis is not None:
            return self.diagnosis.rejection.code
        misses = self.rejecting_stage.reasons if self.rejecting_stage else self.absent
        return misses[0].rejection.code if misses else NO_HOSTS

    @property
    def _has_unknown_hosts(self) -> bool:
        return any(miss.rejection.code in _FIGURES_UNKNOWN for miss in self.absent)

    @property
    def opening(self) -> str:
        """The diagnosis in a few words. A host whose figures are unknown might be large enough."""
        assert self.diagnosis is not None
        if self.diagnosis.obstacle is Obstacle.TOO_LARGE and self._has_unknown_hosts:
            return f"too large for every {self.diagnosis.noun} whose size is known"
        return self.diagnosis.opening

    def cause(self) -> str:
        """Why nothing was chosen, in one line."""
        absent = "; ".join(map(str, self.absent))
        if self.diagnosis is not None:
            # A host that is away, and of which nothing is known, may be the one that was meant.
            doubtful = self._has_unknown_hosts or (absent and self.diagnosis.obstacle <= Obstacle.WRONG_ZONE)
            line = f"{self.opening}: {self.diagnosis.details}"
            return f"{line}; not considered: {absent}" if doubtful else line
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
                    "scores": [
                        {
                            "weigher": s.weigher,
                            "raw": s.raw,
                            "multiplier": s.multiplier,
                            "weighted": s.weighted,
                        }
                        for s in leader.scores
                    ],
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
            Stage(each["name"], each["before"], each["after"], misses(each["reasons"]), each["skipped"])
            for each in data["stages"]
        ]
        leaders = [
            Leader(each["host"], each["total"], tuple(Score(**score) for score in each["scores"]))
            for each in data["leaders"]
        ]
        nearest, absent = misses(data["nearest"]), misses(data["absent"])
        diagnosis = Diagnosis.from_json(data["diagnosis"]) if "diagnosis" in data else None
        return cls(
            data["seed"], data["considered"], tuple(stages), nearest, tuple(leaders), absent, diagnosis
        )

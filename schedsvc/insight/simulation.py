"""Place a workload on a snapshot, one request after another. Nothing is ever deleted."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.fleet import Floats
from schedsvc.engine.text import quoted
from schedsvc.frontends import offline
from schedsvc.insight import explain, export, hints
from schedsvc.snapshot import case_keys, case_requests
from schedsvc.snapshot.cases import CaseError, expect
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.sandbox import MAX_COUNT, Sandbox, spellings

MAX_ITEMS = 1000

_MOST_SAMPLES = 200
_NAMED = {"volume": ("volume_type", "volume type"), "compute": ("flavor", "flavor")}


@dataclass(frozen=True, slots=True)
class Item:
    request: dict[str, Any]
    count: int


@dataclass(frozen=True, slots=True)
class Balance:
    """Of the working hosts' fullness, from 0 to 1."""

    least: float
    mean: float
    most: float
    deviation: float

    @classmethod
    def of(cls, fullness: Floats) -> "Balance | None":
        known = fullness[~np.isnan(fullness)]
        return cls(*(float(f(known)) for f in (np.min, np.mean, np.max, np.std))) if len(known) else None


@dataclass
class Run:
    label: str
    noun: str
    plugins: dict[str, list[str]]
    names: list[str]
    before: Floats
    """Each host's fullness; NaN where that is unknown or the host takes no work."""
    after: Floats
    by_host: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    first_refusal: int | None = None
    caveats: list[str] = field(default_factory=list)
    samples: list[tuple[int, int, float]] = field(default_factory=list)
    """Requests made, requests refused, and the deviation of fullness."""

    @property
    def placed(self) -> int:
        return self.by_host.total()

    @property
    def refused(self) -> int:
        return self.causes.total()


def menu_of(snapshot: dict[str, Any]) -> dict[str, dict[str, Any]]:
    key = export.MENUS[kind := offline.kind_of(snapshot)]
    return case_requests.menu(kind, snapshot.get(key), key)


def read_workload(workload: dict[str, Any], snapshot: dict[str, Any]) -> list[Item]:
    """Requests as in a case, each with a `count`. A type or flavor may be the name of one in the snapshot."""
    case_keys.require(workload, case_keys.WORKLOAD, "the workload")
    key, what = _NAMED[offline.kind_of(snapshot)]
    entries, menu, items = expect(workload.get("requests"), list, "requests"), menu_of(snapshot), []
    if not 0 < len(entries) <= MAX_ITEMS:
        raise CaseError(f"requests must have from 1 to {MAX_ITEMS:,} entries, not {len(entries):,}")
    for index, entry in enumerate(entries):
        request = dict(expect(entry, dict, f"requests[{index}]"))
        for misspelt in (each for each in request if each != "count" and case_keys.meant(each, ["count"])):
            case_keys.require({misspelt: None}, ["count"], f"requests[{index}]")
        count = expect(request.pop("count", 1), int, f"requests[{index}].count")
        if count < 1:
            raise CaseError(f"requests[{index}].count must be at least 1, not {count}")
        if isinstance(request.get(key), str):
            request[key] = export.pick(menu, request[key].strip(), what)
        items.append(Item(request, count))
    if (total := sum(item.count for item in items)) > MAX_COUNT:
        raise CaseError(f"the counts add up to {total:,}, over the limit of {MAX_COUNT:,}")
    return items


def prepare(
    snapshot: dict[str, Any], files: Sequence[str], without: Sequence[str], changes: Sequence[str] = ()
) -> Sandbox[Any]:
    sandbox = offline.sandbox(snapshot, files, changes)
    names = {member.name: spellings(member.name) for member in sandbox.members()}
    for pattern in without:
        gone = [name for name, forms in names.items() if any(fnmatchcase(form, pattern) for form in forms)]
        if not gone:
            close = hints.near_match(pattern, (form for forms in names.values() for form in forms))
            raise CaseError(
                f"no {sandbox.noun} matches {quoted(pattern)}" + f"; did you mean {close}?" * bool(close)
            )
        sandbox.remove(gone)
    if isinstance(sandbox, HostSandbox):
        sandbox.assume_inventories()
    return sandbox


def read_requests(sandbox: Sandbox[Any], items: Sequence[Item], seed: int) -> list[Any]:
    requests = []
    for index, item in enumerate(items):
        try:
            requests.append(sandbox.read(item.request, (seed * MAX_ITEMS + index) * MAX_COUNT))
            sandbox.require_zone(requests[-1])
        except (CaseError, InvalidRequest) as error:
            raise CaseError(
                f"requests[{index}]: {str(error).removeprefix('request.').removeprefix('request ')}"
            ) from None
    return requests


def _fullness(sandbox: Sandbox[Any], name: str) -> float:
    member = sandbox.member(name)
    return math.nan if member.trouble or member.fullness is None else member.fullness


def arrivals(items: Sequence[Item], seed: int) -> list[int]:
    """Which item each request is of. They are mixed, as they would be in life."""
    order = [index for index, item in enumerate(items) for _ in range(item.count)]
    random.Random(seed).shuffle(order)
    return order


def run(
    label: str, sandbox: Sandbox[Any], requests: list[Any], order: Sequence[int], tick: Callable[[], object]
) -> Run:
    names = [member.name for member in sandbox.members()]
    positions = {name: index for index, name in enumerate(names)}
    before = np.array([_fullness(sandbox, name) for name in names], dtype=np.float64)
    policy = sandbox.policy
    plugins = {
        "filters": [name for name, _ in policy.filters],
        "weighers": [name for name, _ in policy.weighers],
    }
    result, stride = (
        Run(label, sandbox.noun, plugins, names, before, before.copy()),
        -(-len(order) // _MOST_SAMPLES),
    )

    result.caveats = offline.caveats(sandbox, requests)

    def sample(made: int) -> None:
        balance = Balance.of(result.after)
        result.samples.append((made, result.refused, balance.deviation if balance else 0))

    causes: dict[tuple[int, str], str] = {}
    sample(0)
    for made, index in enumerate(order, 1):
        record, requests[index] = sandbox.take(requests[index])
        if record.chosen:
            result.by_host[record.chosen] += 1
            result.after[positions[record.chosen]] = _fullness(sandbox, record.chosen)
        else:
            if (key := (index, record.code)) not in causes:
                causes[key] = explain.title(sandbox.decide(requests[index]).entry)
            result.causes[causes[key]] += 1
            result.first_refusal = result.first_refusal or made
        if not made % stride or made == len(order):
            sample(made)
        tick()
    return result

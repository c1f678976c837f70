"""Place a workload on a snapshot, one request after another. No volume or server is ever deleted."""

import math
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest, R
from schedsvc.engine.fleet import Floats
from schedsvc.engine.text import quoted
from schedsvc.insight import explain, hints
from schedsvc.insight.history_result import HistoryResult
from schedsvc.snapshot import case_keys, case_requests
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.sandbox import MAX_COUNT, Sandbox, aliases

MAX_ITEMS = 1000

_MAX_SAMPLES = 200
_TEMPLATE_KEYS = {"volume": ("volume_type", "volume type"), "compute": ("flavor", "flavor")}


@dataclass(frozen=True, slots=True)
class WorkloadItem:
    request: dict[str, object]
    count: int


@dataclass(frozen=True, slots=True)
class Balance:
    """Statistics of the usable hosts' utilisation, each from 0 to 1."""

    least: float
    mean: float
    most: float
    deviation: float

    @classmethod
    def of(cls, utilisation: Floats) -> "Balance | None":
        known = utilisation[~np.isnan(utilisation)]
        return cls(*(float(f(known)) for f in (np.min, np.mean, np.max, np.std))) if len(known) else None


@dataclass(frozen=True)
class HostResult:
    name: str
    placed: int
    before: float | None
    after: float | None


@dataclass(frozen=True)
class Displaced:
    """What became of the servers or volumes of the hosts that were left out."""

    placed: int = 0
    refused: int = 0


@dataclass(frozen=True)
class RunView:
    label: str
    filters: list[str]
    weighers: list[str]
    placed: int
    refused: int
    first_refusal: int | None
    causes: dict[str, int]
    caveats: list[str]
    balance_before: Balance | None
    balance: Balance | None
    hosts: list[HostResult]
    displaced: Displaced
    history: HistoryResult | None


@dataclass(frozen=True)
class SimulationView:
    requests: int
    seed: int
    runs: list[RunView]


@dataclass
class Run:
    label: str
    noun: str
    filters: list[str]
    weighers: list[str]
    names: list[str]
    before: Floats
    """Each host's utilisation, or NaN if it is unknown or the host is unusable."""
    after: Floats
    by_host: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    first_refusal: int | None = None
    caveats: list[str] = field(default_factory=list)
    displaced: Displaced = Displaced()
    history: HistoryResult | None = None
    samples: list[tuple[int, int, float]] = field(default_factory=list)
    """Points for the plots: requests made, requests refused, and the standard deviation of utilisation."""

    @property
    def placed(self) -> int:
        return self.by_host.total()

    @property
    def refused(self) -> int:
        return self.causes.total()

    def view(self) -> RunView:
        shares = np.stack([self.before, self.after], axis=1).tolist()
        hosts = [
            HostResult(name, self.by_host[name], *(None if math.isnan(s) else round(s, 6) for s in pair))
            for name, pair in zip(self.names, shares, strict=True)
        ]
        return RunView(
            self.label,
            self.filters,
            self.weighers,
            self.placed,
            self.refused,
            self.first_refusal,
            dict(self.causes.most_common()),
            self.caveats,
            Balance.of(self.before),
            Balance.of(self.after),
            hosts,
            self.displaced,
            self.history,
        )


def read_workload(
    workload: Mapping[str, object], snapshot: Mapping[str, object], kind: str
) -> list[WorkloadItem]:
    """Read requests in the case format, each with a `count`. A type or flavor may be given by name."""
    case_keys.require(workload, case_keys.WORKLOAD, "the workload")
    key, what = _TEMPLATE_KEYS[kind]
    entries = fields.sequence(workload.get("requests"), "requests")
    known, items = case_requests.flavors_or_types(snapshot), []
    if not 0 < len(entries) <= MAX_ITEMS:
        raise CaseError(f"requests must have from 1 to {MAX_ITEMS:,} entries, not {len(entries):,}")
    for index, entry in enumerate(entries):
        request = dict(fields.mapping(entry, path := f"requests[{index}]"))
        count = request.pop("count", 1)
        case_keys.require(
            {name: None for name in request if case_keys.closest(name, ["count"])}, ["count"], path
        )
        items.append(WorkloadItem(request, fields.whole(count, f"{path}.count", least=1)))
        if isinstance(name := request.get(key), str):
            request[key] = case_requests.find(known, name.strip(), what)
    if (total := sum(item.count for item in items)) > MAX_COUNT:
        raise CaseError(f"the counts add up to {total:,}, over the limit of {MAX_COUNT:,}")
    return items


def prepare(
    sandbox: Sandbox[R], without: Sequence[str], templates: Mapping[str, Mapping[str, object]]
) -> Displaced:
    """Remove the hosts that match a pattern in `without`, and place what they held on the others."""
    removed: dict[str, None] = {}
    names = {host.name: aliases(host.name) for host in sandbox.host_views()}
    for pattern in without:
        matches = [name for name, forms in names.items() if any(fnmatchcase(form, pattern) for form in forms)]
        if not matches:
            close = hints.near_match(pattern, (form for forms in names.values() for form in forms))
            suggestion = f"; did you mean {close}?" if close else ""
            raise CaseError(f"no {sandbox.noun} matches {quoted(pattern)}{suggestion}")
        sandbox.remove(matches)
        removed.update(dict.fromkeys(matches))
    sandbox.assume_inventories()
    placed = sandbox.fleet_view().place_residents(list(removed), templates)
    return Displaced(placed.count(True), placed.count(False))


def read_requests(sandbox: Sandbox[R], items: Sequence[WorkloadItem], seed: int) -> list[R]:
    requests = []
    for index, item in enumerate(items):
        try:
            requests.append(sandbox.read(item.request, (seed * MAX_ITEMS + index) * MAX_COUNT))
            sandbox.require_zone(requests[-1])
        except (CaseError, InvalidRequest) as error:
            problem = str(error).removeprefix("request.").removeprefix("request ")
            raise CaseError(f"requests[{index}]: {problem}") from None
    return requests


def _utilisation(sandbox: Sandbox[R], name: str) -> float:
    host = sandbox.host_view(name)
    return math.nan if host.problem or host.fullness is None else host.fullness


def utilisations(sandbox: Sandbox[R], names: Sequence[str]) -> Floats:
    return np.array([_utilisation(sandbox, name) for name in names], dtype=np.float64)


def new_run(label: str, sandbox: Sandbox[R]) -> Run:
    names = [host.name for host in sandbox.hosts()]
    before = utilisations(sandbox, names)
    filters = [name for name, _ in sandbox.policy.filters]
    weighers = [name for name, _ in sandbox.policy.weighers]
    return Run(label, sandbox.noun, filters, weighers, names, before, before.copy())


def arrivals(items: Sequence[WorkloadItem], seed: int) -> list[int]:
    """Return the index of the workload item of each request, shuffled as real arrivals would be."""
    order = [index for index, item in enumerate(items) for _ in range(item.count)]
    random.Random(seed).shuffle(order)
    return order


def run(
    label: str, sandbox: Sandbox[R], requests: list[R], order: Sequence[int], tick: Callable[[], object]
) -> Run:
    result = new_run(label, sandbox)
    positions = {name: index for index, name in enumerate(result.names)}
    stride = math.ceil(len(order) / _MAX_SAMPLES)

    def sample(sent: int) -> None:
        balance = Balance.of(result.after)
        result.samples.append((sent, result.refused, balance.deviation if balance else 0))

    causes: dict[tuple[int, str], str] = {}
    sample(0)
    for sent, index in enumerate(order, 1):
        record, requests[index] = sandbox.place(requests[index])
        if record.chosen:
            result.by_host[record.chosen] += 1
            result.after[positions[record.chosen]] = _utilisation(sandbox, record.chosen)
        else:
            if (key := (index, record.code)) not in causes:
                causes[key] = explain.title(sandbox.decide(requests[index]).entry)
            result.causes[causes[key]] += 1
            result.first_refusal = result.first_refusal or sent
        if not sent % stride or sent == len(order):
            sample(sent)
        tick()
    return result

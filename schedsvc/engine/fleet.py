"""Hold hosts in memory as typed objects, and derive cached NumPy columns from them on demand."""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

# Tenants choose some column keys, through hints, so both caches are bounded.
_MAX_COLUMNS = 128
_MAX_RULES_PER_COLUMN = 128


class Named(Protocol):
    @property
    def name(self) -> str: ...


H = TypeVar("H", bound=Named)
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
D = TypeVar("D", bound=np.generic)


def _cached(cache: OrderedDict[Hashable, T], key: Hashable, make: Callable[[], T], limit: int) -> T:
    if key in cache:
        cache.move_to_end(key)
    else:
        cache[key] = make()
        if len(cache) > limit:
            cache.popitem(last=False)
    return cache[key]


def _grown(array: NDArray[D], size: int, fill: float) -> NDArray[D]:
    if len(array) >= size:
        return array
    return np.concatenate([array, np.full(size - len(array), fill, dtype=array.dtype)])


class _Column(Generic[H, D]):
    def __init__(self, read: Callable[[H], float], dtype: type[D]) -> None:
        self.read = read
        self.values: NDArray[D] = np.empty(0, dtype=dtype)
        self.changes_seen = -1
        self.only_value: D | None = None
        """The value that all hosts share, if they are known to. That is so for most columns."""

    def copy(self) -> Self:
        other = copy.copy(self)
        other.values = self.values.copy()
        return other

    def at(self, rows: Rows) -> NDArray[D]:
        if self.only_value is not None:
            return np.full(len(rows), self.only_value)
        # The rows are always in range, and clipping is cheaper than a bounds check.
        return self.values.take(rows, mode="clip")


class _Groups(_Column[H, np.intp]):
    """A column of small integers, equal where the hosts' keys are equal."""

    def __init__(self, key: Callable[[H], Hashable]) -> None:
        super().__init__(self._group_of, np.intp)
        self._key = key
        self.numbers: dict[Hashable, int] = {}
        self.examples: list[H] = []
        self.keys: list[Any] = []
        self.results: OrderedDict[Hashable, Floats] = OrderedDict()

    def copy(self) -> Self:
        other = super().copy()
        other.read = other._group_of
        other.numbers, other.examples, other.keys = dict(self.numbers), list(self.examples), list(self.keys)
        other.results = OrderedDict((rule, results.copy()) for rule, results in self.results.items())
        return other

    def _group_of(self, host: H) -> int:
        number = self.numbers.setdefault(key := self._key(host), len(self.examples))
        if number == len(self.examples):
            self.examples.append(host)
            self.keys.append(key)
        else:
            # The newest example lets go of the host's earlier versions.
            self.examples[number] = host
        return number


class Fleet(Generic[H]):
    """A set of hosts, indexed by name. Changing one host takes constant time."""

    def __init__(self) -> None:
        self._slots: list[H | None] = []
        self._sort_keys: list[tuple[int, int]] = []
        self._slot_by_name: dict[str, int] = {}
        self._free_slots: list[int] = []
        self._ordered: Rows | None = None
        self._columns: OrderedDict[Hashable, _Column[H, Any]] = OrderedDict()
        self._changes: list[int] = []
        self._changes_dropped = 0

    def copy(self) -> Fleet[H]:
        """Return a fleet with the same hosts and cached columns, which then changes independently."""
        other = copy.copy(self)
        other._slots, other._sort_keys = list(self._slots), list(self._sort_keys)
        other._slot_by_name, other._free_slots = dict(self._slot_by_name), list(self._free_slots)
        other._columns = OrderedDict((key, column.copy()) for key, column in self._columns.items())
        other._changes = list(self._changes)
        return other

    def get(self, name: str) -> H | None:
        slot = self._slot_by_name.get(name)
        return None if slot is None else self._slots[slot]

    def put(self, host: H, place: tuple[int, int] | None = None) -> None:
        """Add or replace a host. Ties go to the lowest `place`; without one, a host keeps its old place."""
        slot = self._slot_by_name.get(host.name)
        if slot is None:
            if not self._free_slots:
                self._free_slots.append(len(self._slots))
                self._slots.append(None)
                self._sort_keys.append((0, 0))
            slot = self._slot_by_name[host.name] = self._free_slots.pop()
            self._sort_keys[slot] = (0, slot)
            self._ordered = None
        if place is not None and place != self._sort_keys[slot]:
            self._sort_keys[slot] = place
            self._ordered = None
        self._slots[slot] = host
        self._changes.append(slot)
        if len(self._changes) > 2 * len(self._slots) + 64:
            self._changes_dropped += len(self._changes)
            self._changes.clear()

    def remove(self, name: str) -> None:
        slot = self._slot_by_name.pop(name, None)
        if slot is not None:
            self._slots[slot] = None
            self._free_slots.append(slot)
            self._ordered = None

    def hosts(self) -> Hosts[H]:
        """Return every host in tie-breaking order. The view is valid until the fleet next changes."""
        if self._ordered is None:
            slots = sorted(self._slot_by_name.values(), key=self._sort_keys.__getitem__)
            self._ordered = np.array(slots, dtype=np.intp)
        return Hosts(self, self._ordered)

    def _numbers(self, read: Callable[[H], float]) -> _Column[H, np.float64]:
        column = _cached(self._columns, read, lambda: _Column(read, np.float64), _MAX_COLUMNS)
        self._refresh(column)
        return column

    def _groups(self, key: Callable[[H], Hashable]) -> _Groups[H]:
        name = (_Groups, key)
        groups = cast("_Groups[H]", _cached(self._columns, name, lambda: _Groups(key), _MAX_COLUMNS))
        if len(groups.examples) > 2 * len(self._slots) + 64:
            # Start again, because most of the groups have no host left.
            groups = self._columns[name] = _Groups(key)
        self._refresh(groups)
        return groups

    def _refresh(self, column: _Column[H, D]) -> None:
        latest = self._changes_dropped + len(self._changes)
        if column.changes_seen == latest:
            return
        start = column.changes_seen - self._changes_dropped
        stale: Iterable[int] = range(len(self._slots)) if start < 0 else set(self._changes[start:])
        column.values = _grown(column.values, len(self._slots), 0)
        for slot in stale:
            if (host := self._slots[slot]) is not None:
                column.values[slot] = column.read(host)
                if column.only_value is not None and column.values[slot] != column.only_value:
                    column.only_value = None
        if start < 0 and self._slot_by_name:
            used = column.values.take(list(self._slot_by_name.values()))
            column.only_value = used[0] if (used == used[0]).all() else None
        column.changes_seen = latest


class Hosts(Generic[H]):
    """An ordered view of some of a fleet's hosts. Each array that it returns has one entry per host."""

    __slots__ = ("_fleet", "_rows")

    def __init__(self, fleet: Fleet[H], rows: Rows) -> None:
        self._fleet = fleet
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> H:
        return cast("H", self._fleet._slots[self._rows[index]])

    def __iter__(self) -> Iterator[H]:
        slots = cast("list[H]", self._fleet._slots)
        return (slots[row] for row in self._rows.tolist())

    def where(self, keep: Mask) -> Hosts[H]:
        return Hosts(self._fleet, self._rows.compress(keep))

    def whole_fleet(self) -> Hosts[H]:
        return self._fleet.hosts()

    def within(self, others: Hosts[H]) -> Mask:
        """Return a mask of the `others` that are in this view. Both must be views of the same fleet."""
        present = np.zeros(len(self._fleet._slots), dtype=np.bool_)
        present[self._rows] = True
        return present[others._rows]

    def named(self, names: Iterable[str]) -> Mask:
        """Return a mask of the hosts that have one of these names."""
        slots = self._fleet._slot_by_name
        wanted = np.zeros(len(self._fleet._slots), dtype=np.bool_)
        wanted[[slots[name] for name in names if name in slots]] = True
        return wanted.take(self._rows, mode="clip")

    def column(self, read: Callable[[H], float]) -> Floats:
        """Return `read(host)` for each host. A value is cached until its host changes.

        `read` is the cache key, so it must be a long-lived function that depends only on the host.
        """
        return self._fleet._numbers(read).at(self._rows)

    def forget(self, read: Callable[[H], float]) -> None:
        """Drop a column that will not be asked for again."""
        self._fleet._columns.pop(read, None)

    def per_value(
        self, key: Callable[[H], Hashable], rule: Callable[[H], float], remember: Hashable | None = None
    ) -> Floats:
        """Return `rule(host)` for each host, calling it only once for each distinct `key(host)`.

        `key` is cached like the argument of `column`, and must cover all that `rule` reads of a host.
        If `remember` is given, it must identify the rule, and the results are cached for later requests.
        """
        groups = self._fleet._groups(key)
        return self._per_group(groups, lambda numbers: [rule(groups.examples[n]) for n in numbers], remember)

    def per_values(
        self, key: Callable[[H], K], rule: Callable[[list[K]], Floats], remember: Hashable | None = None
    ) -> Floats:
        """Do as `per_value` does, with one call of `rule` for all the keys whose result is not cached."""
        groups = self._fleet._groups(key)
        return self._per_group(groups, lambda numbers: rule([groups.keys[n] for n in numbers]), remember)

    def _per_group(
        self,
        groups: _Groups[H],
        rule: Callable[[list[int]], Sequence[float] | Floats],
        remember: Hashable | None,
    ) -> Floats:
        numbers = groups.at(self._rows)
        results: Floats = np.empty(0)
        if remember is not None:
            results = _cached(groups.results, remember, lambda: results, _MAX_RULES_PER_COLUMN)
        results = _grown(results, len(groups.examples), np.nan)
        missing = np.isnan(results)
        if missing.any():
            missing &= np.bincount(numbers, minlength=len(results)) > 0
            if wanted := np.flatnonzero(missing).tolist():
                results[wanted] = rule(wanted)
            if remember is not None:
                groups.results[remember] = results
        return results.take(numbers, mode="clip")

    def looked_up(self, key: Callable[[H], Hashable], table: Mapping[K, float]) -> Floats:
        """Return `table.get(key(host), 0)` for each host. `key` is cached like the argument of `column`."""
        groups = self._fleet._groups(key)
        results = np.zeros(len(groups.examples))
        for value, result in table.items():
            if (number := groups.numbers.get(value)) is not None:
                results[number] = result
        return results.take(groups.at(self._rows), mode="clip")

    def among(self, key: Callable[[H], Hashable], values: Iterable[Hashable]) -> Mask:
        """Return a mask of the hosts whose `key(host)` is one of `values`."""
        return self.looked_up(key, dict.fromkeys(values, 1)).astype(np.bool_)

    def having(
        self, key: Callable[[H], Hashable], test: Callable[[H], bool], remember: Hashable | None = None
    ) -> Mask:
        """Return a mask of the hosts that pass `test`, which is called and cached as in `per_value`."""
        return self.per_value(key, test, remember).astype(np.bool_)

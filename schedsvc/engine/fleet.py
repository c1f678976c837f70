"""The hosts in memory. Typed rows are the truth; NumPy columns derive from them on demand."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, Protocol, TypeVar, cast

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


def _cached(cache: OrderedDict[Hashable, T], key: Hashable, make: Callable[[], T], limit: int) -> T:
    if key in cache:
        cache.move_to_end(key)
    else:
        cache[key] = make()
        if len(cache) > limit:
            cache.popitem(last=False)
    return cache[key]


def _grown(array: NDArray[Any], size: int, fill: float) -> NDArray[Any]:
    if len(array) >= size:
        return array
    return np.concatenate([array, np.full(size - len(array), fill, dtype=array.dtype)])


class _Column(Generic[H]):
    def __init__(self, read: Callable[[H], Any], dtype: type = np.float64) -> None:
        self.read = read
        self.values: NDArray[Any] = np.empty(0, dtype=dtype)
        self.changes_seen = -1
        self.only_value: Any = None
        """Set while every host is known to have the same value, as most have for most columns."""

    def at(self, rows: Rows) -> NDArray[Any]:
        if self.only_value is not None:
            return np.full(len(rows), self.only_value)
        # The rows are the fleet's own, and clipping is cheaper than checking them.
        return self.values.take(rows, mode="clip")


class _Groups(_Column[H]):
    """A column of small integers, equal where the hosts' keys are equal."""

    def __init__(self, key: Callable[[H], Hashable]) -> None:
        super().__init__(self._group_of, np.intp)
        self._key = key
        self.numbers: dict[Hashable, int] = {}
        self.examples: list[H] = []
        self.answers: OrderedDict[Hashable, Floats] = OrderedDict()

    def _group_of(self, host: H) -> int:
        number = self.numbers.setdefault(self._key(host), len(self.examples))
        if number == len(self.examples):
            self.examples.append(host)
        return number


class Fleet(Generic[H]):
    """Hosts by name. Changing one costs the same whatever the fleet's size."""

    def __init__(self) -> None:
        self._slots: list[H | None] = []
        self._places: list[tuple[int, int]] = []
        self._slot_by_name: dict[str, int] = {}
        self._vacant: list[int] = []
        self._ordered: Rows | None = None
        self._columns: OrderedDict[Hashable, _Column[H]] = OrderedDict()
        self._changes: list[int] = []
        self._changes_dropped = 0

    def get(self, name: str) -> H | None:
        slot = self._slot_by_name.get(name)
        return None if slot is None else self._slots[slot]

    def put(self, host: H, place: tuple[int, int] | None = None) -> None:
        """Add or replace a host. Ties go to the lowest `place`, which a replacement may leave as it is."""
        slot = self._slot_by_name.get(host.name)
        if slot is None:
            if not self._vacant:
                self._vacant.append(len(self._slots))
                self._slots.append(None)
                self._places.append((0, 0))
            slot = self._slot_by_name[host.name] = self._vacant.pop()
            self._places[slot] = (0, slot)
            self._ordered = None
        if place is not None and place != self._places[slot]:
            self._places[slot] = place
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
            self._vacant.append(slot)
            self._ordered = None

    def hosts(self) -> Hosts[H]:
        """Every host, in tie-breaking order. The view is good until the fleet next changes."""
        if self._ordered is None:
            slots = sorted(self._slot_by_name.values(), key=self._places.__getitem__)
            self._ordered = np.array(slots, dtype=np.intp)
        return Hosts(self, self._ordered)

    def _numbers(self, read: Callable[[H], float]) -> _Column[H]:
        column = _cached(self._columns, read, lambda: _Column(read), _MAX_COLUMNS)
        self._catch_up(column)
        return column

    def _groups(self, key: Callable[[H], Hashable]) -> _Groups[H]:
        name = (_Groups, key)
        groups = cast("_Groups[H]", _cached(self._columns, name, lambda: _Groups(key), _MAX_COLUMNS))
        if len(groups.examples) > 2 * len(self._slots) + 64:
            # Mostly values that no host has any more.
            groups = self._columns[name] = _Groups(key)
        self._catch_up(groups)
        return groups

    def _catch_up(self, column: _Column[H]) -> None:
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
    """Some of a fleet's hosts, in order. Every array it returns has one entry for each."""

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

    def named(self, names: Iterable[str]) -> Mask:
        """True for the hosts with one of these names."""
        slots = self._fleet._slot_by_name
        wanted = np.zeros(len(self._fleet._slots), dtype=np.bool_)
        wanted[[slots[name] for name in names if name in slots]] = True
        return wanted.take(self._rows, mode="clip")

    def column(self, read: Callable[[H], float]) -> Floats:
        """`read(host)`, remembered until that host changes.

        `read` is the cache key, so it must be one long-lived function of the host alone.
        """
        return self._fleet._numbers(read).at(self._rows)

    def per_value(
        self, key: Callable[[H], Hashable], rule: Callable[[H], float], remember: Hashable | None = None
    ) -> Floats:
        """`rule(host)`, called for only one host of each distinct `key(host)`.

        `key` is cached like the argument of `column`, and must cover all that `rule` reads of a host.
        With `remember`, which must identify the rule, the answers are kept for later requests.
        """
        groups = self._fleet._groups(key)
        numbers = groups.at(self._rows)
        answers: Floats = np.empty(0)
        if remember is not None:
            answers = _cached(groups.answers, remember, lambda: answers, _MAX_RULES_PER_COLUMN)
        answers = _grown(answers, len(groups.examples), np.nan)
        unanswered = np.isnan(answers)
        if unanswered.any():
            unanswered &= np.bincount(numbers, minlength=len(answers)) > 0
            for number in np.flatnonzero(unanswered).tolist():
                answers[number] = rule(groups.examples[number])
            if remember is not None:
                groups.answers[remember] = answers
        return answers.take(numbers, mode="clip")

    def looked_up(self, key: Callable[[H], Hashable], table: Mapping[Any, float]) -> Floats:
        """`table.get(key(host), 0)`, at the cost of the table's size. `key` is cached as in `column`."""
        groups = self._fleet._groups(key)
        answers = np.zeros(len(groups.examples))
        for value, answer in table.items():
            if (number := groups.numbers.get(value)) is not None:
                answers[number] = answer
        return answers.take(groups.at(self._rows), mode="clip")

    def among(self, key: Callable[[H], Hashable], values: Iterable[Hashable]) -> Mask:
        """True where `key(host)` is one of `values`."""
        return self.looked_up(key, dict.fromkeys(values, 1)).astype(np.bool_)

    def having(
        self, key: Callable[[H], Hashable], test: Callable[[H], bool], remember: Hashable | None = None
    ) -> Mask:
        """`per_value` for a yes-or-no rule."""
        return self.per_value(key, test, remember).astype(np.bool_)

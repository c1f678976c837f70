"""Record changes to the planner's state, so that an attempt that fails can be undone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from schedsvc.engine.fleet import Floats

K = TypeVar("K")
V = TypeVar("V")

_MISSING = object()


class Journal:
    def __init__(self) -> None:
        self._old_values: list[tuple[Any, object, object]] = []

    def set(self, values: dict[K, V], key: K, value: V) -> None:
        self._old_values.append((values, key, values.get(key, _MISSING)))
        values[key] = value

    def discard(self, values: dict[K, V], key: K) -> None:
        if key in values:
            self._old_values.append((values, key, values.pop(key)))

    def add_to_column(self, matrix: Floats, column: int, amounts: Floats) -> None:
        where = np.s_[:, column]
        self._old_values.append((matrix, where, old := matrix[where].copy()))
        matrix[where] = old + amounts

    def mark(self) -> int:
        return len(self._old_values)

    def undo(self, mark: int) -> None:
        """Undo every change made since `mark` was taken."""
        while len(self._old_values) > mark:
            values, key, old = self._old_values.pop()
            if old is _MISSING:
                del values[key]
            else:
                values[key] = old

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undo every change that is made inside the block."""
        mark = self.mark()
        try:
            yield
        finally:
            self.undo(mark)

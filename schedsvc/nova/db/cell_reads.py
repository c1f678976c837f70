"""Read from several cells in parallel. A cell that fails is reported, and never treated as empty."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, wait
from typing import TypeVar

from sqlalchemy import exc

from schedsvc.nova.db.cells import QUICK_LISTING_SECONDS, Cell
from schedsvc.store import database

T = TypeVar("T")

_PROBE_AFTER_SECONDS = 1.0
_POLL_SECONDS = 0.25


class CellUnavailable(Exception):
    def __init__(self, cell: Cell, why: str) -> None:
        super().__init__(f"cannot read the database of cell {cell.name}: {why}")
        self.why = why


class CellReads:
    """Runs the cell database reads of one request.

    It waits up to `cell_timeout` for a cell that the request needs. Any other cell is skipped as soon as its
    database stops responding or returns an error. A cell that has failed is not queried again.
    """

    def __init__(self, failures: Mapping[Cell, str] | None = None) -> None:
        """Treat the cells in `failures` as already failed, and never query them."""
        self.needed: set[str] = set()
        """The UUIDs of the cells that the request cannot do without."""
        self.failures = dict(failures or {})
        self._given_up = set(self.failures)

    def ask(self, cells: Iterable[Cell], start: Callable[[Cell], Future[T]]) -> dict[Cell, T]:
        """Start a read in each cell and return the results. Cells that fail are added to `failures`."""
        began, results = time.monotonic(), {}
        reads = {
            cell: None if cell.unresponsive else start(cell) for cell in cells if cell not in self.failures
        }
        slow = wait(filter(None, reads.values()), _PROBE_AFTER_SECONDS).not_done
        for cell, read in reads.items():
            if read in slow:
                cell.probe()
        for cell, read in reads.items():
            needed = cell.uuid in self.needed
            try:
                with cell.waits.waiting(f"no answer from cell {cell.name}"):
                    results[cell] = _result(cell, read, start, began + cell.timeout, needed)
            except CellUnavailable as error:
                self.failures[cell] = error.why
                if needed or time.monotonic() > began + cell.timeout:
                    self._given_up.add(cell)
        return results

    def list_nodes(self, cells: Iterable[Cell], since: float) -> None:
        """Make each cell's nodes at least as recent as `since`, and refresh them if that is quick."""
        succeeded = self.ask(cells, lambda cell: cell.listing.since(since))
        started = (cell.refresh_nodes_if_due() for cell in succeeded if not cell.is_large)
        wait(list(filter(None, started)), QUICK_LISTING_SECONDS)

    def ask_skipped_again(self) -> None:
        self.failures = {cell: why for cell, why in self.failures.items() if cell in self._given_up}

    def need_skipped(self, among: Collection[Cell]) -> bool:
        """Mark the skipped cells among these as needed. Return False if there are none."""
        skipped = {cell.uuid for cell in among if cell in self.failures and cell not in self._given_up}
        self.needed |= skipped
        return bool(skipped)

    def require_all(self) -> None:
        for cell, why in self.failures.items():
            raise CellUnavailable(cell, why)


def _result(
    cell: Cell, read: Future[T] | None, start: Callable[[Cell], Future[T]], deadline: float, needed: bool
) -> T:
    while True:
        if read is not None and read.done():
            if (error := read.exception()) is None:
                return read.result()
            if time.monotonic() > deadline or not _is_worth_retrying(cell, error, needed):
                raise CellUnavailable(cell, database.brief(error))
            read = None
        else:
            cell.probe()
            if time.monotonic() > deadline or (cell.unresponsive and not needed):
                raise CellUnavailable(cell, "its database does not answer")
        if read is None:
            time.sleep(_POLL_SECONDS)
            read = None if cell.unresponsive else start(cell)
        wait([read] if read else [], _POLL_SECONDS)


def _is_worth_retrying(cell: Cell, error: BaseException, needed: bool) -> bool:
    """Return whether to retry. Once a cell has failed for longer than a failover takes, reads fail fast."""
    if isinstance(error, exc.TimeoutError):
        # The scheduler's own connection pool was exhausted, which does not mean that the cell is down.
        return True
    since = cell.failing_since
    persistent = since is not None and time.monotonic() > since + cell.timeout
    return needed and isinstance(error, exc.DBAPIError) and not persistent


def list_nodes(cells: Iterable[Cell], since: float) -> Mapping[Cell, str]:
    """Refresh the cells' nodes without requiring any one cell, and return why each failed cell failed."""
    reads = CellReads()
    reads.list_nodes(cells, since)
    return reads.failures

"""Read from several cells at once. A cell that gives no answer is reported, and never taken as empty."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, wait
from typing import TypeVar

from sqlalchemy import exc

from schedsvc.nova.db.cells import QUICK_LISTING_SECONDS, Cell
from schedsvc.store import database

T = TypeVar("T")

_PROBE_AFTER = 1.0
_POLL_SECONDS = 0.25


class CellUnavailable(Exception):
    def __init__(self, cell: Cell, why: str) -> None:
        super().__init__(f"cannot read the database of cell {cell.name}: {why}")
        self.why = why


class CellReads:
    """The reads that one request makes.

    It waits for up to `cell_timeout` for a cell that it needs. Any other cell is skipped as soon as its
    database proves silent or gives an error. A cell that has failed is not asked again.
    """

    def __init__(self, failures: Mapping[Cell, str] | None = None) -> None:
        """The cells in `failures` are never asked."""
        self.needed: set[str] = set()
        """The cells' UUIDs."""
        self.failures = dict(failures or {})
        self._given_up = set(self.failures)

    def ask(self, cells: Iterable[Cell], start: Callable[[Cell], Future[T]]) -> dict[Cell, T]:
        """The results of the cells that answered. The others are added to `failures`."""
        began, results = time.monotonic(), {}
        reads = {cell: None if cell.silent else start(cell) for cell in cells if cell not in self.failures}
        slow = wait(filter(None, reads.values()), _PROBE_AFTER).not_done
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
        """Make the cells' nodes at least that recent, and newer where that is cheap."""
        listed = self.ask(cells, lambda cell: cell.listing.since(since))
        wait([started for cell in listed if (started := cell.list_again_if_due())], QUICK_LISTING_SECONDS)

    def ask_skipped_again(self) -> None:
        self.failures = {cell: why for cell, why in self.failures.items() if cell in self._given_up}

    def need_skipped(self, among: Collection[Cell]) -> bool:
        """Wait from now on for those of these cells that were skipped. False if there are none."""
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
            if time.monotonic() > deadline or (cell.silent and not needed):
                raise CellUnavailable(cell, "its database does not answer")
        if read is None:
            time.sleep(_POLL_SECONDS)
            read = None if cell.silent else start(cell)
        wait([read] if read else [], _POLL_SECONDS)


def _is_worth_retrying(cell: Cell, error: BaseException, needed: bool) -> bool:
    """Errors are waited out for as long as a failover may take, and after that they fail a read at once."""
    if isinstance(error, exc.TimeoutError):
        # Every connection of our own pool was busy, which says nothing against the cell.
        return True
    since = cell.failing_since
    lasting = since is not None and time.monotonic() > since + cell.timeout
    return needed and isinstance(error, exc.DBAPIError) and not lasting


def list_nodes(cells: Iterable[Cell], since: float) -> Mapping[Cell, str]:
    """For callers that can do without any one cell. Returns the failures."""
    reads = CellReads()
    reads.list_nodes(cells, since)
    return reads.failures

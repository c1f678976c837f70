"""Read a history from a CSV file, also after a spreadsheet has saved it."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from oslo_utils.strutils import bool_from_string

from schedsvc.engine.text import plain, quoted
from schedsvc.replay import cells
from schedsvc.replay.cells import BadCell, Dates, Numbers
from schedsvc.snapshot import case_keys, case_requests
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.history import COLUMNS, FORMULA_STARTS, Ask, Membership, Row, as_cell

T = TypeVar("T")

MAX_ROWS = 1_000_000

_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 50
_TIMES = ("start", "end")
_SIZES = ("vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap", "size")
_TEXTS = ("flavor", "volume_type", "availability_zone", "project_id")
_OBJECTS = ("extra_specs", "image_properties", "hints")
_OTHER_NAMES = {"disk_gb": "root_gb", "zone": "availability_zone", "vcpu": "vcpus", "flavour": "flavor"}
_NEEDED = {"compute": "`vcpus` and `memory_mb`, or `flavor`", "volume": "`size`"}
# A spreadsheet counts days from 1900. These are the years 2009 and 2064.
_DAY_NUMBERS = (40_000, 60_000)
_DAY_NUMBERS_NOTE = (
    "The times were read as seconds, but look like a spreadsheet's numbers of days. If so, the order is "
    "right but the builds at once are not; format the columns as dates, and save the file again."
)

_Cells = Mapping[str, str]
"""The cells of one row that are not empty, by column."""


@dataclass(frozen=True)
class History:
    rows: Sequence[Row]
    notes: Sequence[str] = ()

    @property
    def is_exported(self) -> bool:
        """Whether it says what really happened, as the output of `schedsvc history` does."""
        return any(row.outcome in ("placed", "refused") for row in self.rows)


def _column(heading: str) -> str:
    name = re.sub(r"[\W_]+", "_", heading.lower()).strip("_")
    return _OTHER_NAMES.get(name, name)


def _find_header(text: str) -> tuple[int, str]:
    """Return the number of lines above the header, and the separator."""
    for number, line in enumerate(islice(io.StringIO(text, newline=""), _MAX_LINES_ABOVE_HEADER)):
        for separator in _SEPARATORS:
            names = list(map(_column, line.split(separator)))
            if "start" in names and len(names) > 1:
                return number, separator
    raise CaseError("is empty" if not text.strip() else "has no header with the column `start`")


def _lines(text: str, above: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of the header and of each row that is not empty."""
    lines = islice(io.StringIO(text, newline=""), above, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(values := [cell.strip() for cell in row]):
                yield above + reader.line_num, values
    except csv.Error as error:
        raise CaseError(f"line {above + reader.line_num}: not valid CSV: {error}") from None


def _check_header(header: Sequence[str], kind: str) -> list[str]:
    """Return a note on each thing that may not be meant."""
    known = set(header) & set(COLUMNS[kind])
    if repeated := sorted(name for name in known if header.count(name) > 1):
        raise CaseError(f"the header has the column `{repeated[0]}` twice")
    if not ("size" in known or "flavor" in known or {"vcpus", "memory_mb"} <= known):
        raise CaseError(f"the snapshot is a {kind} one, so the header must have {_NEEDED[kind]}")
    ignored = [name for name in header if name and name not in known]
    notes = [f"These columns were ignored: {plain(', '.join(ignored))}."] if ignored else []
    if "end" not in known:
        if similar := [n for n in ignored if "end" in n.split("_") or case_keys.closest(n, ["end"])]:
            raise CaseError(f"the header has no column `end`; if {quoted(similar[0])} is that, rename it")
        notes.append("The history has no column `end`, so nothing was deleted.")
    return notes


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _object(text: str) -> str:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise BadCell('is not a JSON object such as {"key": "value"}')
    return as_cell(value) or "{}"


def _flag(text: str) -> bool:
    try:
        return bool_from_string(text, strict=True)
    except ValueError:
        raise BadCell("is neither true nor false") from None


def _policy(text: str) -> str:
    if (policy := re.sub(r"[\W_]+", "-", text.lower())) not in case_requests.POLICIES:
        raise BadCell(f"is not one of {', '.join(case_requests.POLICIES)}")
    return policy


class _RowReader:
    def __init__(self, table: Sequence[_Cells], separator: str) -> None:
        def column(*names: str) -> Iterator[str]:
            return (row[name] for row in table for name in names if name in row)

        self.has_dates = not cells.is_number(table[0].get("start", "0"))
        self._numbers = Numbers(column(*_TIMES, *_SIZES), column(*_SIZES), separator)
        self._dates = Dates(column(*_TIMES))
        self._asks: dict[tuple[str | None, ...], Ask] = {}

    def _time(self, text: str) -> float:
        if self.has_dates and cells.is_number(text):
            raise BadCell("is a number, but the first `start` is a date")
        return self._dates.seconds(text) if self.has_dates else self._numbers.number(text)

    def _ask(self, row: _Cells) -> Ask:
        key = tuple(map(row.get, Ask.__slots__))
        if key not in self._asks:
            readers: dict[str, Callable[[str], Any]] = {
                **dict.fromkeys(_SIZES, self._numbers.whole),
                **dict.fromkeys(_TEXTS, str),
                **dict.fromkeys(_OBJECTS, _object),
                "is_bfv": _flag,
            }
            self._asks[key] = Ask(**{name: _read(row, name, readers[name]) for name in readers.keys() & row})
        return self._asks[key]

    def _membership(self, row: _Cells) -> Membership | None:
        if "server_group" not in row:
            return None
        limit = _read(row, "max_server_per_host", self._numbers.whole) if "max_server_per_host" in row else 1
        return Membership(row["server_group"], _read(row, "group_policy", _policy), limit)

    def read(self, row: _Cells, line: int) -> Row:
        start = _read(row, "start", self._time)
        end = math.inf if cells.is_never(row.get("end", "")) else _read(row, "end", self._time)
        if end < start:
            raise CaseError(f"`end` is {quoted(row['end'])}, which is before `start`")
        outcome = row.get("outcome", "").lower()
        return Row(
            start, end, self._ask(row), self._membership(row), row.get("id", ""), "", "", outcome, line
        )


def _read(row: _Cells, column: str, convert: Callable[[str], T]) -> T:
    if column not in row:
        raise CaseError(f"`{column}` is empty")
    try:
        return convert(row[column])
    except BadCell as error:
        raise CaseError(f"`{column}` is {quoted(row[column])}, which {error}") from None


def _has_day_numbers(rows: Sequence[Row]) -> bool:
    in_range = _DAY_NUMBERS[0] < rows[0].start and rows[-1].start < _DAY_NUMBERS[1]
    return in_range and any(row.start % 1 for row in rows)


def read(content: bytes, kind: str) -> History:
    text = content.decode(json.detect_encoding(content), "backslashreplace")
    above, separator = _find_header(text)
    lines = _lines(text, above, separator)
    headings = next(lines)[1]
    notes = _check_header(header := list(map(_column, headings)), kind)
    wanted = set(COLUMNS[kind]) - {"name", "host"}
    numbers, table = list[int](), list[_Cells]()
    for line, values in lines:
        if any(values[len(header) :]):
            raise CaseError(f"line {line}: has {len(values)} cells, and the header has {len(header)}")
        if len(table) == MAX_ROWS:
            raise CaseError(f"has more than {MAX_ROWS:,} rows; replay a part of it")
        if values != headings:
            numbers.append(line)
            table.append(
                {k: _unescaped(v) for k, v in zip(header, values, strict=False) if v and k in wanted}
            )
    if not table:
        raise CaseError("has a header, but no rows")
    reader, rows = _RowReader(table, separator), list[Row]()
    for line, row in zip(numbers, table, strict=True):
        try:
            rows.append(reader.read(row, line))
        except CaseError as error:
            raise CaseError(f"line {line}: {error}") from None
        if len(rows) > 1 and rows[-1].start < rows[-2].start:
            raise CaseError(f"line {line}: starts before line {rows[-2].line}; sort the rows by `start`")
    return History(rows, notes + [_DAY_NUMBERS_NOTE] * _has_day_numbers(rows))

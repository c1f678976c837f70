"""Read numbers and times as spreadsheets write them. What one cell shows settles the doubts about others."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from warnings import catch_warnings

from dateutil import parser

_NEVER = {"", "never", "null", "none", "n/a", "na", "nan", "nat", "inf", "-", "\\n"}
_GROUPING = re.compile(r"(?<=\d)[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}](?=\d{3})")
_NUMBERS = {
    mark: re.compile(rf"-?(\d+|[1-9]\d{{0,2}}(\{other}\d{{3}})+)(\{mark}\d+)?", re.ASCII)
    for mark, other in (".,", ",.")
}
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?e[+-]?\d+", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(?:\D+ )?(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")
_NO_DATE = datetime(1, 1, 1)
_LONGEST = 64


class BadCell(ValueError):
    """Its text completes the sentence "The value ..."."""


def _readings(text: str) -> dict[str, float]:
    """Return the number that the text is with each decimal mark."""
    text = _GROUPING.sub("", text[:_LONGEST])
    return {
        mark: float(text.replace("," if mark == "." else ".", "").replace(mark, "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }


def is_number(text: str) -> bool:
    return bool((text.isascii() and text.isdecimal()) or _readings(text) or _SCIENTIFIC.fullmatch(text))


def is_never(text: str) -> bool:
    return text.lower() in _NEVER


class Numbers:
    def __init__(self, cells: Iterable[str], whole_cells: Iterable[str], separator: str) -> None:
        """`cells` are all of a file's numbers, and `whole_cells` those that cannot have a fraction."""
        self._cells, self._whole_cells, self._separator = cells, whole_cells, separator

    @cached_property
    def _decimal_mark(self) -> str | None:
        possible = [set(_readings(cell)) for cell in self._cells]
        possible += [{m for m, n in _readings(cell).items() if n.is_integer()} for cell in self._whole_cells]
        certain = {mark for marks in possible if len(marks) == 1 for mark in marks}
        # Where the decimal mark is a comma, spreadsheets separate columns with semicolons.
        return certain.pop() if len(certain) == 1 else "." if self._separator == "," else None

    def number(self, text: str) -> float:
        if text.isascii() and text.isdecimal() and len(text) < _LONGEST:
            return float(text)
        if not (readings := _readings(text)):
            rounded = "has been rounded by a spreadsheet; format the column to show every digit"
            raise BadCell(rounded if _SCIENTIFIC.fullmatch(text) else "is not a number")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if self._decimal_mark is None:
            both = " or ".join(f"{value:.15g}" for value in readings.values())
            raise BadCell(f"may mean {both}; save the file without thousands separators")
        return readings[self._decimal_mark]

    def whole(self, text: str) -> int:
        if not ((number := self.number(text)).is_integer() and 0 <= number < 2**31):
            raise BadCell(f"is not a whole number from 0 to {2**31 - 1:,}")
        return int(number)


class Dates:
    def __init__(self, cells: Iterable[str]) -> None:
        self._cells = cells

    @cached_property
    def _day_first(self) -> set[bool]:
        """Which of the orders day/month (True) and month/day (False) some cell can only have."""
        pairs = ((int(m[1]), int(m[3])) for cell in self._cells if (m := _DAY_AND_MONTH.match(cell)))
        return {first > 12 for first, second in pairs if max(first, second) > 12}

    def _is_day_first(self, text: str) -> bool:
        if not (match := _DAY_AND_MONTH.match(text)):
            return False
        if len(self._day_first) > 1:
            raise BadCell(
                "is in a file that has both day/month and month/day dates; write them as 2026-01-31"
            )
        if self._day_first or match[2] == "." or int(match[1]) == int(match[3]):
            return False not in self._day_first
        raise BadCell("may have the day or the month first; write dates as 2026-01-31")

    def seconds(self, text: str) -> float:
        """Return the seconds since 1970. A time without a zone is in UTC."""
        at = None
        with suppress(ValueError):
            at = datetime.fromisoformat(text)
        if at is None and len(text) <= _LONGEST:
            day_first = self._is_day_first(text)
            # An unknown name of a time zone is only a warning to dateutil.
            with suppress(ValueError, OverflowError, RuntimeWarning), catch_warnings(action="error"):
                at = parser.parse(text, default=_NO_DATE, dayfirst=day_first)
        if at is None or not 1970 <= at.year < 9999:
            raise BadCell("is neither seconds nor a date such as 2026-01-31 12:00:00")
        return at.replace(tzinfo=at.tzinfo or UTC).timestamp()

"""One request of a history, and how rows are written as CSV."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from oslo_utils.uuidutils import is_uuid_like

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
"""A cell that begins with one of these is written after an apostrophe, so a spreadsheet keeps it as text."""

_SHARED = "availability_zone project_id extra_specs hints id name host outcome"
COLUMNS = {
    "compute": (
        "start end flavor vcpus memory_mb root_gb ephemeral_gb swap is_bfv server_group group_policy "
        f"max_server_per_host image_properties {_SHARED}"
    ).split(),
    "volume": f"start end size volume_type {_SHARED}".split(),
}


@dataclass(frozen=True, slots=True)
class Ask:
    """All that a scheduler may know of a request. Rows that ask for the same thing have equal values."""

    flavor: str = ""
    vcpus: int | None = None
    memory_mb: int | None = None
    root_gb: int | None = None
    ephemeral_gb: int | None = None
    swap: int | None = None
    is_bfv: bool = False
    size: int | None = None
    volume_type: str = ""
    availability_zone: str = ""
    project_id: str = ""
    extra_specs: str = ""
    """This is a JSON object, as are `image_properties` and `hints`, or else empty."""
    image_properties: str = ""
    hints: str = ""


@dataclass(frozen=True, slots=True)
class Membership:
    server_group: str
    group_policy: str
    max_server_per_host: int = 1


@dataclass(frozen=True, slots=True)
class Row:
    start: float
    """Seconds, since 1970 if the history has dates."""
    end: float
    """This is infinite for a server or volume that is never deleted."""
    ask: Ask
    membership: Membership | None = None
    id: str = ""
    name: str = ""
    host: str = ""
    outcome: str = ""
    """What really happened: `placed`, `refused` or `failed`. A replay ignores it, as it does `host`."""
    line: int = field(default=0, compare=False)


def seconds(at: datetime | None) -> float:
    """Convert a time in UTC without a zone, as the services store it. None means never."""
    return math.inf if at is None else at.replace(tzinfo=UTC).timestamp()


def as_date(at: float) -> str:
    return "" if at == math.inf else f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}"


def as_cell(values: Mapping[str, object] | None) -> str:
    return json.dumps(values, sort_keys=True, separators=(",", ":")) if values else ""


def anonymous(rows: Sequence[Row]) -> list[Row]:
    """Drop names and hosts, and number the projects, the groups and the ids that hints refer to."""
    numbers: dict[str, dict[str, int]] = {"project": {}, "group": {}, "id": {}}

    def renamed(kind: str, real: str) -> str:
        number = numbers[kind].setdefault(real.lower(), len(numbers[kind]) + 1)
        # Filters accept only UUIDs in hints.
        return f"00000000-0000-0000-0000-{number:012}" if kind == "id" else f"{kind}-{number}"

    def hints(cell: str) -> str:
        given = {k: v if isinstance(v, list) else [v] for k, v in json.loads(cell or "{}").items()}
        kept = {
            key: [renamed("id", each) if is_uuid_like(each) else each for each in values]
            for key, values in given.items()
            if all(is_uuid_like(each) or str(each).lower() in ("true", "false") for each in values)
        }
        return as_cell(kept)

    asks = [
        replace(
            row.ask,
            project_id=row.ask.project_id and renamed("project", row.ask.project_id),
            hints=hints(row.ask.hints),
        )
        for row in rows
    ]
    return [
        Row(
            row.start,
            row.end,
            ask,
            row.membership
            and replace(row.membership, server_group=renamed("group", row.membership.server_group)),
            renamed("id", row.id) if row.id.lower() in numbers["id"] else "",
            outcome=row.outcome,
        )
        for row, ask in zip(rows, asks, strict=True)
    ]


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and c.startswith(FORMULA_STARTS) else c for c in row)
    return text.getvalue()


def write(kind: str, rows: Iterable[Row]) -> str:
    def cell(row: Row, column: str) -> object:
        if column in ("start", "end"):
            return as_date(getattr(row, column))
        value = next(
            (getattr(part, column) for part in (row, row.ask, row.membership) if hasattr(part, column)), ""
        )
        return str(value).lower() if isinstance(value, bool) else value

    return as_csv(COLUMNS[kind], ([cell(row, column) for column in COLUMNS[kind]] for row in rows))

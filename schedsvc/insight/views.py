"""Shared views, and their JSON encoding. A view is a dataclass whose field names are public JSON keys."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from schedsvc.engine.entry import Entry
from schedsvc.insight import scores
from schedsvc.store.database import utcnow


@dataclass(frozen=True)
class DecisionView:
    request: Mapping[str, object]
    chosen: str | None
    cause: str | None
    code: str | None
    hints: Sequence[str]
    decided_by: str | None
    record: Mapping[str, object] | None


def decision(entry: Entry, hints: Sequence[str]) -> DecisionView:
    margin = scores.winning_margin(entry.record) if entry.record and entry.chosen else None
    weigher, record = margin.weigher if margin else None, entry.record.as_json() if entry.record else None
    return DecisionView(entry.request, entry.chosen, entry.cause, entry.cause_code, hints, weigher, record)


def seconds_since(at: datetime) -> float:
    return max(0.0, (utcnow() - at).total_seconds())


def _as_base_type(value: object) -> object:
    """Convert subclasses that msgspec rejects, such as the numpy floats that a weigher may return."""
    return json.loads(json.dumps(value))


def to_json(view: object) -> str:
    """Encode a view. `json` writes the text because msgspec would turn Infinity into null."""
    builtins = msgspec.to_builtins(view, builtin_types=(datetime,), enc_hook=_as_base_type)
    return json.dumps(builtins, default=lambda at: f"{at.isoformat()}Z")

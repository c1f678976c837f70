"""Shared views, and their JSON encoding. A view is a dataclass whose field names are public JSON keys."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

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


def age(at: datetime) -> str:
    seconds = seconds_since(at)
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"


def wanted(request: Mapping[str, Any]) -> list[str]:
    """Describe the summary of a request, in phrases."""
    get = request.get
    parts = [f"{request['size']:,} GB"] if "size" in request else []
    if "flavor" in request:
        sizes = f"{get('vcpus')} vCPU, {get('memory_mb')} MB, {get('disk_gb')} GB"
        parts.append(f"flavor {get('flavor')} ({sizes})" if get("flavor") else sizes)
    labelled = {
        "type": get("volume_type"),
        "zone": get("availability_zone") or " or ".join(get("availability_zones", ())),
        "on": get("target"),
        "group policy": get("group_policy"),
        "hints": " ".join(get("hints", ())),
    }
    parts += [f"{label} {value}" for label, value in labelled.items() if value]
    return parts


def _as_base_type(value: object) -> object:
    """Convert subclasses that msgspec rejects, such as the numpy floats that a weigher may return."""
    return json.loads(json.dumps(value))


def to_json(view: object) -> str:
    """Encode a view. `json` writes the text because msgspec would turn Infinity into null."""
    builtins = msgspec.to_builtins(view, builtin_types=(datetime,), enc_hook=_as_base_type)
    return json.dumps(builtins, default=lambda at: f"{at.isoformat()}Z")

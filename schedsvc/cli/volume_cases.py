"""Decide a volume case."""

from typing import Any

from schedsvc.cli.decide import decide_case
from schedsvc.insight.sandbox import Trial


def decide(case: dict[str, Any]) -> Trial:
    return decide_case({**case, "service": "volume"})

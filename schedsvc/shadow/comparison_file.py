"""Writes and reads the shadow's local file of comparisons, which has one JSON object on each line."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from schedsvc.config.loading import ConfigError
from schedsvc.engine import fields
from schedsvc.engine.entry import Entry
from schedsvc.engine.text import plain
from schedsvc.shadow.verdicts import Comparison, Verdict
from schedsvc.store import decisions

LOG = logging.getLogger(__name__)

FORMAT = 1
MAX_BYTES = 64 << 20
_MAX_LINE_BYTES = 1 << 20


class Line(TypedDict):
    """The keys that every readable line has. The other keys are passed on unchecked."""

    at: str
    operation: str
    verdict: str
    reason: str
    detail: str


def _rotated(path: Path) -> Path:
    return Path(f"{path}.1")


def _encode(comparison: Comparison) -> bytes:
    assessment, record, ours = comparison.finding, comparison.record, comparison.ours
    copied = ("operation", "request_id", "resource_id", "stock", "ours")
    line = {
        "format": FORMAT,
        "at": f"{comparison.at.isoformat()}Z",
        **{name: getattr(comparison, name) for name in copied},
        "verdict": assessment.verdict,
        "reason": assessment.reason,
        "detail": plain(assessment.detail, 1000),
        "request": comparison.request,
    }
    refusal = record if ours is None and comparison.cause is None else None
    if refusal or comparison.cause:
        line["cause"] = plain(refusal.cause() if refusal else comparison.cause, 2000)
        line["code"] = refusal.code if refusal else comparison.code
    if record is not None and (refusal or assessment.verdict is not Verdict.AGREED):
        entry = Entry(comparison.at, comparison.operation, None, None, {}, ours, record=record)
        line["record"] = json.loads(decisions.encode(entry))
    return json.dumps(line, separators=(",", ":"), default=str).encode() + b"\n"


class ComparisonFile:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.lost = 0
        try:
            self._append(b"")
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise ConfigError(f"[schedsvc] shadow_file: cannot write {plain(path)}: {reason}") from None

    def add(self, comparison: Comparison) -> None:
        try:
            if self._append(_encode(comparison)) > MAX_BYTES:
                self.path.replace(_rotated(self.path))
                self._append(b"")
        except OSError as error:
            if not self.lost:
                LOG.error("Dropping comparisons: cannot write %s: %s", plain(self.path), error.strerror)
            self.lost += 1

    def _append(self, line: bytes) -> int:
        """Append a line and return the file's size. The file is reopened each time, so it can be moved."""
        with open(self.path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
            size = file.seek(0, os.SEEK_END)
            unterminated = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            return size + file.write(b"\n" + line if unterminated else line)


def read_with_older(files: Sequence[Path]) -> Iterator[Line | None]:
    """Yield each file's lines, starting with its rotated part. None stands for an unreadable line."""
    paths = [part for file in files for part in (_rotated(file), file) if part == file or part.exists()]
    for path in dict.fromkeys(paths):
        with path.open("rb") as stream:
            while encoded := stream.readline(_MAX_LINE_BYTES):
                if encoded.strip():
                    yield _decode(encoded)


def _decode(encoded: bytes) -> Line | None:
    try:
        line: Line = json.loads(encoded)
        for key in Line.__required_keys__:
            fields.text(line.get(key), key)
        Verdict(line["verdict"])
    except (ValueError, AttributeError, RecursionError):
        return None
    return line if line.get("format") == FORMAT else None

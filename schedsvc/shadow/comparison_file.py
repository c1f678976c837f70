"""The local file of comparisons: one JSON object on each line."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from schedsvc.config.loading import ConfigError
from schedsvc.engine.entry import Entry
from schedsvc.engine.text import plain
from schedsvc.shadow.verdicts import Comparison, Verdict
from schedsvc.store import decisions

LOG = logging.getLogger(__name__)

FORMAT = 1
MAX_BYTES = 64 << 20
_LONGEST_LINE = 1 << 20
_TEXTS = ("at", "operation", "verdict", "reason", "detail")


def older(path: Path) -> Path:
    return Path(f"{path}.1")


def _line(comparison: Comparison) -> bytes:
    c, finding = comparison, comparison.finding
    fields = {
        "format": FORMAT,
        "at": f"{c.at.isoformat()}Z",
        **{name: getattr(c, name) for name in ("operation", "request_id", "resource_id", "stock", "ours")},
        "verdict": finding.verdict,
        "reason": finding.reason,
        "detail": plain(finding.detail, 1000),
        "request": c.request,
    }
    refusal = c.record if c.record is not None and c.ours is None and c.cause is None else None
    if refusal or c.cause:
        fields["cause"] = plain(refusal.cause() if refusal else c.cause, 2000)
        fields["code"] = refusal.code if refusal else c.code
    if c.record is not None and (refusal or finding.verdict is not Verdict.AGREED):
        entry = Entry(c.at, c.operation, None, None, {}, c.ours, record=c.record)
        fields["record"] = json.loads(decisions.encode(entry))
    return json.dumps(fields, separators=(",", ":"), default=str).encode() + b"\n"


class ComparisonFile:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.lost = 0
        try:
            self._append(b"")
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
            raise ConfigError(f"[schedsvc] shadow_file: cannot write {plain(path)}: {why}") from None

    def add(self, comparison: Comparison) -> None:
        try:
            if self._append(_line(comparison)) > MAX_BYTES:
                self.path.replace(older(self.path))
                self._append(b"")
        except OSError as error:
            if not self.lost:
                LOG.error("Losing comparisons: cannot write %s: %s", plain(self.path), error.strerror)
            self.lost += 1

    def _append(self, line: bytes) -> int:
        """Opened each time, so that the file can be moved away. Returns its size."""
        with open(self.path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
            size = file.seek(0, os.SEEK_END)
            torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            return size + file.write(b"\n" + line if torn else line)


def read(path: Path) -> Iterator[dict[str, Any] | None]:
    """None for a line that is damaged, or from a newer release."""
    with path.open("rb") as file:
        while line := file.readline(_LONGEST_LINE):
            if line.strip():
                yield _parsed(line)


def read_with_older(files: Sequence[Path]) -> Iterator[dict[str, Any] | None]:
    """Each file, after its older part if it has one."""
    named = [part for file in files for part in (older(file), file) if part == file or part.exists()]
    for path in dict.fromkeys(named):
        yield from read(path)


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        fields = json.loads(line)
        whole = all(isinstance(fields[name], str) for name in _TEXTS) and Verdict(fields["verdict"])
        return dict(fields) if whole and fields["format"] == FORMAT else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None

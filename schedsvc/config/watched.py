"""A JSON file that is read again whenever it changes."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from schedsvc.engine.text import describe, plain

LOG = logging.getLogger(__name__)

MAX_BYTES = 4 << 20
UNUSABLE = (OSError, ValueError, RecursionError)


def load(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"larger than {MAX_BYTES} bytes")
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError("not a JSON object")
    return content


class WatchedJson:
    """While the file is missing or malformed, its last good content stands."""

    def __init__(self, path: str) -> None:
        self._path = Path(path) if path else None
        self._seen: object = None
        self._content: Mapping[str, Any] = {}

    def read(self) -> Mapping[str, Any]:
        if self._path is None:
            return self._content
        state: object = "unreadable"
        try:
            stat = self._path.stat()
            state = (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)
            if state != self._seen:
                self._content = load(self._path)
                LOG.info("Loaded %s", plain(self._path))
        except UNUSABLE as error:
            if state != self._seen:
                LOG.error(
                    "Cannot use %s, so its last good content stands: %s", plain(self._path), describe(error)
                )
        self._seen = state
        return self._content

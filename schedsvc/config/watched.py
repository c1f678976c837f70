"""A JSON file that is read again whenever it changes."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path

from schedsvc.engine.text import describe, plain

LOG = logging.getLogger(__name__)

MAX_BYTES = 4 << 20
UNUSABLE = (OSError, ValueError, RecursionError)


def load(path: Path) -> dict[str, object]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"larger than {MAX_BYTES} bytes")
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError("not a JSON object")
    return content


class WatchedJson:
    """Caches a JSON file. While the file is missing or malformed, the last valid content is kept."""

    def __init__(self, path: str) -> None:
        self._path = Path(path) if path else None
        self._seen: object = None
        self._content: Mapping[str, object] = {}

    def read(self) -> Mapping[str, object]:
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
                path = plain(self._path)
                LOG.error("Cannot load %s; keeping the previous content: %s", path, describe(error))
        self._seen = state
        return self._content

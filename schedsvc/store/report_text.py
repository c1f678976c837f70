"""Encode a report's capabilities for storage: as JSON, compressed only if the database requires it."""

import base64
import json
import logging
import zlib

import sqlalchemy as sa

from schedsvc.engine.text import plain
from schedsvc.store import sessions

LOG = logging.getLogger(__name__)

MAX_BYTES = 8 << 20

# The prefix opens a JSON string, so a release without compression excludes only this backend.
_COMPRESSED = '"compressed to fit max_allowed_packet: '
_REST_OF_STATEMENT_BYTES = 64 << 10


def encode(db: sa.Connection, backend: str, capabilities: object) -> tuple[object, str]:
    """Return the capabilities and the text to store. An oversized report is replaced by the reason."""
    text = json.dumps(capabilities)
    size, limit = len(text), sessions.packet_limit(db)
    if size > MAX_BYTES:
        return _too_large(backend, f"a report of {size} bytes, over the limit of {MAX_BYTES}")
    if text.startswith(_COMPRESSED) or not _fits(text, limit):
        text = f'{_COMPRESSED}{base64.b64encode(zlib.compress(text.encode(), 1)).decode()}"'
        if not _fits(text, limit):
            return _too_large(backend, f"a report of {size} bytes, over the database's max_allowed_packet")
    return capabilities, text


def decode(text: str) -> object:
    if text.startswith(_COMPRESSED):
        return json.loads(zlib.decompress(base64.b64decode(text[len(_COMPRESSED) : -1])))
    return json.loads(text)


def _fits(text: str, limit: int | None) -> bool:
    escapes = sum(map(text.count, "\"'\\"))
    return limit is None or len(text) + escapes + _REST_OF_STATEMENT_BYTES <= limit


def _too_large(backend: str, reason: str) -> tuple[object, str]:
    LOG.warning("Excluding backend %s until its report can be stored: it sent %s", plain(backend), reason)
    return reason, json.dumps(reason)

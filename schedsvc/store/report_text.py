"""A report's capabilities as they are stored: JSON, compressed only where the server would not take it."""

import base64
import json
import logging
import zlib

import sqlalchemy as sa

from schedsvc.engine.text import plain
from schedsvc.store import sessions

LOG = logging.getLogger(__name__)

MAX_BYTES = 8 << 20

# It begins a JSON string, so that a release which does not know it excludes just that backend.
_COMPRESSED = '"compressed to fit max_allowed_packet: '
_REST_OF_STATEMENT_BYTES = 64 << 10


def encode(db: sa.Connection, backend: str, capabilities: object) -> tuple[object, str]:
    """What counts as the report, and its text. One that is too large is replaced by a sentence saying so."""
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


def _too_large(backend: str, why: str) -> tuple[object, str]:
    LOG.warning("Nothing is placed on %s until a report of it can be stored: it sent %s", plain(backend), why)
    return why, json.dumps(why)

"""Store what plugins have learned. Replicas see samples of the same requests, so the last write wins."""

from collections.abc import Mapping

import sqlalchemy as sa

from schedsvc.store import journal
from schedsvc.store.database import utcnow

# The state goes in the journal, which every release prunes, so it needs no table of its own.
_EVENT = "plugin state"


def _key(kind: str, name: str) -> str:
    return f"{kind} {name}"[:64]


def read(db: sa.Connection, kind: str, names: list[str]) -> dict[str, object]:
    stored = journal.details(db, [_key(kind, name) for name in names], _EVENT)
    return {name: stored[_key(kind, name)] for name in names if _key(kind, name) in stored}


def write(db: sa.Connection, kind: str, states: Mapping[str, object]) -> None:
    for name, state in states.items():
        journal.note(db, _key(kind, name), _EVENT, utcnow(), state)

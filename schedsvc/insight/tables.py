"""Inspect, upgrade and drop the schedsvc tables."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import sqlalchemy as sa
from alembic.script import ScriptDirectory

from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.inspector import Inspector, database_label, is_missing_sqlite_file
from schedsvc.store import daemons, migrate, migrations, schema

_VERSION = sa.Table(migrate.VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String(32)))
# The version table is dropped first, so that the next start recovers from an interrupted drop.
_TABLES = (_VERSION, *schema.metadata.sorted_tables)


@dataclass(frozen=True, slots=True)
class Status:
    database: str
    state: Literal["absent", "behind", "current", "newer", "damaged"]
    revision: str | None
    newest_revision: str | None
    rows: dict[str, int]
    last_decision: datetime | None = None


def status(inspector: Inspector) -> Status:
    scripts = ScriptDirectory(Path(migrations.__file__).parent)
    head, location = scripts.get_current_head(), database_label(inspector.engine)
    if is_missing_sqlite_file(inspector.engine) and not inspector.own_table:
        return Status(location, "absent", None, head, {})
    with inspector.connection() as db:
        inspector.require_own_table(db)
        present = set(sa.inspect(db).get_table_names())
        counting = sa.select(sa.func.count())
        rows = {t.name: db.scalar(counting.select_from(t)) or 0 for t in _TABLES if t.name in present}
        revision = db.scalar(sa.select(_VERSION)) if _VERSION.name in present else None
        latest = sa.select(sa.func.max(schema.decisions.c.created_at))
        last = db.scalar(latest) if schema.decisions.name in present else None
    if revision == head:
        return Status(
            location, "current" if len(rows) == len(_TABLES) else "damaged", revision, head, rows, last
        )
    if revision is None or revision in {script.revision for script in scripts.walk_revisions()}:
        return Status(location, "behind" if rows else "absent", revision, head, rows, last)
    return Status(location, "newer", revision, head, rows, last)


def upgrade(inspector: Inspector) -> None:
    if status(inspector).state == "damaged":
        raise ConfigError("some schedsvc tables are missing; stop the daemons, then run `schedsvc db drop`")
    migrate.upgrade(inspector.engine)


def running_daemons(inspector: Inspector) -> Collection[str]:
    """Return the hosts on which a daemon runs. A shadow writes no heartbeat, so it is not included."""
    if is_missing_sqlite_file(inspector.engine):
        return ()
    with inspector.connection() as db:
        return daemons.running(db) if sa.inspect(db).has_table(schema.journal.name) else ()


def drop(inspector: Inspector) -> None:
    current = status(inspector)
    if current.state == "newer":
        raise ConfigError(
            f"the tables are at revision {quoted(current.revision)}; drop them with that release"
        )
    if running := running_daemons(inspector):
        raise ConfigError(
            f"a schedsvc daemon is still running on {plain(', '.join(sorted(running)))}, and would fail "
            "every request without its tables. Stop it first. One that was killed counts as running for "
            f"{daemons.DOWN_AFTER.seconds} s"
        )
    for table in _TABLES:
        if table.name in current.rows:
            table.drop(inspector.engine, checkfirst=True)

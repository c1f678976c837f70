"""Look at, create and remove our tables."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import sqlalchemy as sa
from alembic.script import ScriptDirectory

from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.inspector import Inspector, is_unborn, whereabouts
from schedsvc.store import daemons, migrate, migrations, schema

_VERSION = sa.Table(migrate.VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String(32)))
# The version goes first, so that the next start mends a removal that was cut short.
_OURS = (_VERSION, *schema.metadata.sorted_tables)


@dataclass(frozen=True, slots=True)
class Status:
    database: str
    state: Literal["absent", "behind", "current", "newer", "damaged"]
    revision: str | None
    newest_revision: str | None
    rows: dict[str, int]
    last_decision: datetime | None = None


def status(cloud: Inspector) -> Status:
    scripts = ScriptDirectory(Path(migrations.__file__).parent)
    head, where = scripts.get_current_head(), whereabouts(cloud.engine)
    if is_unborn(cloud.engine) and not cloud.own_table:
        return Status(where, "absent", None, head, {})
    with cloud.connection() as db:
        cloud.require_own_table(db)
        present = set(sa.inspect(db).get_table_names())
        counting = sa.select(sa.func.count())
        rows = {t.name: db.scalar(counting.select_from(t)) or 0 for t in _OURS if t.name in present}
        revision = db.scalar(sa.select(_VERSION)) if _VERSION.name in present else None
        latest = sa.select(sa.func.max(schema.decisions.c.created_at))
        last = db.scalar(latest) if schema.decisions.name in present else None
    if revision == head:
        return Status(where, "current" if len(rows) == len(_OURS) else "damaged", revision, head, rows, last)
    if revision is None or revision in {script.revision for script in scripts.walk_revisions()}:
        return Status(where, "behind" if rows else "absent", revision, head, rows, last)
    return Status(where, "newer", revision, head, rows, last)


def upgrade(cloud: Inspector) -> None:
    if status(cloud).state == "damaged":
        raise ConfigError(
            "some schedsvc tables are missing; stop the daemons and run `schedsvc db drop` first"
        )
    migrate.upgrade(cloud.engine)


def running_daemons(cloud: Inspector) -> Collection[str]:
    """Their hosts. A shadow writes nothing, and is not among them."""
    if is_unborn(cloud.engine):
        return ()
    with cloud.connection() as db:
        return daemons.running(db) if sa.inspect(db).has_table(schema.journal.name) else ()


def _require_stopped(cloud: Inspector) -> None:
    if running := running_daemons(cloud):
        raise ConfigError(
            f"a schedsvc daemon is still running on {plain(', '.join(sorted(running)))}, and would fail "
            "every request without its tables. Stop it first. One that was killed counts as running for "
            f"{daemons.DOWN_AFTER.seconds} s"
        )


def drop(cloud: Inspector) -> None:
    found = status(cloud)
    if found.state == "newer":
        raise ConfigError(
            f"the tables are at revision {quoted(found.revision)}; remove them with that release"
        )
    _require_stopped(cloud)
    for table in _OURS:
        if table.name in found.rows:
            table.drop(cloud.engine, checkfirst=True)

"""Create or upgrade our tables at start."""

from pathlib import Path

import sqlalchemy as sa
import tenacity
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import exc

from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import quoted
from schedsvc.store import database

VERSION_TABLE = "schedsvc_version"

_TRIES = 20


def upgrade(engine: sa.Engine) -> None:
    """Replicas may do this at the same time: the one that loses the race retries, and finds it done."""
    config = Config(attributes={"version_table": VERSION_TABLE})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    scripts = ScriptDirectory.from_config(config)
    known = {script.revision for script in scripts.walk_revisions()}

    def upgrade_once() -> None:
        with engine.begin() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
            current = context.get_current_revision()
            if current is not None and current not in known:
                raise ConfigError(
                    f"the schedsvc tables are at revision {quoted(current)}, from a newer release; "
                    "upgrade schedsvc on this host"
                )
            if current != scripts.get_current_head():
                config.attributes["connection"] = connection
                command.upgrade(config, "head")

    try:
        database.retrying(_may_be_a_race, tenacity.wait_random(0.02, 0.3), tries=_TRIES)(upgrade_once)
    except (exc.DBAPIError, CommandError) as error:
        if database.is_disconnect(error):
            raise
        raise ConfigError(f"cannot create the schedsvc tables: {database.brief(error)}") from error


def _may_be_a_race(error: BaseException) -> bool:
    return isinstance(error, exc.DBAPIError | CommandError) and not database.is_disconnect(error)

"""Tests that the scheduler's tables are created on each kind of database, and coexist with Cinder's."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from schedsvc.cinder.db import tables
from schedsvc.config.loading import ConfigError
from schedsvc.store import database, migrate, schema
from tests.lab.basics import write_ini
from tests.lab.databases import sql

REPLICA = """
import sys, sqlalchemy
from schedsvc.store import database, migrate
engine = database.create_engine(sqlalchemy.make_url(sys.argv[1]))
print("ready", flush=True)
sys.stdin.read()
migrate.upgrade(engine)
"""


@pytest.fixture
def engine(database_url):
    engine = database.create_engine(sa.make_url(database_url))
    yield engine
    engine.dispose()


def test_replicas_that_start_together_end_with_the_tables_of_the_schema(database_url, engine):
    argv = [sys.executable, "-c", REPLICA, database_url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        replicas = [stack.enter_context(subprocess.Popen(argv, **pipes)) for _ in range(3)]
        assert [replica.stdout.readline() for replica in replicas] == [b"ready\n"] * 3
        for replica in replicas:
            replica.stdin.close()
    assert [replica.returncode for replica in replicas] == [0] * 3
    assert sql(database_url, "SELECT id, version FROM schedsvc_ledger") == [(1, 0)]
    assert len(sql(database_url, "SELECT * FROM schedsvc_version")) == 1
    with engine.begin() as db:
        context = MigrationContext.configure(db, opts={"version_table": migrate.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []


def test_tables_from_a_newer_release_stop_start_up(database_url, engine):
    migrate.upgrade(engine)
    sql(database_url, "UPDATE schedsvc_version SET version_num = '9999'")
    with pytest.raises(ConfigError, match="'9999', from a newer release"):
        migrate.upgrade(engine)


@pytest.mark.drill
def test_cinder_manage_works_beside_our_tables(database_url, engine, cinder_env, lab):
    migrate.upgrade(engine)
    conf = write_ini(lab.folder / "cinder.conf", {"database": {"connection": database_url}})
    # On PostgreSQL, Cinder's purge fails on one of its own tables.
    for command in [["sync"], ["purge", "0"]][: 1 if engine.name == "postgresql" else 2]:
        lab.run("manage", [cinder_env / "bin/cinder-manage", "--config-file", conf, "db", *command])
    assert sql(database_url, "SELECT id FROM schedsvc_ledger") == [(1,)]
    inspector = sa.inspect(engine)
    for name, table in tables.metadata.tables.items():
        actual = {column["name"]: column["type"].python_type for column in inspector.get_columns(name)}
        for column in table.c:
            declared = column.type.python_type
            assert actual[column.name] is (
                int if declared is bool and engine.name == "mysql" else declared
            ), column

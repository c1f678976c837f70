"""Nova's own migrations run once for each environment. Later databases get a copy of what they made."""

import fcntl
import json

import sqlalchemy as sa

from tests.lab.basics import write_ini

COMMANDS = {"api": ("api_db", "sync"), "cell": ("db", "sync", "--local_cell")}


def _dump(db):
    tables = [name for (name,) in db.exec_driver_sql("SHOW TABLES")]
    version = db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    statements = [db.exec_driver_sql(f"SHOW CREATE TABLE `{name}`").one()[1] for name in tables]
    return ["SET foreign_key_checks = 0", *statements, f"INSERT INTO alembic_version VALUES ('{version}')"]


def create(lab, env, kind, url):
    """Fill an empty database with the tables of the `api` or of a `cell`."""
    saved, engine = env / f"{kind}-schema.json", sa.create_engine(url, poolclass=sa.NullPool)
    with saved.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not saved.exists():
            section = "api_database" if kind == "api" else "database"
            conf = write_ini(lab.folder / f"{kind}-sync.conf", {section: {"connection": url}})
            lab.run(f"{kind}-sync", [env / "bin/nova-manage", "--config-file", conf, *COMMANDS[kind]])
            with engine.connect() as db:
                saved.write_text(json.dumps(_dump(db)))
            return
    with engine.begin() as db:
        for statement in json.loads(saved.read_text()):
            db.exec_driver_sql(statement)


def create_all(lab, env, urls):
    create(lab, env, "api", urls["api"])
    for cell in ("cell0", "cell1", "cell2"):
        create(lab, env, "cell", urls[cell])

"""Describe what the commands print with --json, given the files in data/ that a release wrote."""

import contextlib
import io
import json
import re
import shlex
import shutil
import sqlite3
from pathlib import Path

from tests.lab.basics import write_ini
from tests.surface.declarations import schedsvc_main

DATA = Path(__file__).with_name("data")
_CENTURY = 100 * 365 * 86400
# Nothing that was stored may expire, however long after it was written the tests run.
STANDALONE_CONF = {
    "DEFAULT": {"host": "scheduler1", "transport_url": "fake:/", "service_down_time": _CENTURY},
    "schedsvc": {"claim_max_age": 0, "decision_max_age": _CENTURY, "startup_grace": 0},
    "volume_type:fast": {"extra_spec": "tier=ssd"},
}

# For these, the values are pinned as well as the keys, to show that the stored data is read in full.
READING_STORED_DATA = (
    "fleet CONF",
    "claims CONF",
    "explain CONF vol-placed",
    "explain CONF vol-refused",
    "explain CONF server-placed",
    "snapshot CONF --size 100 --type fast",
    "snapshot CONF --vcpus 2 --ram 4096 --disk 20",
    "decide volume-snapshot.json",
    "decide compute-snapshot.json",
    "shadow shadow.jsonl",
)
# The commands that write to the database come last.
OTHER_COMMANDS = (
    "check CONF",
    "check CONF --offline",
    "explain CONF --since 9999d",
    "explain CONF server-refused",
    "explain CONF vol-placed --host store1@lvm#slow",
    "explain CONF no-such-id",
    "explain CONF --shadow-file shadow.jsonl shadowed-5",
    "try CONF --size 100 --type fast --count 20",
    "try CONF --vcpus 2 --ram 4096",
    "snapshot CONF --kind volume --output new-snapshot.json",
    "simulate volume-snapshot.json --count 20 --compare stacking.conf",
    "simulate compute-snapshot.json --count 40",
    "decide no-such-file.json",
    "db status CONF",
    "claims CONF release vol-placed",
    "db upgrade CONF",
    "db drop CONF --yes",
)
# Only the types of these are pinned. They are sentences that may be reworded, times, or in no fixed order.
UNSTABLE_VALUES = {
    "about",
    "age",
    "cause",
    "detail",
    "hints",
    "instances",
    "message",
    "report_age",
    "taken_at",
}


def restore_database(folder, *dumps):
    """Load these files of data/ into a new SQLite database, and return its URL."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(folder / "stored.db")) as db:
        db.execute("PRAGMA synchronous = OFF")
        for dump in dumps:
            db.executescript((DATA / dump).read_text())
    return f"sqlite:///{folder}/stored.db"


def _leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def json_types(document):
    """Return the JSON types at each path. All the items of a list share one path."""
    names = {bool: "boolean", dict: "object", float: "number", int: "number", list: "list", str: "string"}
    types = {}
    for path, value in _leaves(document):
        name = "".join("[]" if isinstance(step, int) else f".{step}" for step in path) or "."
        name = re.sub(r"\.causes\..*", ".causes.*", name)  # The keys of `causes` are sentences too.
        types.setdefault(name, set()).add(names.get(type(value), "null"))
    return {name: " or ".join(sorted(kinds)) for name, kinds in types.items()}


def json_values(document):
    """Return the value at each path, or only its type where the value is free to change."""
    values = {
        name: kind
        for name, kind in json_types(document).items()
        if UNSTABLE_VALUES & set(re.split(r"\W", name))
    }
    for path, value in _leaves(document):
        if UNSTABLE_VALUES.isdisjoint(path):
            name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path) or "."
            values[name] = f"{round(value, 6):.16g}" if type(value) is float else json.dumps(value)
    return values


def _run(command):
    """Return the exit status and the JSON document, which is None if the command does not exist."""
    argv = shlex.split(command.replace("CONF", "--config-file standalone.conf"))
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        try:
            status = schedsvc_main()([*argv, "--json"])
        except SystemExit as usage_error:
            return usage_error.code, None
    return status, json.loads(stdout.getvalue())


def tables(folder):
    """Describe the tables that `schedsvc db upgrade` makes in an empty database."""
    database = {"database": {"connection": restore_database(folder)}}
    write_ini(folder / "standalone.conf", STANDALONE_CONF, database)
    with contextlib.chdir(folder):
        _run("db upgrade CONF")
    description = {}
    with contextlib.closing(sqlite3.connect(folder / "stored.db")) as db:
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            description[table] = {
                name: kind + (" NOT NULL" if not_null else "") + (", in the primary key" if key else "")
                for _, name, kind, not_null, _, key in db.execute(f"PRAGMA table_info({table})")
            }
    return description


def json_output(folder):
    shutil.copytree(DATA, folder)
    database = {"database": {"connection": restore_database(folder, "tables.sql")}}
    write_ini(folder / "standalone.conf", STANDALONE_CONF, database)
    write_ini(folder / "stacking.conf", {"DEFAULT": {"capacity_weight_multiplier": -1}})
    description = {}
    with contextlib.chdir(folder):
        for command in READING_STORED_DATA + OTHER_COMMANDS:
            status, document = _run(command)
            if document is not None:
                describe = json_values if command in READING_STORED_DATA else json_types
                description[command] = {"exit status": str(status), **describe(document)}
    return description

"""Add an installed release's public surface to the files in expected/. README.md has the command."""

import sys
import tempfile
from pathlib import Path

import schedsvc
from tests.lab.broker import RabbitMQ
from tests.lab.processes import Lab
from tests.surface import daemons, declarations, outputs, pins


def _add(topic, release):
    """Pin what is new. An existing pin stays as it is, and is reported if this release breaks it."""
    pinned = pins.read(topic) if (pins.EXPECTED / f"{topic}.txt").exists() else {}
    for change in pins.breaking_changes(pinned, release):
        print(f"{topic}: {change}")
    for section, items in release.items():
        old_items = pinned.setdefault(section, {})
        for name, value in items.items():
            # A signature or a range that has only grown replaces the older one.
            if name not in old_items or pins.is_compatible(old_items[name], value):
                old_items[name] = value
    pins.write(topic, pinned)


def main():
    if Path(schedsvc.__file__).resolve().parents[1] == Path(__file__).resolve().parents[2]:
        sys.exit("This would record the code under test. Run it with a release's Python; see README.md.")
    with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab:
        _add("commands", declarations.commands())
        _add("options", declarations.options())
        _add("entry-points", declarations.entry_points())
        _add("python-api", declarations.python_api())
        _add("counters", declarations.counters())
        _add("json", outputs.json_output(lab.folder / "commands"))
        _add("tables", outputs.tables(lab.folder / "tables"))
        _add("daemons", daemons.daemons(lab, RabbitMQ(lab)))


if __name__ == "__main__":
    main()

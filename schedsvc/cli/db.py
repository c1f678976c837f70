"""`schedsvc db`: manage our tables."""

import argparse
from dataclasses import asdict

from schedsvc.cli import common, screen
from schedsvc.insight import tables

_STATES = {
    "absent": "There are no schedsvc tables.",
    "behind": "The schedsvc tables need an upgrade to revision {newest_revision}.",
    "current": "The schedsvc tables are current, at revision {revision}.",
    "newer": "The schedsvc tables are at revision {revision}, from a newer release.",
    "damaged": "Some schedsvc tables are missing. Stop the daemons, drop the rest, and start again.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Manage the schedsvc_* tables; no other table is touched. `status` shows their revision and sizes, "
        "and exits with 1 unless they are current. `upgrade` creates or upgrades them, as the daemon does "
        "at start. `drop` removes them, with all records and claims: stop every schedsvc daemon first."
    )
    parser.add_argument("action", choices=("status", "upgrade", "drop"))
    parser.add_argument("--yes", action="store_true", help="let `drop` go ahead")
    common.add_cloud(parser)


@common.reporting
def run(args: argparse.Namespace) -> int:
    cloud = common.open_cloud(args)
    if args.action == "upgrade":
        tables.upgrade(cloud)
    elif args.action == "drop" and args.yes:
        tables.drop(cloud)
    status = tables.status(cloud)
    if args.action == "drop" and status.rows:
        last = (
            f" (the last decision was {screen.age(status.last_decision)} ago)" if status.last_decision else ""
        )
        raise common.UsageError(
            f"this would remove {len(status.rows)} tables with {sum(status.rows.values()):,} rows from "
            f"{status.database}; stop every schedsvc daemon{last}, then repeat with --yes"
        )
    if args.json:
        screen.emit(asdict(status))
    else:
        screen.paragraph(status.database, "Database: ")
        screen.paragraph(_STATES[status.state].format_map(asdict(status)))
        if status.rows:
            screen.table(
                [["Table", "Rows"], *([name, f"{rows:,}"] for name, rows in status.rows.items())], "<>"
            )
    return int(args.action == "status" and status.state != "current")

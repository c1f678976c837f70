"""`schedsvc db`: show, upgrade or drop the schedsvc tables."""

import argparse

from schedsvc.cli import common, screen
from schedsvc.insight import tables

_STATES = {
    "absent": "There are no schedsvc tables.",
    "behind": "The schedsvc tables need an upgrade to revision {0.newest_revision}.",
    "current": "The schedsvc tables are current, at revision {0.revision}.",
    "newer": "The schedsvc tables are at revision {0.revision}, from a newer release.",
    "damaged": "Some schedsvc tables are missing. Stop the daemons, drop the rest, and start again.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Manage the schedsvc_* tables; no other table is touched. `status` shows their revision and sizes, "
        "and exits with 1 unless they are current. `upgrade` creates or upgrades them, as the daemon does "
        "at start. `drop` removes them, with all records and claims: stop every schedsvc daemon first."
    )
    parser.add_argument("action", choices=("status", "upgrade", "drop"))
    parser.add_argument("--yes", action="store_true", help="confirm `drop`")
    common.add_cloud(parser)


@common.reporting
def run(args: argparse.Namespace) -> int:
    inspector = common.open_cloud(args)
    if args.action == "upgrade":
        tables.upgrade(inspector)
    elif args.action == "drop" and args.yes:
        tables.drop(inspector)
    status = tables.status(inspector)
    if args.action == "drop" and status.rows:
        age = status.last_decision and screen.age(status.last_decision)
        last = f" (the last decision was {age} ago)" if age else ""
        raise common.UsageError(
            f"this would remove {len(status.rows)} tables with {sum(status.rows.values()):,} rows from "
            f"{status.database}; stop every schedsvc daemon{last}, then repeat with --yes"
        )
    if args.json:
        screen.emit(status)
    else:
        screen.paragraph(status.database, "Database: ")
        screen.paragraph(_STATES[status.state].format(status))
        if status.rows:
            rows = [[name, f"{count:,}"] for name, count in status.rows.items()]
            screen.table([["Table", "Rows"], *rows], "<>")
    return int(args.action == "status" and status.state != "current")

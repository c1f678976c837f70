"""`schedsvc history`: export the requests that a cloud has had, for `simulate` and `tune`."""

import argparse
from collections import Counter
from datetime import datetime

from schedsvc.cli import common, screen
from schedsvc.engine import fields
from schedsvc.engine.text import quoted
from schedsvc.snapshot import history


def _time(text: str) -> datetime | None:
    try:
        return fields.timestamp(text, "the time")
    except fields.BadField:
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a date such as 2026-01-31") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write a CSV row for each server or volume in Nova's or Cinder's own tables, including deleted, "
        "archived and refused ones. Nothing is changed, and schedsvc need never have run on the cloud."
    )
    parser.epilog = "Example: schedsvc history --config-file /etc/nova/nova.conf -o history.csv"
    parser.add_argument("-o", "--output", metavar="FILE", help="write there instead of to standard output")
    since_help = "leave out what was deleted before this date, in UTC"
    parser.add_argument("--since", type=_time, metavar="DATE", help=since_help)
    anonymous_help = (
        "leave out the names, ids and hosts of servers and volumes, and number projects and groups"
    )
    parser.add_argument("--anonymous", action="store_true", help=anonymous_help)
    common.add_cloud(parser)


@common.reporting
def run(args: argparse.Namespace) -> int:
    if args.json and not args.output:
        raise common.UsageError("--json prints a summary, so it needs -o FILE for the history itself")
    inspector, since = common.open_cloud(args), history.seconds(args.since) if args.since else 0
    # A row that is archived during the export may be read twice.
    by_id = {row.id: row for row in inspector.history() if row.end >= since}
    rows = sorted(by_id.values(), key=lambda row: row.start)
    text = history.write(inspector.kinds[0], history.anonymous(rows) if args.anonymous else rows)
    if not args.output:
        print(text, end="")
        return 0
    common.write(args.output, text)
    outcomes, deleted = (
        Counter(row.outcome for row in rows),
        sum(row.end < history.seconds(None) for row in rows),
    )
    if args.json:
        screen.emit({"output": args.output, "requests": len(rows), "deleted": deleted, "outcomes": outcomes})
        return 0
    span = f", from {history.as_date(rows[0].start)} to {history.as_date(rows[-1].start)} UTC" if rows else ""
    screen.paragraph(
        f"Wrote {screen.counted(len(rows), 'request')} to {args.output}{span}. "
        f"Of those, {deleted:,} have been deleted and {outcomes['refused']:,} were refused."
    )
    return 0

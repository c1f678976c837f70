"""`schedsvc refresh`: ask every backend to report now."""

import argparse

from schedsvc.cli import common, screen
from schedsvc.insight import refresh


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Ask every backend to report now, and wait until a running daemon has stored the reports. "
        "The exit status is 1 if a live backend's report does not arrive in time."
    )
    parser.add_argument(
        "--wait",
        type=common.whole(0, 3600),
        default=20,
        metavar="SECONDS",
        help="how long to wait for reports; 0 does not wait (default: 20)",
    )
    common.add_cloud(parser)


@common.reporting
def run(args: argparse.Namespace) -> int:
    view = refresh.refresh(common.open_cloud(args), args.wait)
    if args.json:
        screen.emit(view)
    elif not view.asked:
        screen.paragraph("Nothing to refresh: the daemon reads compute nodes from Nova's database.")
    elif not args.wait:
        screen.say("Asked every backend to report.")
    else:
        total = len(view.reported) + len(view.silent)
        screen.say(f"Asked every backend to report; {len(view.reported):,} of {total:,} did.")
        screen.paragraph(", ".join(view.silent), f"No report in {args.wait} s: ", screen.BAD)
        if view.silent and not view.reported:
            screen.say("Only a running daemon stores reports. Is it up?")
    return 1 if view.silent else 0

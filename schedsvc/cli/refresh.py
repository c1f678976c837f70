"""`schedsvc refresh`: ask every backend to report now."""

import argparse

from schedsvc.cli import common, screen
from schedsvc.insight import refresh


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Ask every backend to report now, and wait until a running daemon has stored the reports. "
        "The exit status is 1 if a live backend's report does not come in time."
    )
    parser.add_argument(
        "--wait", type=common.whole(0, 3600), default=20, metavar="SECONDS", help="0 only asks (default: 20)"
    )
    common.add_cloud(parser)


@common.reporting
def run(args: argparse.Namespace) -> int:
    outcome = refresh.refresh(common.open_cloud(args), args.wait)
    answered, silent = outcome or ([], [])
    if args.json:
        screen.emit({"asked": outcome is not None, "reported": answered, "silent": silent})
    elif outcome is None:
        screen.paragraph(
            "There is nothing to ask: compute nodes write to the database, and the daemon reads it."
        )
    elif not args.wait:
        screen.say("Asked every backend to report.")
    else:
        screen.say(
            f"Asked every backend to report; {len(answered):,} of {len(answered) + len(silent):,} did."
        )
        screen.paragraph(", ".join(silent), f"No report in {args.wait} s: ", screen.BAD)
        if silent and not answered:
            screen.say("Only a running daemon stores reports. Is it up?")
    return 1 if silent else 0

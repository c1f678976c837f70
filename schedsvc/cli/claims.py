"""`schedsvc claims`: list or release the capacity that is claimed for work in flight."""

import argparse

from schedsvc.cli import common, screen
from schedsvc.insight import claims
from schedsvc.insight.inspector import Inspector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "A claim holds capacity from the moment that work is placed until a report shows it. `list` shows "
        "every claim with its age, oldest first. `release` frees the capacity and changes nothing else: "
        "use it only if the work will never run, or its space already shows in the reports. Otherwise the "
        "pool can be overcommitted. The daemon need not be running."
    )
    parser.add_argument("action", nargs="?", choices=("list", "release"), default="list")
    parser.add_argument("id", nargs="?", help="for `release`: the id of a claim, or of its resource")
    parser.add_argument(
        "--older-than",
        type=common.whole(0, 10**9),
        default=0,
        metavar="SECONDS",
        help="for `list`: omit claims newer than this",
    )
    common.add_cloud(parser)


def _show(claim: claims.ListedClaim) -> None:
    state = "finished" if claim.finished_at else "in flight"
    amounts = screen.amounts(claim.amounts)
    what = f"{claim.id}: {claim.work} {claim.resource_id}, {amounts} on {claim.target}, {state}"
    screen.paragraph(what, f"  {screen.age(claim.created_at):>7}  ")


def _release(inspector: Inspector, args: argparse.Namespace) -> list[claims.ListedClaim]:
    if args.id is None or args.older_than:
        raise common.UsageError("`release` takes the id of one claim or resource, and no --older-than")
    if inspector.name == "nova":
        raise common.UsageError(
            "a server's claim also tracks its allocation in Placement, so it cannot be released by hand; "
            "it ends when the server is built, set to error or deleted"
        )
    return claims.release(inspector, args.id.strip())


@common.reporting
def run(args: argparse.Namespace) -> int:
    inspector, is_release = common.open_cloud(args), args.action == "release"
    if not is_release and args.id is not None:
        raise common.UsageError("`list` takes no id")
    views = _release(inspector, args) if is_release else claims.read(inspector, args.older_than)
    if args.json:
        screen.emit({"released" if is_release else "claims": views})
    else:
        screen.say(screen.counted(len(views), "claim") + (" released" if is_release else ""), screen.HEADING)
        for claim in views:
            _show(claim)
    return 0

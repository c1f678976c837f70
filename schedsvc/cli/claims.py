"""`schedsvc claims`: list the capacity that is held for work in flight, or release some."""

import argparse
from typing import Any

from schedsvc.cli import common, screen
from schedsvc.insight import claims as stored
from schedsvc.insight.inspector import Inspector
from schedsvc.store.claims import Claim

_JSON_FIELDS = ("id", "work", "resource_id", "target", "amounts", "created_at", "finished_at")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "A claim holds capacity from the moment that work is placed until a report shows it. `list` shows "
        "every claim with its age, oldest first. `release` gives the capacity back and changes nothing else: "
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
        help="for `list`: leave out younger claims",
    )
    common.add_cloud(parser)


def _as_json(claim: Claim) -> dict[str, Any]:
    fields = {name: getattr(claim, name) for name in _JSON_FIELDS}
    return {**fields, "age": round(screen.seconds_since(claim.created_at), 1)}


def _show(claim: Claim) -> None:
    amounts = ", ".join(f"{amount:,} {resource.upper()}" for resource, amount in claim.amounts.items())
    state = "finished" if claim.finished_at else "in flight"
    what = f"{claim.id}: {claim.work} {claim.resource_id}, {amounts} on {claim.target}, {state}"
    screen.paragraph(what, f"  {screen.age(claim.created_at):>7}  ")


def _list(cloud: Inspector, args: argparse.Namespace) -> list[Claim]:
    if args.id is not None:
        raise common.UsageError("`list` takes no id")
    return [c for c in stored.read(cloud) if screen.seconds_since(c.created_at) >= args.older_than]


def _release(cloud: Inspector, args: argparse.Namespace) -> list[Claim]:
    if args.id is None or args.older_than:
        raise common.UsageError("`release` takes the id of one claim or resource, and no --older-than")
    if cloud.name == "nova":
        raise common.UsageError(
            "a server's claim also tracks its allocation in Placement, so it cannot be released by hand; "
            "it ends when the server is built, set to error or deleted"
        )
    return stored.release(cloud, args.id.strip())


@common.reporting
def run(args: argparse.Namespace) -> int:
    cloud, is_release = common.open_cloud(args), args.action == "release"
    claims = _release(cloud, args) if is_release else _list(cloud, args)
    if args.json:
        screen.emit({"released" if is_release else "claims": list(map(_as_json, claims))})
    else:
        screen.say(screen.counted(len(claims), "claim") + (" released" if is_release else ""), screen.HEADING)
        for claim in claims:
            _show(claim)
    return 0

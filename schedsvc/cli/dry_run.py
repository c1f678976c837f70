"""`schedsvc try`: decide a request against the live cloud, and write nothing."""

import argparse
from collections import Counter
from typing import Any

from schedsvc.cli import common, decision_view, screen
from schedsvc.insight import hints
from schedsvc.insight.inspector import Inspector

_MOST_HOSTS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Decide a volume or a server against the live cloud, with the daemon's options and the work in "
        "flight. Nothing is written or claimed. The exit status is 0 if all fit, and 1 if not."
    )
    parser.epilog = "Example: schedsvc try --size 100 --type gold --count 500"
    parser.add_argument(
        "--count", type=common.COUNT, default=1, metavar="N", help="see how many of N such fit"
    )
    parser.add_argument("--image", metavar="NAME", help="the server's image in Glance, by name or id")
    parser.add_argument("--like", metavar="SERVER", help="repeat the request of the Nova server with this id")
    common.add_request(parser)
    common.add_cloud(parser)


def _request(cloud: Inspector, kind: str, args: argparse.Namespace) -> dict[str, Any]:
    if args.like:
        return cloud.request_of(args.like)
    given = common.request_asked(args, cloud.menu(kind))
    if args.image:
        image = cloud.image(args.image)
        given["image"] = {**image, "properties": {**image["properties"], **dict(args.image_property)}}
    return cloud.completed(kind, given)


@common.reporting
def run(args: argparse.Namespace) -> int:
    kind = common.kind_asked(args)
    if args.like and (kind or args.image or args.zone or args.spec or args.project):
        raise common.UsageError("--like takes the whole request from that server, so describe no other")
    if not (kind or args.like) or (kind == "volume" and args.image):
        raise common.UsageError("say what to place: --size for a volume, or --flavor for a server")
    cloud = common.open_cloud(args)
    given = _request(cloud, kind := common.require_kind(cloud, kind or "compute"), args)
    sandbox = cloud.sandbox(kind)
    request = sandbox.informed(sandbox.read(given))
    if not args.like:
        sandbox.require_zone(request)
    trial = sandbox.decide(request)
    first = trial.entry
    advice = hints.for_refusal(first, sandbox.noun, sandbox, request) + sandbox.caveats(request)
    placed, refusal = [first.chosen] if first.chosen else [], None
    if first.chosen and args.count > 1:
        with screen.progress("Placing", args.count) as tick:
            placed, refusal = sandbox.series(request, args.count, tick)
    by_host = dict(Counter(placed).most_common())
    if args.json:
        series = {"asked": args.count, "fit": len(placed), "by_host": by_host}
        then = refusal and decision_view.as_json(refusal, refusal.hints)
        screen.emit(
            {**decision_view.as_json(first, advice), "passing": trial.passing, **series, "then": then}
        )
        return int(len(placed) < args.count)
    decision_view.show_request(first.request)
    screen.say()
    if args.count > 1:
        screen.say(
            f"{len(placed):,} of {args.count:,} fit.",
            screen.GOOD if len(placed) == args.count else screen.BAD,
        )
    if args.count == 1 or not placed:
        decision_view.show_outcome(first, advice)
        if first.record:
            decision_view.show_record(first.record, sandbox.noun)
        return int(not placed)
    for host, count in list(by_host.items())[:_MOST_HOSTS]:
        screen.say(f"{count:>8,}  on {host}")
    if rest := list(by_host.values())[_MOST_HOSTS:]:
        screen.say(f"{sum(rest):>8,}  on {screen.counted(len(rest), f'other {sandbox.noun}')}")
    for caveat in advice:
        screen.paragraph(caveat, "Hint: ", screen.WARNING)
    if refusal:
        screen.heading("The next would be refused")
        decision_view.show_outcome(refusal, refusal.hints)
        if refusal.record:
            decision_view.show_record(refusal.record, sandbox.noun)
    return int(refusal is not None)

"""`schedsvc try`: dry-run a request against the live cloud."""

import argparse
from collections.abc import Sequence

from schedsvc.cli import common, decision_view, screen
from schedsvc.cli.main import complain
from schedsvc.engine.entry import Entry
from schedsvc.insight import dry_run
from schedsvc.insight.inspector import Inspector

_MAX_HOSTS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Schedule a volume or a server against the live cloud, with the daemon's options and the work in "
        "flight. Nothing is written or claimed. The exit status is 0 if all fit, and 1 if not."
    )
    parser.epilog = "Example: schedsvc try --size 100 --type gold --count 500"
    parser.add_argument("--count", type=common.COUNT, default=1, metavar="N", help="try N identical requests")
    parser.add_argument("--image", metavar="NAME", help="the server's image in Glance, by name or id")
    parser.add_argument("--like", metavar="SERVER", help="repeat the request of the Nova server with this id")
    common.add_request(parser)
    common.add_cloud(parser)


def _request(inspector: Inspector, kind: str, args: argparse.Namespace) -> dict[str, object]:
    if args.like:
        return inspector.request_spec_of(args.like)
    document = common.request_asked(args, inspector.flavors_or_types(kind))
    if args.image:
        image = inspector.image(args.image)
        document["image"] = {**image, "properties": {**image["properties"], **dict(args.image_property)}}
    return inspector.with_api_defaults(kind, document)


def _show_decision(entry: Entry, hints: Sequence[str], noun: str) -> None:
    decision_view.show_outcome(entry, hints)
    if entry.record:
        decision_view.show_record(entry.record, noun)


def _show(view: dry_run.DryRunView, first: Entry, refusal: Entry | None, noun: str) -> None:
    decision_view.show_request(view.request)
    screen.say()
    if view.asked > 1:
        screen.say(
            f"{view.fit:,} of {view.asked:,} fit.", screen.BAD if view.fit < view.asked else screen.GOOD
        )
    if view.asked == 1 or not view.fit:
        _show_decision(first, view.hints, noun)
        return
    for host, count in list(view.by_host.items())[:_MAX_HOSTS]:
        screen.say(f"{count:>8,}  on {host}")
    if rest := list(view.by_host.values())[_MAX_HOSTS:]:
        screen.say(f"{sum(rest):>8,}  on {screen.counted(len(rest), f'other {noun}')}")
    for hint in view.hints:
        screen.paragraph(hint, "Hint: ", screen.WARNING)
    if refusal:
        screen.heading("The next request would be refused")
        _show_decision(refusal, refusal.hints, noun)


@common.reporting
def run(args: argparse.Namespace) -> int:
    kind = common.kind_asked(args)
    if args.like and (kind or args.image or args.zone or args.spec or args.project):
        raise common.UsageError(
            "--like takes the whole request from that server, so omit the other request options"
        )
    if not (kind or args.like) or (kind == "volume" and args.image):
        raise common.UsageError("say what to place: --size for a volume, or --flavor for a server")
    inspector = common.open_cloud(args)
    document = _request(inspector, kind := common.require_kind(inspector, kind or "compute"), args)
    sandbox = inspector.sandbox(kind)
    for warning in inspector.prepare_plugins(sandbox):
        complain(warning)
    request = sandbox.with_lookups(sandbox.read(document))
    if not args.like:
        sandbox.require_zone(request)
    with screen.progress("Placing", args.count) as tick:
        view, first, refusal = dry_run.run(sandbox, request, args.count, tick)
    if args.json:
        screen.emit(view)
    else:
        _show(view, first, refusal, sandbox.noun)
    return int(view.fit < view.asked)

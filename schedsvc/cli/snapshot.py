"""`schedsvc snapshot`: export the live fleet as a case file."""

import argparse
import json

from schedsvc.cli import common, screen
from schedsvc.cli.main import complain
from schedsvc.insight import export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write the live fleet, its servers or volumes, the scheduling options and the volume types or "
        "flavors as JSON, for `schedsvc simulate`, `capacity` and `plan`. "
        "Describe a volume or a server too, and it is a case for `schedsvc decide`. "
        "Passwords and connection URLs are left out; host names, ids and capacities are not."
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write there instead of to standard output")
    common.add_kind(parser, "the kind that has hosts")
    common.add_request(parser)
    common.add_cloud(parser)


@common.reporting
def run(args: argparse.Namespace) -> int:
    inspector, requested = common.open_cloud(args), common.kind_asked(args)
    if requested and args.kind not in (None, requested):
        raise common.UsageError(f"--kind is {args.kind}, but the request is for {requested}")
    kinds = [common.require_kind(inspector, kind)] if (kind := requested or args.kind) else inspector.kinds
    snapshot = export.only_snapshot(inspector, kinds)
    case, count = snapshot.as_case(), len(snapshot.fleet["hosts"])
    if requested:
        request = common.request_asked(args, snapshot.flavors_or_types)
        case["request"] = request = inspector.with_api_defaults(requested, request)
        live = inspector.sandbox(requested)
        live.require_zone(live.read(request))
    for warning in snapshot.failed_reads:
        complain(warning)
    text = json.dumps(case, indent=None if args.json else 1) + "\n"
    if not args.output:
        print(text, end="")
        return 0
    common.write(args.output, text)
    if args.json:
        screen.emit({"output": args.output, "service": snapshot.kind, "hosts": count})
    else:
        noun = "backend" if snapshot.kind == "volume" else "host"
        screen.say(f"Wrote {screen.counted(count, noun)} to {args.output}")
    return 0

"""`schedsvc snapshot`: export the live fleet as a case file."""

import argparse
import json

from schedsvc.cli import common, screen
from schedsvc.cli.main import complain
from schedsvc.insight import export
from schedsvc.snapshot import cases, hosts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write the live fleet, the scheduling options and the volume types or flavors as JSON, for "
        "`schedsvc simulate`. Describe a volume or a server too, and it is a case for `schedsvc decide`. "
        "Passwords and connection URLs are left out; host names and capacities are not."
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write there instead of to standard output")
    common.add_kind(parser, "the kind that has hosts")
    common.add_request(parser)
    common.add_cloud(parser)


@common.reporting
def run(args: argparse.Namespace) -> int:
    cloud, asked = common.open_cloud(args), common.kind_asked(args)
    if asked and args.kind not in (None, asked):
        raise common.UsageError(f"--kind is {args.kind}, but the request is for {asked}")
    kinds = [common.require_kind(cloud, kind)] if (kind := asked or args.kind) else cloud.kinds
    taken = [export.take(cloud, each) for each in kinds]
    case, *others = [each for each in taken if each["hosts"]] or taken[:1]
    if others:
        raise common.UsageError("this service has both pools and compute hosts; choose with --kind")
    if asked:
        case["request"] = cloud.completed(asked, common.request_asked(args, case[export.MENUS[asked]]))
        live = cloud.sandbox(asked)
        live.require_zone(live.read(case["request"]))
    for gap in hosts.unread_cells(cases.absences(case)):
        complain(gap)
    text = json.dumps(case, indent=None if args.json else 1) + "\n"
    if not args.output:
        print(text, end="")
        return 0
    common.write(args.output, text)
    if args.json:
        screen.emit({"output": args.output, "service": case["service"], "hosts": len(case["hosts"])})
    else:
        noun = "backend" if case["service"] == "volume" else "host"
        screen.say(f"Wrote {screen.counted(len(case['hosts']), noun)} to {args.output}")
    return 0

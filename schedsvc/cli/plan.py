"""`schedsvc plan`: plan migrations that drain, service, rebalance or consolidate hosts, or make room."""

import argparse
import json
import shlex
from functools import partial

import msgspec

from schedsvc.cli import common, plan_view, planning, screen
from schedsvc.planner import clouds, goals, maintenance, rebalance
from schedsvc.planner.cloud import Permissions
from schedsvc.planner.plan import Plan
from schedsvc.snapshot import cases
from schedsvc.store.database import utcnow

_GOALS = {
    "drain": "empty these hosts, backends or pools",
    "maintenance": "empty each host in turn, in few waves",
    "make-room": "make room for more of one flavor or volume type",
    "rebalance": "make the fullest hosts less full, and keep soft group policies better",
    "consolidate": "empty as many hosts as possible",
}
_HOST_HELP = "a host, backend or pool; * and ? match"


def _add_options(parser: argparse.ArgumentParser) -> None:
    limit = common.whole(0, 10**9)
    parser.add_argument("--max-moves", type=limit, metavar="N", help="make no more than this many moves")
    cold_help = "cold-migrate the servers that cannot move live, which stops them for a while"
    parser.add_argument("--cold", action="store_true", help=cold_help)
    parser.add_argument("--locked", action="store_true", help="move locked servers too")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="also write the plan there, for `schedsvc apply`"
    )
    planning.add_source(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Plan migrations of servers or volumes, each checked by the site's own filters. Nothing is changed: "
        "`schedsvc apply` carries a plan out. The exit status is 1 if the plan reaches its goal only in part."
    )
    choices = parser.add_subparsers(required=True, metavar="KIND", dest="goal")
    kinds = {
        name: choices.add_parser(name, help=goal, description=f"Plan to {goal}.")
        for name, goal in _GOALS.items()
    }
    kinds["drain"].add_argument("hosts", nargs="+", metavar="HOST", help=_HOST_HELP)
    kinds["maintenance"].add_argument("hosts", nargs="*", metavar="HOST", help=f"{_HOST_HELP} (default: all)")
    kinds["maintenance"].add_argument(
        "--max-hosts",
        type=common.COUNT,
        metavar="N",
        help="take at most this many hosts out of service at once",
    )
    kinds["rebalance"].add_argument(
        "--by",
        choices=("allocation", "load"),
        default="allocation",
        help="even out what is allocated (the default), or the load that Prometheus measures",
    )
    room = kinds["make-room"].add_argument
    room("--flavor", "--type", "--volume-type", required=True, metavar="NAME", help="by name or id")
    room("--count", type=common.COUNT, default=1, metavar="N", help="how many must fit (default: 1)")
    room("--size", type=common.whole(1, 2**31 - 1), metavar="GB", help="the size of each volume")
    room("--zone", metavar="NAME", help="the availability zone in which they must fit")
    room("--project", metavar="ID", help="the project that will ask for them")
    for kind in kinds.values():
        _add_options(kind)


def _plan(args: argparse.Namespace, opened: planning.OpenedCloud) -> Plan:
    cloud, templates = opened.cloud, opened.templates
    match args.goal:
        case "drain":
            return goals.drain(cloud, clouds.hosts_named(cloud, args.hosts), args.max_moves)
        case "maintenance":
            hosts = clouds.hosts_named(cloud, args.hosts) or range(len(cloud.hosts))
            return maintenance.plan(cloud, hosts, args.max_moves, args.max_hosts)
        case "rebalance":
            levels = planning.measured_levels(opened) if args.by == "load" else None
            return rebalance.plan(cloud, args.max_moves, levels)
        case "consolidate":
            return goals.consolidate(cloud, args.max_moves)
    if cloud.kind == "volume" and args.size is None:
        raise common.UsageError("room for volumes needs --size")
    if args.zone and args.zone not in (zones := {host.zone for host in cloud.hosts}):
        raise cases.no_such("availability zone", args.zone, zones)
    new = partial(
        cloud.new_resident, planning.template_name(cloud, templates, args.flavor), args.zone, args.project
    )
    return goals.make_room(cloud, new, args.count, args.max_moves)


@common.reporting
def run(args: argparse.Namespace) -> int:
    with planning.without_garbage_collection():
        opened = planning.open_cloud(args, Permissions(args.cold, args.locked))
        plan = _plan(args, opened)
    if args.output:
        dated = msgspec.structs.replace(plan, made_at=cases.format_time(utcnow()))
        common.write(args.output, json.dumps(msgspec.to_builtins(dated), indent=1) + "\n")
    if args.json:
        screen.emit(plan)
    else:
        plan_view.show(plan)
        if plan.waves and not opened.is_standalone:
            screen.say()
            command = f"schedsvc apply {shlex.quote(args.output)}" if args.output else None
            screen.say(
                f"To carry it out: {command}" if command else "To keep it for `schedsvc apply`, add -o FILE."
            )
    return int(bool(plan.stuck))

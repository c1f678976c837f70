"""`schedsvc simulate`: run a workload on a snapshot."""

import argparse
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from schedsvc.cli import common, comparison, page, screen
from schedsvc.frontends import case_files, offline
from schedsvc.insight import simulation
from schedsvc.insight.simulation import SimulationView, WorkloadItem
from schedsvc.snapshot import case_requests, cases

_DEFAULT_COUNT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Place a workload on a snapshot, offline, and report how much is placed and how evenly. The workload "
        "is a file, or --count of the request that the options describe or that the snapshot holds."
    )
    parser.epilog = (
        'A workload file looks like {"requests": [{"count": 200, "size": 50, "volume_type": "gold"}]}, '
        'or for servers {"requests": [{"count": 40, "flavor": "m1.large"}]}.'
    )
    parser.add_argument("snapshot", metavar="SNAPSHOT", help="from `schedsvc snapshot`, or any case file")
    parser.add_argument("workload", nargs="?", metavar="WORKLOAD", help="a JSON file of requests with counts")
    count_help = f"the number of requests, without a workload file (default: {_DEFAULT_COUNT})"
    parser.add_argument("--count", type=common.COUNT, metavar="N", help=count_help)
    repeated = partial(parser.add_argument, action="append", default=[], metavar="PATH")
    repeated("--config-file", "--config-dir", dest="conf", help="options that override the snapshot's")
    repeated("--compare", help="run a second time, with these options added")
    repeated(
        "--without",
        metavar="HOST",
        help="omit a host, backend or pool, and place what it held; * and ? match",
    )
    seed_help = "the seed for the order of requests and for random choices"
    parser.add_argument("--seed", type=common.whole(0, 2**32), default=0, metavar="N", help=seed_help)
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained page with plots")
    common.add_json(parser)
    common.add_request(parser)


def _workload(
    args: argparse.Namespace, snapshot: Mapping[str, object], snapshot_kind: str
) -> list[WorkloadItem]:
    kind = common.kind_asked(args)
    if args.workload:
        if kind or args.count or args.zone or args.spec or args.project:
            raise common.UsageError("give a workload file or describe a request, not both")
        with common.errors_in(args.workload):
            return simulation.read_workload(
                case_files.load(args.workload, "the workload"), snapshot, snapshot_kind
            )
    if kind and kind != snapshot_kind:
        raise common.UsageError(
            f"{args.snapshot} is a {snapshot_kind} snapshot, but the request is for {kind}"
        )
    request = snapshot.get("request")
    if kind:
        request = common.request_asked(args, case_requests.flavors_or_types(snapshot))
    elif args.zone or args.spec or args.project or not isinstance(request, dict):
        raise common.UsageError("say what to place: a workload file, --size or --flavor")
    return [WorkloadItem(request, args.count or _DEFAULT_COUNT)]


@common.reporting
def run(args: argparse.Namespace) -> int:
    with common.errors_in(args.snapshot):
        snapshot = dict(case_files.load(args.snapshot, "the snapshot"))
        templates = case_requests.flavors_or_types(snapshot)
    items = _workload(args, snapshot, cases.kind_of(snapshot))
    setups = {"A": [], "B": args.compare} if args.compare else {"A": []}
    prepared = []
    for letter, changes in setups.items():
        with common.errors_in(args.snapshot):
            sandbox = offline.sandbox(snapshot, args.conf, changes)
            displaced = simulation.prepare(sandbox, args.without, templates)
        with common.errors_in(args.workload):
            requests = simulation.read_requests(sandbox, items, args.seed)
        files = "".join(f" + {Path(name).name}" for name in (*args.conf, *changes))
        prepared.append((f"{letter}: the snapshot's options{files}", sandbox, requests, displaced))
    order, runs = simulation.arrivals(items, args.seed), []
    with screen.progress("Simulating", len(order) * len(prepared)) as tick:
        for label, sandbox, requests, displaced in prepared:
            caveats = sandbox.offline_caveats(requests)
            runs.append(simulation.run(label, sandbox, requests, order, tick))
            runs[-1].caveats, runs[-1].displaced = caveats, displaced
    without = f", without {', '.join(args.without)}" if args.without else ""
    title = f"{screen.counted(len(order), 'request')} on {screen.counted(len(runs[0].names), runs[0].noun)}"
    title += f" of {Path(args.snapshot).name}{without}"
    if args.html:
        common.write(args.html, page.render(title, runs))
    if args.json:
        screen.emit(SimulationView(len(order), args.seed, [result.view() for result in runs]))
        return 0
    screen.paragraph(title, style=screen.HEADING)
    for result in runs:
        screen.paragraph(result.label)
    for rows in (comparison.outcomes(runs), comparison.balances(runs), comparison.causes(runs)):
        if len(rows) > 1:
            screen.table(rows, "<" + ">" * (len(rows[0]) - 1))
    if args.compare and runs[0].by_host == runs[1].by_host:
        screen.say()
        screen.paragraph("A and B gave the same placements.")
    common.show_caveats(comparison.caveats(runs))
    if args.html:
        screen.say()
        screen.say(f"Wrote {args.html}")
    return 0

"""`schedsvc simulate`: run a workload, or replay a history, on a snapshot."""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from schedsvc.cli import common, comparison, page, replaying, screen
from schedsvc.cli.replaying import Setup
from schedsvc.frontends import case_files, offline
from schedsvc.insight import simulation
from schedsvc.insight.simulation import Run, SimulationView, WorkloadItem
from schedsvc.replay import history_file
from schedsvc.replay.history_file import History
from schedsvc.replay.run import Replay
from schedsvc.snapshot import case_requests, cases
from schedsvc.snapshot.history import as_csv

_DEFAULT_COUNT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Place a workload on a snapshot, offline, and report how much is placed and how evenly. The workload "
        "is a file, or --count of the request that the options describe or that the snapshot holds. "
        "The file may be a history in CSV, whose servers or volumes are also deleted."
    )
    parser.epilog = (
        'A workload file looks like {"requests": [{"count": 200, "size": 50, "volume_type": "gold"}]}, '
        'or for servers {"requests": [{"count": 40, "flavor": "m1.large"}]}.'
    )
    parser.add_argument("snapshot", metavar="SNAPSHOT", help="from `schedsvc snapshot`, or any case file")
    workload_help = "a JSON file of requests with counts, or a history as from `schedsvc history`"
    parser.add_argument("workload", nargs="?", metavar="WORKLOAD", help=workload_help)
    count_help = f"the number of requests, without a workload file (default: {_DEFAULT_COUNT})"
    parser.add_argument("--count", type=common.COUNT, metavar="N", help=count_help)
    compare_help = "run a second time, with these options added"
    parser.add_argument("--compare", action="append", default=[], metavar="PATH", help=compare_help)
    replaying.add_arguments(parser)
    placements_help = "write the host of each row of a history, in the first run, as CSV"
    parser.add_argument("--placements", metavar="FILE", help=placements_help)
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained page with plots")
    common.add_json(parser)
    common.add_request(parser)


def _is_history(path: str, content: bytes) -> bool:
    beginning = content[:1024].decode(json.detect_encoding(content), "replace").lstrip()
    return not (path.lower().endswith(".json") or beginning.startswith(("{", "[")))


def _described(args: argparse.Namespace, snapshot: Mapping[str, object]) -> list[WorkloadItem]:
    kind, snapshot_kind = common.kind_asked(args), cases.kind_of(snapshot)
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


def _workload(args: argparse.Namespace, snapshot: Mapping[str, object]) -> list[WorkloadItem] | History:
    if not args.workload:
        return _described(args, snapshot)
    if common.kind_asked(args) or args.count or args.zone or args.spec or args.project:
        raise common.UsageError("give a workload file or describe a request, not both")
    with common.errors_in(args.workload):
        content, kind = case_files.read_bytes(args.workload), cases.kind_of(snapshot)
        if _is_history(args.workload, content):
            return history_file.read(content, kind)
        return simulation.read_workload(case_files.parse(content, "the workload"), snapshot, kind)


def _setups(args: argparse.Namespace) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield each run's label, and the files that only it reads."""
    for letter, changes in ({"A": [], "B": args.compare} if args.compare else {"A": []}).items():
        files = "".join(f" + {Path(name).name}" for name in (*args.conf, *changes))
        yield f"{letter}: the snapshot's options{files}", changes


def _place(args: argparse.Namespace, snapshot: Mapping[str, object], items: list[WorkloadItem]) -> list[Run]:
    if args.placements or args.start or args.build_seconds:
        raise common.UsageError("--placements, --start and --build-seconds need a history in CSV")
    prepared = []
    for label, changes in _setups(args):
        with common.errors_in(args.snapshot):
            sandbox = offline.sandbox(snapshot, args.conf, changes)
            displaced = simulation.prepare(sandbox, args.without, case_requests.flavors_or_types(snapshot))
        with common.errors_in(args.workload):
            prepared.append((label, sandbox, simulation.read_requests(sandbox, items, args.seed), displaced))
    order, runs = simulation.arrivals(items, args.seed), []
    with screen.progress("Simulating", len(order) * len(prepared)) as tick:
        for label, sandbox, requests, displaced in prepared:
            caveats = sandbox.offline_caveats(requests)
            runs.append(simulation.run(label, sandbox, requests, order, tick))
            runs[-1].caveats, runs[-1].displaced = caveats, displaced
    return runs


def _replay(args: argparse.Namespace, snapshot: Mapping[str, object], history: History) -> list[Run]:
    setup, prepared, runs = Setup.of(args, snapshot, history), [], list[Run]()
    for label, changes in _setups(args):
        with common.errors_in(args.snapshot):
            fleet, displaced = setup.open(changes)
        with common.errors_in(args.workload):
            prepared.append((label, Replay(fleet, history.rows, args.seed, args.build_seconds), displaced))
    with screen.progress("Replaying", len(history.rows) * len(prepared)) as tick:
        for label, replay, displaced in prepared:
            result, over_time, hosts = replay.run(label, tick)
            result.history = over_time
            result.caveats, result.displaced = setup.notes(history) + result.caveats, displaced
            if args.placements and not runs:
                common.write(args.placements, as_csv(("row", "host"), enumerate(hosts)))
            runs.append(result)
    return runs


def _show(args: argparse.Namespace, title: str, runs: Sequence[Run]) -> None:
    screen.paragraph(title, style=screen.HEADING)
    for result in runs:
        screen.paragraph(result.label)
    state = comparison.over_time(runs) if runs[0].history else comparison.balances(runs)
    for rows in (comparison.outcomes(runs), state, comparison.flavors(runs), comparison.causes(runs)):
        if len(rows) > 1:
            screen.table(rows, "<" + ">" * (len(rows[0]) - 1))
    if args.compare and runs[0].by_host == runs[1].by_host:
        screen.say()
        screen.paragraph("A and B gave the same placements.")
    common.show_caveats(comparison.caveats(runs))
    if written := [path for path in (args.placements, args.html) if path]:
        screen.say()
        screen.say(f"Wrote {' and '.join(written)}")


@common.reporting
def run(args: argparse.Namespace) -> int:
    with common.errors_in(args.snapshot):
        snapshot = dict(case_files.load(args.snapshot, "the snapshot"))
        case_requests.flavors_or_types(snapshot)
    workload = _workload(args, snapshot)
    runs = (
        _replay(args, snapshot, workload)
        if isinstance(workload, History)
        else _place(args, snapshot, workload)
    )
    requests = runs[0].placed + runs[0].refused
    without = f", without {', '.join(args.without)}" if args.without else ""
    title = f"{screen.counted(requests, 'request')} on {screen.counted(len(runs[0].names), runs[0].noun)}"
    title += f" of {Path(args.snapshot).name}{without}"
    if args.html:
        common.write(args.html, page.render(title, runs))
    if args.json:
        screen.emit(SimulationView(requests, args.seed, [result.view() for result in runs]))
    else:
        _show(args, title, runs)
    return 0

"""`schedsvc simulate`: run a workload on a snapshot."""

import argparse
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from schedsvc.cli import common, comparison, page, screen
from schedsvc.frontends import offline
from schedsvc.insight import simulation
from schedsvc.insight.simulation import Balance, Item, Run
from schedsvc.snapshot import cases
from schedsvc.snapshot.cases import CaseError

_USUAL_COUNT = 100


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
    parser.add_argument(
        "--count", type=common.COUNT, metavar="N", help=f"without a file (default: {_USUAL_COUNT})"
    )
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "--config-file",
        "--config-dir",
        dest="conf",
        metavar="PATH",
        help="options on top of the snapshot's",
        **repeated,
    )
    parser.add_argument(
        "--compare", metavar="PATH", help="run a second time, with these options on top", **repeated
    )
    parser.add_argument(
        "--without",
        metavar="HOST",
        help="leave out a host, backend or pool; * and ? match; may be repeated",
        **repeated,
    )
    parser.add_argument(
        "--seed", type=common.whole(0, 2**32), default=0, metavar="N", help="for the order and all draws"
    )
    parser.add_argument("--html", metavar="FILE", help="also write one self-contained page with plots")
    common.add_json(parser)
    common.add_request(parser)


@contextmanager
def _naming(path: str | None) -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        raise (CaseError(f"{path}: {error}") if path else error) from None


def _items(args: argparse.Namespace, snapshot: dict[str, Any]) -> list[Item]:
    kind = common.kind_asked(args)
    if args.workload:
        if kind or args.count or args.zone or args.spec or args.project:
            raise common.UsageError("give a workload file or describe a request, not both")
        with _naming(args.workload):
            return simulation.read_workload(cases.load(args.workload, "the workload"), snapshot)
    if kind and kind != (held := offline.kind_of(snapshot)):
        raise common.UsageError(f"{args.snapshot} is a {held} snapshot, but the request is for {kind}")
    if not kind and (args.zone or args.spec or args.project or not isinstance(snapshot.get("request"), dict)):
        raise common.UsageError("say what to place: a workload file, --size or --flavor")
    request = common.request_asked(args, simulation.menu_of(snapshot)) if kind else snapshot["request"]
    return [Item(request, args.count or _USUAL_COUNT)]


def _as_json(run: Run) -> dict[str, Any]:
    def known(share: float) -> float | None:
        return None if math.isnan(share) else round(share, 6)

    before, after = Balance.of(run.before), Balance.of(run.after)
    return {
        "label": run.label,
        **run.plugins,
        "placed": run.placed,
        "refused": run.refused,
        "first_refusal": run.first_refusal,
        "causes": dict(run.causes.most_common()),
        "caveats": run.caveats,
        "balance_before": before and asdict(before),
        "balance": after and asdict(after),
        "hosts": [
            {"name": name, "placed": run.by_host[name], "before": known(was), "after": known(now)}
            for name, was, now in zip(run.names, run.before.tolist(), run.after.tolist(), strict=True)
        ],
    }


@common.reporting
def run(args: argparse.Namespace) -> int:
    with _naming(args.snapshot):
        snapshot = cases.load(args.snapshot, "the snapshot")
        offline.kind_of(snapshot)
        simulation.menu_of(snapshot)
    items = _items(args, snapshot)
    setups = {"A": [], "B": args.compare} if args.compare else {"A": []}
    prepared = []
    for letter, changes in setups.items():
        with _naming(args.snapshot):
            sandbox = simulation.prepare(snapshot, args.conf, args.without, changes)
        with _naming(args.workload):
            requests = simulation.read_requests(sandbox, items, args.seed)
        options = " + ".join(
            ["the snapshot's options", *(Path(name).name for name in (*args.conf, *changes))]
        )
        prepared.append((f"{letter}: {options}", sandbox, requests))
    order = simulation.arrivals(items, args.seed)
    with screen.progress("Simulating", len(order) * len(prepared)) as tick:
        runs = [simulation.run(*each, order, tick) for each in prepared]
    without = f", without {', '.join(args.without)}" if args.without else ""
    title = f"{screen.counted(len(order), 'request')} on {screen.counted(len(runs[0].names), runs[0].noun)}"
    title += f" of {Path(args.snapshot).name}{without}"
    if args.html:
        common.write(args.html, page.render(title, runs))
    if args.json:
        screen.emit({"requests": len(order), "seed": args.seed, "runs": list(map(_as_json, runs))})
        return 0
    screen.paragraph(title, style=screen.HEADING)
    for each in runs:
        screen.paragraph(each.label)
    for rows in (comparison.outcomes(runs), comparison.balances(runs), comparison.causes(runs)):
        if len(rows) > 1:
            screen.table(rows, "<" + ">" * (len(rows[0]) - 1))
    if args.compare and runs[0].by_host == runs[1].by_host:
        screen.say()
        screen.paragraph("A and B placed alike.")
    common.show_caveats(comparison.caveats(runs))
    if args.html:
        screen.say()
        screen.say(f"Wrote {args.html}")
    return 0

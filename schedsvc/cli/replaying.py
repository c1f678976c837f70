"""What `simulate` and `tune` share: opening a snapshot to replay a history on."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from schedsvc.cli import common
from schedsvc.frontends import offline
from schedsvc.insight import simulation
from schedsvc.insight.simulation import Displaced
from schedsvc.replay import run
from schedsvc.replay.fleet import ReplayFleet
from schedsvc.replay.history_file import History
from schedsvc.snapshot import case_requests


def add_arguments(parser: argparse.ArgumentParser) -> None:
    repeated = partial(parser.add_argument, action="append", default=[], metavar="PATH")
    repeated("--config-file", "--config-dir", dest="conf", help="options that override the snapshot's")
    repeated(
        "--without",
        metavar="HOST",
        help="omit a host, backend or pool, and place what it held; * and ? match",
    )
    seed_help = "the seed for the order of a workload and for random choices"
    parser.add_argument("--seed", type=common.whole(0, 2**32), default=0, metavar="N", help=seed_help)
    parser.add_argument(
        "--start",
        choices=("empty", "snapshot"),
        help="whether a history begins on empty hosts, or on top of what the snapshot holds "
        "(default: empty for the output of `schedsvc history`, which includes all that)",
    )
    parser.add_argument(
        "--build-seconds",
        type=common.whole(0, 86400),
        default=0,
        metavar="N",
        help="count each server of a history as an I/O operation of its host for this long (default: 0)",
    )


@dataclass(frozen=True)
class Setup:
    snapshot: Mapping[str, object]
    files: Sequence[str]
    without: Sequence[str]
    starts_empty: bool

    @classmethod
    def of(cls, args: argparse.Namespace, snapshot: Mapping[str, object], history: History) -> "Setup":
        # What the daemon has learned or measured comes from after the history's first rows.
        unlearned = {key: value for key, value in snapshot.items() if key != "plugin_state"}
        starts_empty = args.start == "empty" or (args.start is None and history.is_exported)
        return cls(unlearned, args.conf, args.without, starts_empty)

    def open(self, changes: Sequence[str] = ()) -> tuple[ReplayFleet[Any], Displaced]:
        sandbox, templates = (
            offline.sandbox(self.snapshot, self.files, changes),
            case_requests.flavors_or_types(self.snapshot),
        )
        fleet = run.fleet_of(sandbox, templates)
        if self.starts_empty:
            fleet.empty()
        displaced = simulation.prepare(sandbox, self.without, templates)
        # Placing the displaced has changed what the fleet read when it was made.
        return run.fleet_of(sandbox, templates), displaced

    def notes(self, history: History) -> list[str]:
        emptied = "The hosts began empty, because an exported history includes what the snapshot holds."
        return [*history.notes, *[emptied] * (self.starts_empty and history.is_exported)]

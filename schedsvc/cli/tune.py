"""`schedsvc tune`: replay a history under several settings, and say which would have served it best."""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from tempfile import NamedTemporaryFile
from typing import Any

from schedsvc.cli import common, replaying, screen
from schedsvc.cli.replaying import Setup
from schedsvc.frontends import case_files
from schedsvc.replay import candidates, history_file, tuning
from schedsvc.replay.candidates import TODAY, Candidate
from schedsvc.replay.fleet import ReplayFleet
from schedsvc.replay.run import BUILD_SECONDS
from schedsvc.replay.tuning import Refusals, Result, Tuner
from schedsvc.snapshot import cases
from schedsvc.snapshot.cases import CaseError

_LEAST_ROWS_FOR_PROCESSES = 1000
_MOST_DEFAULT_JOBS = 4
_STAGES = {"first_part": "the first part", "rest": "the rest", "hosts_needed": "the hosts needed"}

_Task = tuple[Candidate, str]

_tuner: Tuner
"""A worker process gets this once, so that the history is not sent with each task."""


@dataclass(frozen=True)
class TuningView:
    requests: int
    first_part: int
    unit: str
    hosts: int
    fewest_hosts: int
    results: list[Result]
    chosen: str
    recommended: str | None
    lines: list[str]
    caveats: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Replay a history on a snapshot, offline, under the site's settings and several others. The best is "
        "chosen on the first part of the history, and all are reported on the rest."
    )
    parser.add_argument("snapshot", metavar="SNAPSHOT", help="from `schedsvc snapshot`")
    parser.add_argument("history", metavar="HISTORY", help="a CSV file, as from `schedsvc history`")
    replaying.add_arguments(parser)
    split_help = "the percentage of the requests to choose on (default: 50)"
    parser.add_argument("--split", type=common.whole(1, 99), default=50, metavar="PERCENT", help=split_help)
    parser.add_argument(
        "--jobs",
        type=common.whole(1, 256),
        default=min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS),
        metavar="N",
        help=f"the replays to run at once (default: one for each CPU, up to {_MOST_DEFAULT_JOBS})",
    )
    common.add_json(parser)


def _open_fleet(setup: Setup, candidate: Candidate) -> ReplayFleet[Any]:
    with NamedTemporaryFile("w", encoding="utf-8", suffix=".conf") as file:
        print(*candidate.lines(), sep="\n", file=file, flush=True)
        return setup.open([file.name])[0]


def _start_worker(tuner: Tuner) -> None:
    global _tuner
    _tuner = tuner


def _work(task: _Task) -> tuple[tuple[str, str], Any]:
    candidate, stage = task
    return (candidate.name, stage), getattr(_tuner, stage)(candidate)


@contextmanager
def _workers(tuner: Tuner, jobs: int) -> Iterator[Callable[..., Iterator[Any]]]:
    if jobs == 1:
        _start_worker(tuner)
        yield map
    else:
        with multiprocessing.get_context("fork").Pool(jobs, _start_worker, (tuner,)) as pool:
            yield pool.imap_unordered


def _run_all(tuner: Tuner, settings: Sequence[Candidate], jobs: int) -> list[Result]:
    tasks, done = [(each, stage) for stage in _STAGES for each in settings], dict[tuple[str, str], Any]()
    with _workers(tuner, jobs) as run_each, screen.progress("Replaying", len(tasks)) as tick:
        for (name, stage), result in run_each(_work, tasks):
            done[name, stage] = result
            tick()
            if not sys.stderr.isatty():
                print(f"Done {len(done)} of {len(tasks)}: {name}, {_STAGES[stage]}", file=sys.stderr)
    return [Result(each.name, each.conf, *(done[each.name, stage] for stage in _STAGES)) for each in settings]


def _share(refused: Refusals) -> str:
    return screen.percent(refused.amount / (refused.requested_amount or 1))


def _show_tables(view: TuningView, noun: str, build_seconds: int) -> None:
    real, fewest = f"On {view.hosts:,}", f"On {view.fewest_hosts:,}"
    rows = [["Settings", f"{noun.capitalize()}s needed", real, fewest, "Builds", "Stranded", "Empty"]]
    for result in view.results:
        rest, needed = result.rest, f"{result.hosts_needed:,}" if result.hosts_needed else "many more"
        costs = f"{rest.most_builds_at_once:,}", f"{rest.mean_stranded:.1%}", f"{rest.mean_empty_hosts:,.0f}"
        rows.append([result.name, needed, _share(rest.refused), _share(rest.refused_on_fewest), *costs])
    screen.table(rows, "<>>>>>>")
    screen.say()
    for column, meaning in {
        rows[0][1]: "the fewest on which the whole history fits.",
        f"{real}, {fewest}": f"the {view.unit} refused on today's {noun}s, and on the fewest that hold "
        "the peak.",
        "Builds": f"the most that began on one {noun} within {build_seconds} s.",
        "Stranded, Empty": f"the mean share of {view.unit} left on {noun}s too full for a request, and the "
        f"mean number of empty {noun}s.",
    }.items():
        screen.paragraph(f"{column}: {meaning}", "  ", screen.FAINT)


def _show_verdict(view: TuningView, noun: str) -> None:
    screen.say()
    if view.recommended is None:
        why = "" if view.chosen == TODAY else f" On the first part {view.chosen} did, but not on the rest."
        screen.paragraph(f"Nothing clearly beats today's settings, so keep them.{why}", style=screen.GOOD)
        return
    today, best = view.results[0], next(each for each in view.results if each.name == view.recommended)
    screen.paragraph(f"Recommended: {best.name}. It beat today's settings on both parts.", style=screen.GOOD)
    if (builds := best.rest.most_builds_at_once) > (now := today.rest.most_builds_at_once):
        screen.paragraph(
            f"Its cost is up to {builds:,} builds at once on one {noun}, where today has {now:,}."
        )
    screen.paragraph("Put these lines in the configuration file, in place of any that set the same options:")
    screen.say()
    for line in view.lines:
        screen.say(line)


@common.reporting
def run(args: argparse.Namespace) -> int:
    with common.errors_in(args.snapshot):
        snapshot = case_files.load(args.snapshot, "the snapshot")
        kind = cases.kind_of(snapshot)
    with common.errors_in(args.history):
        history = history_file.read(case_files.read_bytes(args.history), kind)
        if not 0 < (split := len(history.rows) * args.split // 100) < len(history.rows):
            raise CaseError("has too few rows to be split in two")
    setup = Setup.of(args, snapshot, history)
    with common.errors_in(args.snapshot):
        fleet = setup.open()[0]
        if not fleet.usable():
            raise CaseError(f"has no {fleet.sandbox.noun} that is enabled and up")
    with common.errors_in(args.history):
        tuner = Tuner(partial(_open_fleet, setup), history.rows, split, args.seed, args.build_seconds)
    settings = candidates.for_policy(kind, fleet.sandbox.policy)
    results = _run_all(tuner, settings, args.jobs if len(history.rows) >= _LEAST_ROWS_FOR_PROCESSES else 1)
    verdict, caveats, noun = tuning.verdict(results), setup.notes(history) + tuner.caveats, fleet.sandbox.noun
    if hopeless := sum(row.ask in tuner.never_fit for row in history.rows):
        caveats.append(
            f"No {noun} would take {screen.counted(hopeless, 'request')} even if empty. "
            f"They count as refused, but not towards the {noun}s needed."
        )
    lines = next((each.lines() for each in settings if each.name == verdict.recommended), [])
    sizes = len(history.rows), split, tuner.unit, tuner.hosts, tuner.fewest_hosts
    view = TuningView(*sizes, results, verdict.chosen, verdict.recommended, lines, caveats)
    if args.json:
        screen.emit(view)
        return 0
    title = f"Chose on the first {split:,} requests. The figures are for the other {view.requests - split:,}."
    screen.paragraph(title, style=screen.HEADING)
    _show_tables(view, noun, args.build_seconds or BUILD_SECONDS)
    common.show_caveats(caveats)
    _show_verdict(view, noun)
    return 0

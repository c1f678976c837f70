"""`schedsvc decide`: run case files through the engine, offline."""

import argparse
from typing import Any

from schedsvc.cli import common, decision_view, screen
from schedsvc.cli.main import complain
from schedsvc.config.loading import ConfigError
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.frontends import offline
from schedsvc.insight import hints
from schedsvc.snapshot import cases
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.sandbox import Trial

_MOST_NAMES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Decide each case file offline, and show which hosts pass and which one wins. "
        "The exit status is 2 if any file cannot be used, and otherwise 0, even where nothing fits."
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each file, in order")
    parser.add_argument(
        "cases", nargs="+", metavar="CASE", help="a JSON file with hosts, a request and options"
    )


def decide_case(case: dict[str, Any]) -> Trial:
    sandbox = offline.sandbox(case)
    return sandbox.decide(offline.request_in(case, sandbox))


def decide(path: str) -> Trial:
    return decide_case(cases.load(path))


def _report(path: str, as_json: bool) -> None:
    case = cases.load(path)
    sandbox = offline.sandbox(case)
    request = offline.request_in(case, sandbox)
    trial = sandbox.decide(request)
    advice = hints.for_refusal(trial.entry, sandbox.noun, sandbox, request)
    caveats = offline.caveats(sandbox, [request])
    if as_json:
        screen.emit(
            {
                "case": path,
                "passing": trial.passing,
                **decision_view.as_json(trial.entry, advice),
                "caveats": caveats,
            }
        )
        return
    screen.say(path, screen.HEADING)
    decision_view.show_outcome(trial.entry, advice)
    more = len(trial.passing) - _MOST_NAMES
    screen.paragraph(", ".join(trial.passing[:_MOST_NAMES]) + f" and {more:,} more" * (more > 0), "Passing: ")
    decision_view.show_record(trial.record, sandbox.noun)
    common.show_caveats(caveats)


def run(args: argparse.Namespace) -> int:
    status = 0
    for number, path in enumerate(args.cases):
        if number and not args.json:
            screen.say()
        try:
            _report(path, args.json)
        except (CaseError, ConfigError, InvalidRequest) as error:
            status = complain(f"{path}: {error}")
            if args.json:
                screen.emit({"case": path, "error": str(error)})
    return status

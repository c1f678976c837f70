"""`schedsvc decide`: run case files through the engine, offline."""

import argparse

from schedsvc.cli import common, decision_view, screen
from schedsvc.cli.main import complain
from schedsvc.config.loading import ConfigError
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.frontends import case_files, offline
from schedsvc.insight import hints, views
from schedsvc.snapshot.cases import CaseError

_MAX_NAMES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Decide each case file offline, and show which hosts pass and which one wins. "
        "The exit status is 2 if any file cannot be used, and otherwise 0, even where nothing fits."
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each file, in order")
    parser.add_argument(
        "cases", nargs="+", metavar="CASE", help="a JSON file with hosts, a request and options"
    )


def _report(path: str, as_json: bool) -> None:
    case = case_files.load(path)
    sandbox = offline.sandbox(case)
    request = offline.request_in(case, sandbox)
    result = sandbox.decide(request)
    advice = hints.for_refusal(result.entry, sandbox.noun, sandbox, request)
    caveats = sandbox.offline_caveats([request])
    if as_json:
        outcome = vars(views.decision(result.entry, advice))
        screen.emit({"case": path, "passing": result.passing, **outcome, "caveats": caveats})
        return
    screen.say(path, screen.HEADING)
    decision_view.show_outcome(result.entry, advice)
    more = len(result.passing) - _MAX_NAMES
    screen.paragraph(", ".join(result.passing[:_MAX_NAMES]) + f" and {more:,} more" * (more > 0), "Passing: ")
    decision_view.show_record(result.record, sandbox.noun)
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

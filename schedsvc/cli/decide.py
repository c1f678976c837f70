"""`schedsvc decide`: run case files through the engine, offline."""

import argparse
import json
import sys

from rich.console import Console

from schedsvc.cli import cases, compute_cases, volume_cases
from schedsvc.cli.cases import CaseError
from schedsvc.cli.verdict import Verdict
from schedsvc.config.loading import ConfigError
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import plain, quoted

_DECIDERS = {"volume": volume_cases.decide, "compute": compute_cases.decide}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Decide each case file offline, and show which hosts pass and which one wins. "
        "The exit status is 2 if any file cannot be used, and otherwise 0, even where nothing fits."
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each file, in order")
    parser.add_argument(
        "cases", nargs="+", metavar="CASE", help="a JSON file with hosts, a request and options"
    )


def decide(path: str) -> Verdict:
    case = cases.load(path)
    service = cases.expect(case.get("service"), str, "service")
    if service not in _DECIDERS:
        raise CaseError(f"service is {quoted(service)}; it must be {' or '.join(_DECIDERS)}")
    return _DECIDERS[service](case)


def run(args: argparse.Namespace) -> int:
    console, status = Console(markup=False, emoji=False, highlight=False), 0
    for path in args.cases:
        try:
            verdict = decide(path)
        except (CaseError, ConfigError, InvalidRequest) as error:
            status = 2
            print(f"schedsvc: {plain(path)}: {plain(error, 1000)}", file=sys.stderr)
            if args.json:
                print(json.dumps({"case": path, "error": str(error)}))
            continue
        if args.json:
            print(verdict.as_json(path))
        else:
            verdict.show(console, path)
    return status

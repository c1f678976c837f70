"""The `schedsvc` command."""

import argparse
import importlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from schedsvc.engine.text import plain

# Each is a module of this package with `add_arguments` and `run`. Only the one that is used is imported.
_COMMANDS = {
    "explain": "why a volume or server went where it did, or nowhere",
    "fleet": "what the scheduler believes now",
    "claims": "list the capacity held for work in flight, or release some",
    "refresh": "ask every backend to report now",
    "try": "where would this go, and how many would fit?",
    "snapshot": "export the live fleet as a case file",
    "simulate": "run a workload on a snapshot, and compare configurations",
    "serve": "run the standalone scheduler",
    "demo": "try the standalone scheduler on a simulated cloud",
    "decide": "decide case files offline",
    "check": "is this configuration safe to run?",
    "shadow": "how often we agreed with stock, from the file that --shadow keeps",
    "db": "show, upgrade or remove the schedsvc tables",
}
_MODULES = {"try": "dry_run"}
_DAEMONS = ("serve", "demo")
_INTERRUPTED = 130


def complain(problem: object) -> int:
    """Tell of something that could not be done, and give the exit status for it."""
    print(f"schedsvc: {plain(problem, 1500)}", file=sys.stderr)
    return 2


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="schedsvc",
        description="Tools for the schedsvc scheduler.",
        epilog="Options follow the command. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=version("schedsvc"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if [name] == list(argv[:1]):
            module = importlib.import_module(f"schedsvc.cli.{_MODULES.get(name, name)}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv or ["--help"])


def _run(argv: Sequence[str]) -> int:
    # In Nova's or Cinder's environment, libraries warn at length about each other as they load.
    with warnings.catch_warnings(action="ignore"):
        args = _parse(argv)
        if args.command not in _DAEMONS:
            logging.basicConfig(format="schedsvc: %(message)s", level=logging.WARNING)
            return int(args.run(args))
    return int(args.run(args))


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has seen enough; keep Python from complaining again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status

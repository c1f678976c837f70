"""Parse the command line, and run one subcommand."""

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
    "explain": "show why a volume or server was placed on a host, or refused",
    "fleet": "show the pools or hosts as the scheduler sees them",
    "claims": "list or release the capacity claimed for work in flight",
    "refresh": "ask every backend to report now",
    "try": "dry-run a request: show where it would go and how many fit",
    "capacity": "show how much room is left, and which hosts could not be lost",
    "plan": "plan migrations that drain, service or rebalance hosts",
    "apply": "carry out a plan through the compute or volume API",
    "snapshot": "export the live fleet as a case file",
    "history": "export past requests, with their deletes, as a CSV file",
    "simulate": "run a workload or a history on a snapshot, and compare configurations",
    "tune": "find the settings that would have served a history best",
    "console": "serve a read-only web view, with capacity as metrics",
    "serve": "run the standalone scheduler",
    "demo": "try the standalone scheduler on a simulated cloud",
    "decide": "schedule the requests in case files, offline",
    "check": "check that a configuration is safe to run",
    "shadow": "summarise how often a shadow agreed with the stock scheduler",
    "db": "show, upgrade or remove the schedsvc tables",
}
_MODULES = {"try": "dry_run"}
_DAEMONS = ("serve", "demo")
_INTERRUPTED = 130


def complain(problem: object) -> int:
    """Print an error on standard error, and return the exit status 2."""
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
    # In Nova's or Cinder's environment, libraries print many deprecation warnings on import.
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
        # The reader closed the pipe. Redirect stdout, or Python's flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status

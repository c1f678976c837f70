"""The `schedsvc` command."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from schedsvc.cli import decide


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="schedsvc", description="Tools for the schedsvc scheduler.")
    parser.add_argument("--version", action="version", version=version("schedsvc"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    command = commands.add_parser("decide", help="decide case files offline")
    decide.add_arguments(command)
    command.set_defaults(run=decide.run)
    args = parser.parse_args(argv)
    logging.basicConfig(format="schedsvc: %(message)s", level=logging.WARNING)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough; keep Python from complaining again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status

"""`schedsvc apply`: carry out a plan through the compute or the volume API."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from types import FrameType

import openstack
from keystoneauth1.exceptions import ClientException
from openstack.exceptions import SDKException

from schedsvc.cli import common, plan_view, screen
from schedsvc.engine.text import plain
from schedsvc.executor import plans
from schedsvc.executor.api import Api, ApiError
from schedsvc.executor.compute import ComputeApi
from schedsvc.executor.moves import Limits
from schedsvc.executor.progress import Progress, ProgressError
from schedsvc.executor.run import Result, Run, Stopped
from schedsvc.executor.volume import VolumeApi
from schedsvc.frontends import case_files
from schedsvc.planner.plan import Plan

_DEFAULTS = Limits()
_INTERRUPTED = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Carry out a plan from `schedsvc plan`, with an administrator's credentials from --os-cloud or the "
        "OS_* variables. Every move goes through the scheduler. To carry on after a stop, run it again."
    )
    parser.add_argument("plan", metavar="PLAN", help="the file from `schedsvc plan -o`")
    parser.add_argument("-y", "--yes", action="store_true", help="start without showing the plan and asking")
    parser.add_argument("--os-cloud", metavar="NAME", help="the cloud in clouds.yaml (default: OS_CLOUD)")
    for flag, least, default, meaning in (
        ("--parallel", 1, _DEFAULTS.parallel, "the most moves that run at once"),
        ("--per-host", 1, _DEFAULTS.per_host, "the most moves that run at once from or to one host or pool"),
        ("--max-failures", 0, _DEFAULTS.max_failures, "stop when more moves than this have not been made"),
    ):
        number = common.whole(least, 10**6)
        parser.add_argument(
            flag, type=number, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )
    parser.add_argument(
        "--run",
        dest="hook",
        metavar="COMMAND",
        help="in a maintenance, run this with the empty hosts as its last arguments, instead of pausing",
    )
    parser.add_argument(
        "--planned-only",
        action="store_true",
        help="do not live-migrate the servers that came to a draining host after the plan was made",
    )
    parser.add_argument(
        "--progress", metavar="FILE", help="where to record progress (default: PLAN.progress)"
    )
    common.add_json(parser)


def _say(line: str) -> None:
    screen.say(line)
    sys.stdout.flush()


def _ask(question: str) -> str | None:
    """Return the operator's answer, or None at the end of the input."""
    print(plain(question, 4000), end=" ", flush=True)
    if not (line := sys.stdin.readline()):
        print()
    return line.strip().lower() if line else None


@contextmanager
def _handling(handler: Callable[[int, FrameType | None], object], *numbers: signal.Signals) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _stop_gently(stopping: threading.Event, *_: object) -> None:
    if stopping.is_set():
        raise KeyboardInterrupt
    stopping.set()
    # A handler may interrupt a print, so it must not use the same buffer.
    os.write(
        2, b"schedsvc: waiting for the running moves to end; Ctrl-C again leaves them running unwatched\n"
    )


def _service_hosts(command: Sequence[str], hosts: Sequence[str]) -> None:
    names = ", ".join(hosts)
    if command:
        _say(f"Running {shlex.join([*command, *hosts])}")
        try:
            status = subprocess.run([*command, *hosts], stdout=sys.stdout, check=False).returncode
        except OSError as error:
            raise Stopped(f"Cannot run {command[0]}: {error.strerror}. Fix --run, and run again.") from None
        if status:
            raise Stopped(
                f"The --run command gave status {status} for {names}. Fix the cause, and run again."
            )
        return
    with _handling(signal.default_int_handler, signal.SIGINT, signal.SIGTERM):
        if _ask(f"Empty: {names}. Service them now, and then press Enter.") is None:
            raise Stopped(
                f"Paused, with {names} empty. Service them, then run again on a terminal or with --run."
            )


def _connect(plan: Plan, cloud: str | None) -> Api:
    try:
        connection = openstack.connect(cloud=cloud or os.environ.get("OS_CLOUD"), app_name="schedsvc")
        connection.authorize()
    except (ClientException, SDKException) as error:
        raise ApiError(
            f"cannot log in: {plain(error, 400)}; give --os-cloud, or set the OS_* variables"
        ) from None
    return VolumeApi(connection) if plan.service == "volume" else ComputeApi(connection)


def _show(result: Result) -> None:
    moves = result.moves
    counts = {
        "moved": moves.moved,
        "moved earlier": moves.already_moved,
        "deleted": moves.deleted,
        "failed": len(moves.failed),
        "not started": len(moves.outdated),
    }
    screen.say()
    screen.paragraph(
        ", ".join(f"{count:,} {what}" for what, count in counts.items() if count or what == "moved") + "."
    )
    for host, ids in result.not_empty.items():
        screen.paragraph(f"Still on {host}: {', '.join(ids[:10])}{' and more' * (len(ids) > 10)}")
    if result.disabled:
        screen.paragraph(
            f"Left disabled: {', '.join(result.disabled)}. Enable them when they may be used again."
        )
    if result.is_complete:
        screen.paragraph("The plan has been carried out.", style=screen.GOOD)
    else:
        screen.paragraph(result.stopped or "Run the same command to try those moves again.", style=screen.BAD)


def _carry_out(args: argparse.Namespace, plan: Plan, stopping: threading.Event) -> Result | None:
    try:
        command = shlex.split(args.hook or "")
    except ValueError as error:
        raise common.UsageError(f"--run cannot be split into words: {error}") from None
    api = _connect(plan, args.os_cloud)
    if not args.yes:
        plan_view.show(plan)
        screen.say()
        if _ask("Carry out this plan? [y/N]") not in ("y", "yes"):
            screen.say("Nothing was changed. Add --yes to start without being asked.")
            return None
    limits = Limits(args.parallel, args.per_host, args.max_failures, args.planned_only)
    with (
        Progress(Path(args.progress or f"{args.plan}.progress"), plan) as progress,
        _handling(partial(_stop_gently, stopping), signal.SIGINT, signal.SIGTERM),
    ):
        result = Run(
            plan, api, progress, limits, _say, partial(_service_hosts, command), stopping
        ).carry_out()
    _show(result)
    return result


@common.reporting
def run(args: argparse.Namespace) -> int:
    with common.errors_in(args.plan):
        plan = plans.read(case_files.load(args.plan, "the plan"))
    stopping = threading.Event()
    try:
        with redirect_stdout(sys.stderr if args.json else sys.stdout):
            result = _carry_out(args, plan, stopping)
    except (ApiError, ProgressError) as error:
        return common.fail(args, str(error))
    if args.json:
        screen.emit(result or {"stopped": "The plan was not confirmed."})
    return _INTERRUPTED if stopping.is_set() else int(not (result and result.is_complete))

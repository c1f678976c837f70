"""The arguments that several commands share, and how they all report trouble."""

import argparse
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import exc

from schedsvc.cli import screen
from schedsvc.cli.main import complain
from schedsvc.config.loading import ConfigError
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted
from schedsvc.frontends import detection
from schedsvc.insight import export
from schedsvc.insight.inspector import Inspector, Unavailable
from schedsvc.nova.db.cell_reads import CellUnavailable
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.sandbox import MAX_COUNT
from schedsvc.store import database

Command = Callable[[argparse.Namespace], int]

# The commands tell in their own words of all that these would log.
_TOLD_BETTER = (
    "oslo_messaging",
    "oslo.messaging",
    "amqp",
    "keystoneauth",
    "schedsvc.volume.pool_cache",
    "schedsvc.config",
)
_FLAVOR_SIZES = ("vcpus", "memory_mb", "root_gb")


class UsageError(Exception):
    pass


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document instead of text")


def add_cloud(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("which service")
    for flag, metavar, meaning in (
        ("--config-file", "FILE", "the daemon's configuration; may be repeated, and later files win"),
        ("--config-dir", "DIR", "a folder of *.conf files, read in order of name"),
    ):
        keep_order = functools.partial("{}={}".format, flag)
        group.add_argument(
            flag, dest="conf", action="append", type=keep_order, default=[], metavar=metavar, help=meaning
        )
    group.add_argument(
        "--service",
        choices=("cinder", "nova", "standalone"),
        help="needed only where the files do not show it",
    )
    add_json(parser)


def open_cloud(args: argparse.Namespace) -> Inspector:
    return detection.open_inspector(args.conf, args.service)


def add_kind(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--kind", choices=("volume", "compute"), help=f"for a standalone service; default: {default}"
    )


def require_kind(cloud: Inspector, kind: str) -> str:
    if kind not in cloud.kinds:
        raise UsageError(
            f"a {cloud.name} service does not place {'volumes' if kind == 'volume' else 'servers'}"
        )
    return kind


def reporting(command: Command) -> Command:
    """Turn the troubles that an operator can mend into one line, and exit status 2."""

    @functools.wraps(command)
    def run(args: argparse.Namespace) -> int:
        levels = {logger: logger.level for logger in map(logging.getLogger, _TOLD_BETTER)}
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        try:
            return command(args)
        except (CaseError, CellUnavailable, ConfigError, InvalidRequest, Unavailable, UsageError) as error:
            return fail(args, str(error))
        except exc.SQLAlchemyError as error:
            return fail(args, f"cannot use the database: {database.brief(error)}")
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)

    return run


def fail(args: argparse.Namespace, problem: str) -> int:
    if args.json:
        screen.emit({"error": problem})
    return complain(problem)


def show_caveats(caveats: Sequence[str]) -> None:
    if caveats:
        screen.say()
    for caveat in caveats:
        screen.paragraph(caveat, "Note: ", screen.WARNING)


def write(path: str, text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def whole(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.strip().isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{quoted(text)} is not a whole number from {least} to {most:,}")
        return int(text)

    return read


COUNT = whole(1, MAX_COUNT)
_SIZE = whole(0, 2**31 - 1)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not KEY=VALUE")
    return key.strip(), value


def add_request(parser: argparse.ArgumentParser) -> None:
    volume, server, either = map(parser.add_argument_group, ("a volume", "a server", "either"))
    volume.add_argument("--size", type=_SIZE, metavar="GB", help="its size")
    volume.add_argument("--type", "--volume-type", metavar="NAME", help="its volume type, by name or id")
    server.add_argument("--flavor", metavar="NAME", help="its flavor, by name or id")
    server.add_argument("--vcpus", type=_SIZE, metavar="N", help="in place of the flavor's")
    server.add_argument("--ram", dest="memory_mb", type=_SIZE, metavar="MB", help="in place of the flavor's")
    server.add_argument("--disk", dest="root_gb", type=_SIZE, metavar="GB", help="in place of the flavor's")
    pairs: dict[str, Any] = {"type": _pair, "action": "append", "default": [], "metavar": "KEY=VALUE"}
    server.add_argument("--image-property", help="a property of its image; may be repeated", **pairs)
    either.add_argument("--zone", metavar="NAME", help="the availability zone")
    either.add_argument(
        "--spec", help="an extra spec, on top of the type's or flavor's; may be repeated", **pairs
    )
    either.add_argument("--project", metavar="ID", help="the project that asks")


def kind_asked(args: argparse.Namespace) -> str | None:
    volume = args.size is not None or args.type
    server = (
        args.flavor or args.image_property or any(getattr(args, size) is not None for size in _FLAVOR_SIZES)
    )
    if volume and server:
        raise UsageError("describe a volume or a server, not both")
    return "volume" if volume else "compute" if server else None


def request_asked(args: argparse.Namespace, menu: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """In the case format."""
    shared = {"availability_zone": args.zone, "project_id": args.project}
    if kind_asked(args) == "volume":
        if args.size is None:
            raise UsageError("a volume needs --size")
        item = export.pick(menu, args.type, "volume type") if args.type else {}
        return {"size": args.size, "volume_type": _with_specs(item, args), **shared}
    item = export.pick(menu, args.flavor, "flavor") if args.flavor else {}
    item = {
        **item,
        **{size: getattr(args, size) for size in _FLAVOR_SIZES if getattr(args, size) is not None},
    }
    if not {"vcpus", "memory_mb"} <= item.keys():
        raise UsageError("a server needs --flavor, or --vcpus and --ram")
    return {"flavor": _with_specs(item, args), "image": {"properties": dict(args.image_property)}, **shared}


def _with_specs(item: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    return {**item, "extra_specs": {**(item.get("extra_specs") or {}), **dict(args.spec)}}

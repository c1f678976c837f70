"""The arguments and the error handling that the commands share."""

import argparse
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import exc

from schedsvc.cli import screen
from schedsvc.cli.main import complain
from schedsvc.config.loading import ConfigError
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted
from schedsvc.frontends import detection
from schedsvc.insight.inspector import Inspector, Unavailable
from schedsvc.nova.db.cell_reads import CellUnavailable
from schedsvc.snapshot import case_requests
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.sandbox import MAX_COUNT
from schedsvc.store import database

Command = Callable[[argparse.Namespace], int]

# These loggers are silenced, because the commands report the same problems more clearly.
_SILENCED_LOGGERS = (
    "oslo_messaging",
    "oslo.messaging",
    "amqp",
    "keystoneauth",
    "schedsvc.volume.pool_cache",
    "schedsvc.config",
)


class UsageError(Exception):
    """The arguments are inconsistent, or ask for something that the service cannot do."""


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document instead of text")


def add_cloud(parser: argparse.ArgumentParser, with_json: bool = True) -> None:
    group = parser.add_argument_group("which service")
    for flag, metavar, meaning in (
        ("--config-file", "FILE", "the daemon's configuration; may be repeated, and later files win"),
        ("--config-dir", "DIR", "a directory of *.conf files, read in name order"),
    ):
        keep_order = functools.partial("{}={}".format, flag)
        group.add_argument(
            flag, dest="conf", action="append", type=keep_order, default=[], metavar=metavar, help=meaning
        )
    services = ("cinder", "nova", "standalone")
    group.add_argument("--service", choices=services, help="default: detected from the configuration")
    if with_json:
        add_json(parser)


def open_cloud(args: argparse.Namespace) -> Inspector:
    return detection.open_inspector(args.conf, args.service)


def add_kind(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--kind", choices=("volume", "compute"), help=f"for a standalone service; default: {default}"
    )


def require_kind(inspector: Inspector, kind: str) -> str:
    if kind not in inspector.kinds:
        resources = "volumes" if kind == "volume" else "servers"
        raise UsageError(f"a {inspector.name} service does not place {resources}")
    return kind


def reporting(command: Command) -> Command:
    """Wrap a command so that an error the operator can fix prints one line and exits with status 2."""

    @functools.wraps(command)
    def run(args: argparse.Namespace) -> int:
        levels = {logger: logger.level for logger in map(logging.getLogger, _SILENCED_LOGGERS)}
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


@contextmanager
def errors_in(path: str | None) -> Iterator[None]:
    """Put the file's path in front of any error about its content."""
    try:
        yield
    except (fields.BadField, CaseError) as error:
        raise (CaseError(f"{path}: {error}") if path else error) from None


def fail(args: argparse.Namespace, problem: str) -> int:
    if getattr(args, "json", False):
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
    """Return an argparse type that accepts a whole number in this range."""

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
    server.add_argument("--vcpus", type=_SIZE, metavar="N", help="overrides the flavor")
    server.add_argument("--ram", dest="memory_mb", type=_SIZE, metavar="MB", help="overrides the flavor")
    server.add_argument("--disk", dest="root_gb", type=_SIZE, metavar="GB", help="overrides the flavor")
    either.add_argument("--zone", metavar="NAME", help="the availability zone")
    for group, flag, meaning in (
        (server, "--image-property", "a property of its image; may be repeated"),
        (either, "--spec", "an extra spec to add to the type's or flavor's; may be repeated"),
    ):
        group.add_argument(flag, type=_pair, action="append", default=[], metavar="KEY=VALUE", help=meaning)
    either.add_argument("--project", metavar="ID", help="the project that makes the request")


def _flavor_overrides(args: argparse.Namespace) -> dict[str, int]:
    sizes = {"vcpus": args.vcpus, "memory_mb": args.memory_mb, "root_gb": args.root_gb}
    return {name: size for name, size in sizes.items() if size is not None}


def kind_asked(args: argparse.Namespace) -> str | None:
    """Return the kind of request that the arguments describe, or None if they describe none."""
    volume = args.size is not None or args.type
    server = args.flavor or args.image_property or _flavor_overrides(args)
    if volume and server:
        raise UsageError("describe a volume or a server, not both")
    return "volume" if volume else "compute" if server else None


def request_asked(args: argparse.Namespace, templates: Mapping[str, dict[str, object]]) -> dict[str, object]:
    """Build a request in the case format. `templates` holds the volume types or flavors by name."""
    shared = {"availability_zone": args.zone, "project_id": args.project}
    if kind_asked(args) == "volume":
        if args.size is None:
            raise UsageError("a volume needs --size")
        template = case_requests.find(templates, args.type, "volume type") if args.type else {}
        return {
            "size": args.size,
            "volume_type": case_requests.with_specs(template, dict(args.spec)),
            **shared,
        }
    template = case_requests.find(templates, args.flavor, "flavor") if args.flavor else {}
    template = {**template, **_flavor_overrides(args)}
    if not {"vcpus", "memory_mb"} <= template.keys():
        raise UsageError("a server needs --flavor, or --vcpus and --ram")
    return {
        "flavor": case_requests.with_specs(template, dict(args.spec)),
        "image": {"properties": dict(args.image_property)},
        **shared,
    }

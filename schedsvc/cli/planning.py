"""What `capacity` and `plan` share: reading a live cloud or a snapshot of one."""

import argparse
import gc
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from schedsvc.cli import common
from schedsvc.frontends import case_files, offline
from schedsvc.insight import export
from schedsvc.planner import clouds
from schedsvc.planner.cloud import Cloud, Permissions
from schedsvc.snapshot import case_requests

Templates = Mapping[str, Mapping[str, object]]


class OpenedCloud(NamedTuple):
    cloud: Cloud
    templates: Templates
    """The flavors or volume types, by name."""
    is_standalone: bool
    """A standalone service has no API through which `apply` could move anything."""


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--snapshot",
        metavar="FILE",
        help="read this file and not the live cloud; any --config-file then overrides its options",
    )
    common.add_kind(parser, "the kind that has hosts")
    common.add_cloud(parser)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """A large cloud is millions of objects that stay in use, which the collector would keep scanning."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def open_cloud(args: argparse.Namespace, permissions: Permissions) -> OpenedCloud:
    """A live cloud is read through a snapshot too, so that both give the same answer."""
    with common.errors_in(args.snapshot):
        if args.snapshot:
            document = case_files.load(args.snapshot, "the snapshot")
            sandbox = offline.sandbox(document, [flag.partition("=")[2] for flag in args.conf])
        else:
            inspector = common.open_cloud(args)
            kinds = [common.require_kind(inspector, args.kind)] if args.kind else inspector.kinds
            document = json.loads(json.dumps(export.only_snapshot(inspector, kinds).as_case()))
            sandbox = offline.sandbox(document)
        templates = case_requests.flavors_or_types(document)
        is_standalone = document.get("origin") == "standalone"
        del document  # It is the largest object, and nothing needs it any more.
        cloud = clouds.of(sandbox, templates, permissions, getattr(args, "size", None))
        return OpenedCloud(cloud, templates, is_standalone)


def template_name(cloud: Cloud, templates: Templates, name_or_id: str) -> str:
    what = "flavor" if cloud.kind == "compute" else "volume type"
    found = case_requests.find(templates, name_or_id.strip(), what)
    return next(name for name, template in templates.items() if template == found)

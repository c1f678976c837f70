"""What `capacity` and `plan` share: reading a live cloud or a snapshot of one."""

import argparse
import gc
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from schedsvc.cli import common
from schedsvc.contrib.load import LoadPlugin
from schedsvc.frontends import case_files, offline
from schedsvc.insight import export
from schedsvc.planner import clouds
from schedsvc.planner.cloud import Cloud, Permissions
from schedsvc.planner.levels import MeasuredLevels
from schedsvc.snapshot import case_requests
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.sandbox import FleetView

Templates = Mapping[str, Mapping[str, object]]


class OpenedCloud(NamedTuple):
    cloud: Cloud
    templates: Templates
    """The flavors or volume types, by name."""
    is_standalone: bool
    """A standalone service has no API through which `apply` could move anything."""
    sandbox: FleetView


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
        return OpenedCloud(cloud, templates, is_standalone, sandbox.fleet_view())


def measured_levels(opened: OpenedCloud) -> MeasuredLevels:
    sandbox = opened.sandbox
    plugins = list(sandbox.policy.plugins_of(LoadPlugin).values())
    if not (plugins and isinstance(sandbox, HostSandbox)):
        raise common.UsageError("--by load needs compute hosts, with LoadWeigher or LoadFilter enabled")
    hosts, figures = sandbox.all_hosts(), plugins[0].figures.current()
    loads = np.array([figures.of(host) for host in hosts] if figures else [])
    if np.isnan(loads).all():
        why = " ".join(warning for warning in sandbox.warnings if "load" in warning)
        raise common.UsageError(f"--by load needs measured load, and no host has any. {why}".strip())
    return MeasuredLevels(opened.cloud, loads, np.array([host.vcpus for host in hosts], np.float64))


def template_name(cloud: Cloud, templates: Templates, name_or_id: str) -> str:
    what = "flavor" if cloud.kind == "compute" else "volume type"
    found = case_requests.find(templates, name_or_id.strip(), what)
    return next(name for name, template in templates.items() if template == found)

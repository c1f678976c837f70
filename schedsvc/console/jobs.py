"""The slow work, which runs in worker processes. All but `read` and the explanations use a snapshot file."""

import gc
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from schedsvc.console import picture
from schedsvc.console.picture import Picture
from schedsvc.console.sources import FileSource, Source
from schedsvc.engine.entry import Entry
from schedsvc.frontends import case_files, offline
from schedsvc.insight import dry_run
from schedsvc.insight.dry_run import DryRunView
from schedsvc.insight.explain import HostVerdict
from schedsvc.planner import capacity, clouds, goals
from schedsvc.planner.capacity import Capacity
from schedsvc.planner.cloud import Permissions
from schedsvc.planner.plan import Plan
from schedsvc.snapshot import case_requests, cases
from schedsvc.snapshot.sandbox import Sandbox
from schedsvc.store.database import utcnow

MAX_MATCHES = 50


@dataclass(frozen=True)
class Saved:
    """A snapshot that `read` has written."""

    path: Path
    files: tuple[str, ...]

    def open(self) -> tuple[Sandbox[Any], Mapping[str, Mapping[str, object]]]:
        document = case_files.load(str(self.path), "the snapshot")
        return offline.sandbox(document, self.files), case_requests.flavors_or_types(document)


def read(source: Source, kind: str, path: Path) -> tuple[Picture, Saved]:
    gc.disable()  # This process soon ends, and nearly all of its objects live until then.
    reading, files = source.read(kind), source.files if isinstance(source, FileSource) else ()
    path.write_text(json.dumps(reading.snapshot))
    return picture.draw(reading, offline.sandbox(reading.snapshot, files)), Saved(path, files)


def count_room(saved: Saved, size: int, failure_domain: str | None) -> Capacity:
    cloud = clouds.of(*saved.open(), Permissions(evacuating=True), size)
    key = failure_domain if any(failure_domain in host.metadata for host in cloud.hosts) else None
    return capacity.report(cloud, cloud.templates(), failure_domain=key)


@lru_cache(maxsize=1)
def _unchanged(saved: Saved) -> tuple[Sandbox[Any], Mapping[str, Mapping[str, object]]]:
    return saved.open()


@dataclass(frozen=True)
class Trial:
    template: str
    """The name of a flavor or volume type, or empty."""
    sizes: tuple[tuple[str, int], ...]
    extra_specs: tuple[tuple[str, str], ...]
    zone: str
    project: str
    count: int


def try_request(saved: Saved, trial: Trial) -> tuple[DryRunView, Entry, Entry | None]:
    # A series consumes capacity, so it needs a sandbox of its own.
    sandbox, templates = _unchanged(saved) if trial.count == 1 else saved.open()
    sandbox.assume_inventories()
    is_volume = sandbox.kind == "volume"
    what = "volume type" if is_volume else "flavor"
    template = case_requests.find(templates, trial.template, what) if trial.template else {}
    template = case_requests.with_specs(template, dict(trial.extra_specs))
    sized = (
        {"volume_type": template, **dict(trial.sizes)}
        if is_volume
        else {"flavor": template | dict(trial.sizes)}
    )
    request = sandbox.read(
        {**sized, "availability_zone": trial.zone or None, "project_id": trial.project or None}
    )
    sandbox.require_zone(request)
    return dry_run.run(sandbox, request, trial.count, int)


def drain(saved: Saved, hosts: Sequence[str], permissions: Permissions) -> Plan:
    cloud = clouds.of(*saved.open(), permissions)
    plan = goals.drain(cloud, clouds.hosts_named(cloud, hosts), None)
    return msgspec.structs.replace(plan, made_at=cases.format_time(utcnow()))


def hints(source: Source, entry: Entry) -> list[str]:
    return source.explainer().hints(entry)


def why_not(source: Source, entry: Entry, host: str) -> tuple[list[HostVerdict], list[str]]:
    return source.explainer().why_not(entry, host)


def search(source: Source, query: str) -> list[Entry]:
    """Return the latest decisions of a project, of the resources with a name, or of ids with a prefix."""
    found: list[Entry] = []
    for records in source.decisions():
        prefixes = (query.lower(), f"req-{query.lower()}")
        ids = source.ids_named(query) + [
            id_ for each in prefixes for id_ in records.ids_starting(each, MAX_MATCHES)
        ]
        found += [entry for id_ in ids[:MAX_MATCHES] for entry in records.about(id_, 1)]
        found += records.of_project(query.lower(), MAX_MATCHES)
    return found

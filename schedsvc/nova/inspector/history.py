"""Read every server that Nova's tables still have, including deleted, archived and refused ones."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from schedsvc.compute import reading
from schedsvc.compute.hardware_fields import PARSE_ERRORS
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.nova.db import tables
from schedsvc.nova.inspector.server_entries import valid_properties
from schedsvc.nova.inspector.servers import IMAGE_KEYS, IMAGE_PREFIX
from schedsvc.snapshot.history import Ask, Membership, Row, as_cell, seconds
from schedsvc.snapshot.redaction import redacted_mapping
from schedsvc.store import paging

_TIMES = ("created_at", "updated_at", "deleted_at", "launched_at")
_SIZES = ("vcpus", "memory_mb", "root_gb", "ephemeral_gb")
_INSTANCE_COLUMNS = (
    "uuid",
    "display_name",
    "host",
    "project_id",
    "image_ref",
    "vm_state",
    "deleted",
    "hidden",
)


class Requested(NamedTuple):
    """What only the request spec says. Archiving a server deletes that."""

    availability_zone: str
    hints: str
    membership: Membership | None


def requested(api: sa.Engine) -> dict[str, Requested]:
    found, specs = {}, tables.request_specs.c
    for row in paging.rows(api, sa.select(specs.id, specs.instance_uuid, specs.spec)):
        with suppress(*PARSE_ERRORS):
            request = reading.read_request(OBJECTS.flattened(json.loads(row["spec"])))
            hints = {key: list(values) for key, values in request.hints.items() if key != "group"}
            group = request.group
            found[row["instance_uuid"]] = Requested(
                request.availability_zone or "",
                as_cell(redacted_mapping(hints)),
                Membership(group.uuid, group.policy, group.max_server_per_host) if group else None,
            )
    return found


def _with_archive(
    cell: sa.Engine,
    name: str,
    *columns: str,
    where: Callable[[sa.TableClause], sa.ColumnElement[bool]] = lambda _: sa.true(),
) -> Iterator[sa.RowMapping]:
    """Scan a table and then its shadow table, which has no index by server."""
    for each in (name, f"shadow_{name}"):
        if sa.inspect(cell).has_table(each):
            typed = (sa.column(c, sa.DateTime) if c in _TIMES else sa.column(c) for c in ("id", *columns))
            table = sa.table(each, *typed)
            yield from paging.rows(cell, sa.select(table).where(where(table)))


@lru_cache(maxsize=4096)
def _flavor(stored: str | None) -> Ask | None:
    with suppress(*PARSE_ERRORS):
        flavor = reading.read_flavor(OBJECTS.flattened(json.loads(stored or "{}")["cur"]))
        sizes = {name: getattr(flavor, name) for name in (*_SIZES, "swap")}
        # Even no specs are stated, so that a flavor which has changed since is not used in their place.
        return Ask(flavor.name, **sizes, extra_specs=as_cell(redacted_mapping(flavor.extra_specs)) or "{}")
    return None


def _image_properties(cell: sa.Engine) -> dict[str, str]:
    stored: defaultdict[str, dict[str, str]] = defaultdict(dict)
    columns = ("instance_uuid", "key", "value")
    for row in _with_archive(
        cell, "instance_system_metadata", *columns, where=lambda t: t.c["key"].in_(IMAGE_KEYS)
    ):
        stored[row["instance_uuid"]][row["key"].removeprefix(IMAGE_PREFIX)] = row["value"]
    return {key: as_cell(values) for key, values in stored.items() if valid_properties(values)}


def _end(instance: sa.RowMapping) -> float:
    # A server that is shelved and offloaded holds no capacity, and its row seldom changes afterwards.
    if instance["deleted"] or instance["vm_state"] == "shelved_offloaded":
        return seconds(instance["deleted_at"] or instance["updated_at"] or instance["created_at"])
    return seconds(None)


def _outcome(instance: sa.RowMapping, is_cell0: bool) -> str:
    is_built_or_building = instance["launched_at"] or instance["vm_state"] == "building"
    return "refused" if is_cell0 else "placed" if is_built_or_building else "failed"


def of_cell(cell: sa.Engine, is_cell0: bool, specs: Mapping[str, Requested]) -> Iterator[Row]:
    extras = _with_archive(cell, "instance_extra", "instance_uuid", "flavor")
    flavors, images = (
        {row["instance_uuid"]: _flavor(row["flavor"]) for row in extras},
        _image_properties(cell),
    )
    for row in _with_archive(cell, "instances", *_INSTANCE_COLUMNS, *_SIZES, *_TIMES):
        # A hidden row is the second one of a server that is moving between cells.
        if row["hidden"] or not row["created_at"]:
            continue
        zone, hints, membership = specs.get(row["uuid"], ("", "", None))
        ask = replace(
            flavors.get(row["uuid"]) or Ask(**{name: row[name] or 0 for name in _SIZES}),  # type: ignore[arg-type]
            is_bfv=not row["image_ref"],
            availability_zone=zone,
            project_id=row["project_id"] or "",
            image_properties=images.get(row["uuid"], ""),
            hints=hints,
        )
        start, names = seconds(row["created_at"]), (row["uuid"], row["display_name"] or "", row["host"] or "")
        yield Row(start, max(start, _end(row)), ask, membership, *names, _outcome(row, is_cell0))

"""A Nova cloud, as its databases and Placement show it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.compute.classic.location import DEFAULT_ZONE
from schedsvc.compute.nova_objects import OBJECTS
from schedsvc.compute.options import GROUP
from schedsvc.compute.query import request_spec
from schedsvc.compute.selector import ComputePolicy
from schedsvc.config import compute
from schedsvc.config.loading import is_set, option_label, register_sections
from schedsvc.config.plugins import OWN_GROUP
from schedsvc.engine.text import quoted
from schedsvc.frontends import detection
from schedsvc.insight.check import ineffective_options, rollback
from schedsvc.insight.inspector import Finding, Inspector, Unavailable, warnings, whereabouts
from schedsvc.nova import options, wire
from schedsvc.nova.db import tables, versions
from schedsvc.nova.inspector import glance
from schedsvc.nova.inspector.dry_run import Preview
from schedsvc.nova.inspector.hosts import LiveHosts
from schedsvc.nova.placement import client
from schedsvc.nova.reservations import kept, model
from schedsvc.service.process import Process
from schedsvc.store import database

_SIZES = ("vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap")
_FLAVORS = sa.table("flavors", *map(sa.column, ("id", "name", "flavorid", *_SIZES)))
_EXTRA_SPECS = sa.table("flavor_extra_specs", *map(sa.column, ("flavor_id", "key", "value")))
_REQUEST_SPECS = sa.table("request_specs", sa.column("instance_uuid"), sa.column("spec"))


class NovaInspector(Inspector):
    name, kinds, own_table = "nova", ("compute",), tables.cell_mappings.name
    database_group, hears_reports = "api_database", False
    own_sections, read_by_others = ineffective_options.NOVA_SECTIONS, ineffective_options.READ_BY_NOVA
    claims_service = model.SERVICE

    def process(self, argv: Sequence[str]) -> Process:
        return Process("nova", options.register, argv)

    @property
    def topic(self) -> str:
        return wire.TOPIC

    @cached_property
    def preview(self) -> Preview:
        return Preview(self.conf)

    @property
    def policies(self) -> Mapping[str, ComputePolicy]:
        return {"compute": self.preview.settings.policy}

    def policy_options(self, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
        yield from (("DEFAULT", option) for option in compute.OLDER_OPTIONS)
        yield from ((OWN_GROUP, option) for option in compute.OWN_LISTS)
        yield from self.compute_options()
        register_sections(self.conf, request_spec.OPTIONS)
        for section, listed in (*request_spec.OPTIONS.items(), ("scheduler", options.SWITCHES)):
            yield from ((section, option) for option in listed)
        yield from (("workarounds", option) for option in options.SECTIONS["workarounds"])
        yield "DEFAULT", DEFAULT_ZONE

    def sandbox(self, kind: str) -> LiveHosts:
        with self.connection() as db:
            self.require_own_table(db)
        return LiveHosts(self.preview, self.request_of, compute.api_settings(self.conf))

    def menu(self, kind: str) -> dict[str, dict[str, Any]]:
        with self.connection() as db:
            self.require_own_table(db)
            by_id = {
                row["id"]: {**row, "extra_specs": {}} for row in db.execute(sa.select(_FLAVORS)).mappings()
            }
            for flavor_id, key, value in db.execute(sa.select(_EXTRA_SPECS)):
                if flavor_id in by_id:
                    by_id[flavor_id]["extra_specs"][key] = value or ""
        return {flavor["name"]: flavor for flavor in by_id.values()}

    def image(self, name: str) -> dict[str, Any]:
        return glance.image(self.conf, name)

    def request_of(self, server: str) -> dict[str, Any]:
        with self.connection() as db:
            of_server = _REQUEST_SPECS.c.instance_uuid == server.strip().lower()
            stored = (
                db.scalar(sa.select(_REQUEST_SPECS.c.spec).where(of_server)) if server.isascii() else None
            )
        if stored is None:
            raise Unavailable(f"Nova has no request spec for a server with the id {quoted(server)}")
        return dict(OBJECTS.fields(json.loads(stored)))

    def kept_allocations(self) -> list[kept.KeptAllocation]:
        return kept.for_operator(self.preview.state.reservations.kept())

    def remarks(self) -> Iterator[Finding]:
        whereabouts(database.connect(self.conf))
        if "workers" in detection.as_written(self.conf).get("scheduler", {}):
            detail = "[scheduler] workers has no effect: schedsvc runs one process"
            yield Finding(
                "options", "warn", detail, "keep it for nova-scheduler; for more capacity, add replicas"
            )
        choices = self.preview.settings.choices
        yield from warnings("going back", rollback.to_nova(self.conf, self.preview.settings.policy))
        for option in compute.OLDER_OPTIONS:
            if not is_set(self.conf, option.dest):
                continue
            label, subset = option_label(option.dest), option.dest.endswith("subset_size")
            if why := next((each for each in choices.ignored if each.startswith(label)), None):
                yield Finding("options", "warn", why, "remove it")
            elif label in (choices.filters.label, choices.weighers.label) or (
                subset and not is_set(self.conf, "host_subset_size", GROUP)
            ):
                detail = f"{label} is in force here, but nova-scheduler ignores it"
                yield Finding("options", "warn", detail, f"remove it, or set its successor in [{GROUP}]")
            else:
                yield Finding("options", "warn", f"{label} has no effect: a newer option is set", "remove it")

    def probes(self) -> Iterator[Finding]:
        cloud = self.preview.cloud
        try:
            cloud.placement.get("/resource_classes/VCPU")
            yield Finding("placement", "ok", f"it accepts the account, at version {wire.PLACEMENT_VERSION}")
        except (client.Unavailable, client.Refused) as error:
            fix = "check the account and endpoint in [placement], and that Keystone and Placement are up"
            yield Finding("placement", "fail", str(error), fix)
        failures, cells = self.preview.read(), cloud.cells.all()
        for cell, why in failures.items():
            fix = "check its database, and its URL in `nova-manage cell_v2 list_cells`"
            yield Finding(
                "cells", "fail" if len(failures) == len(cells) else "warn", f"{cell.name}: {why}", fix
            )
        if working := [cell.name for cell in cells if cell not in failures]:
            yield Finding("cells", "ok", f"read the hosts of {', '.join(working)}")
        try:
            with database.connect(self.conf).begin() as db:
                warning = versions.judge(versions.of_control_plane(db)[1])
            yield from [Finding("versions", "warn", warning)] if warning else ()
        except sa.exc.SQLAlchemyError as error:
            fix = f"check {option_label('connection', 'database')}, where the scheduler's service row goes"
            yield Finding("database", "fail", database.brief(error), fix)

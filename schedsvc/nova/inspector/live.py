"""Read a live Nova from its databases and from Placement."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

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
from schedsvc.engine.text import plain, quoted
from schedsvc.insight import names
from schedsvc.insight.check import conf_lines, ineffective_options, rollback
from schedsvc.insight.check.findings import Finding, as_warnings
from schedsvc.insight.inspector import Image, Inspector, KeptAllocation, NameSearch, Unavailable
from schedsvc.nova import options, wire
from schedsvc.nova.db import cell_urls, tables, versions
from schedsvc.nova.db.cells import CELL0
from schedsvc.nova.inspector import glance, history, kept
from schedsvc.nova.inspector.dry_run import DryRunner
from schedsvc.nova.inspector.hosts import LiveHostSandbox
from schedsvc.nova.placement import client
from schedsvc.nova.reservations import model
from schedsvc.service.process import Process
from schedsvc.snapshot.history import Row
from schedsvc.store import database

_SIZES = ("vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap")
_FLAVORS = sa.table("flavors", *map(sa.column, ("id", "name", "flavorid", *_SIZES)))
_EXTRA_SPECS = sa.table("flavor_extra_specs", *map(sa.column, ("flavor_id", "key", "value")))


class NovaInspector(Inspector):
    name, kinds, own_table = "nova", ("compute",), tables.cell_mappings.name
    database_group, receives_reports = "api_database", False
    own_sections, read_by_others = ineffective_options.NOVA_SECTIONS, ineffective_options.READ_BY_NOVA
    claims_service = model.SERVICE

    def process(self, argv: Sequence[str]) -> Process:
        return Process("nova", options.register, argv)

    @property
    def topic(self) -> str:
        return wire.TOPIC

    @cached_property
    def dry_runner(self) -> DryRunner:
        return DryRunner(self.conf)

    @property
    def policies(self) -> Mapping[str, ComputePolicy]:
        return {"compute": self.dry_runner.settings.policy}

    def policy_options(self, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
        yield from (("DEFAULT", option) for option in compute.OLDER_OPTIONS)
        yield from ((OWN_GROUP, option) for option in compute.OWN_LISTS)
        yield from self.compute_options()
        register_sections(self.conf, request_spec.OPTIONS)
        for section, group_options in (*request_spec.OPTIONS.items(), ("scheduler", options.SWITCHES)):
            yield from ((section, option) for option in group_options)
        yield from (("workarounds", option) for option in options.SECTIONS["workarounds"])
        yield "DEFAULT", DEFAULT_ZONE

    def sandbox(self, kind: str) -> LiveHostSandbox:
        with self.connection() as db:
            self.require_own_table(db)
        return LiveHostSandbox(self.dry_runner, self.request_spec_of, compute.api_settings(self.conf))

    def flavors_or_types(self, kind: str) -> dict[str, dict[str, object]]:
        with self.connection() as db:
            self.require_own_table(db)
            flavors = db.execute(sa.select(_FLAVORS)).mappings().all()
            specs: dict[int, dict[str, str]] = defaultdict(dict)
            for flavor_id, key, value in db.execute(sa.select(_EXTRA_SPECS)):
                specs[flavor_id][key] = value or ""
        return {row["name"]: {**row, "extra_specs": specs[row["id"]]} for row in flavors}

    def image(self, name: str) -> Image:
        return glance.image(self.conf, name)

    def request_spec_of(self, server: str) -> dict[str, object]:
        with self.connection() as db:
            query = sa.select(tables.request_specs.c.spec).filter_by(instance_uuid=server.strip().lower())
            stored = db.scalar(query) if server.isascii() else None
        if stored is None:
            raise Unavailable(f"Nova has no request spec for a server with the id {quoted(server)}")
        return dict(OBJECTS.fields(json.loads(stored)))

    def _cells(self) -> Sequence[sa.RowMapping]:
        """Return every cell, including cell0, which holds the servers that were refused."""
        with self.connection() as db:
            self.require_own_table(db)
            return db.execute(sa.select(tables.cell_mappings)).mappings().all()

    @contextmanager
    def _engine_of(self, cell: sa.RowMapping) -> Iterator[sa.Engine]:
        url = cell_urls.expand(cell["database_connection"] or "?", self.conf.database.connection)
        engine = database.connect(self.conf, url=url)
        try:
            yield engine
        finally:
            engine.dispose()

    def name_searches(self, name: str) -> list[NameSearch]:
        def search(cell: sa.RowMapping) -> list[str]:
            with self._engine_of(cell) as engine, engine.connect() as db:
                return names.ids_in_table(db, tables.instances.name, "uuid", name)

        return [(f"cell {cell['name']}", partial(search, cell)) for cell in self._cells()]

    def history(self) -> Iterator[Row]:
        cells, specs = self._cells(), history.requested(self.engine)
        for cell in cells:
            try:
                with self._engine_of(cell) as engine:
                    yield from history.of_cell(engine, cell["uuid"] == CELL0, specs)
            except sa.exc.SQLAlchemyError as error:
                problem = f"cannot read cell {plain(cell['name'] or cell['uuid'])}: {database.brief(error)}"
                raise Unavailable(f"{problem}; a history without it would mislead") from None

    def kept_allocations(self) -> list[KeptAllocation]:
        return list(kept.allocations(self.dry_runner.state.reservations.kept()))

    def check_files(self) -> Iterator[Finding]:
        database.connect(self.conf)  # This validates the [database] URL without connecting.
        if "workers" in conf_lines.by_section(self.conf).get("scheduler", {}):
            detail = "[scheduler] workers has no effect: schedsvc runs one process"
            fix = "keep it for nova-scheduler; for more capacity, add replicas"
            yield Finding("options", "warn", detail, fix)
        choices = self.dry_runner.settings.choices
        yield from as_warnings("going back", rollback.to_nova(self.conf, self.dry_runner.settings.policy))
        for option in compute.OLDER_OPTIONS:
            if not is_set(self.conf, option.dest):
                continue
            label = option_label(option.dest)
            subset = option.dest.endswith("subset_size") and not is_set(self.conf, "host_subset_size", GROUP)
            if why := next((reason for reason in choices.ignored if reason.startswith(label)), None):
                yield Finding("options", "warn", why, "remove it")
            elif subset or label in (choices.filters.label, choices.weighers.label):
                detail = f"{label} is in force here, but nova-scheduler ignores it"
                yield Finding("options", "warn", detail, f"remove it, or set its successor in [{GROUP}]")
            else:
                yield Finding("options", "warn", f"{label} has no effect: a newer option is set", "remove it")

    def check_servers(self) -> Iterator[Finding]:
        clients = self.dry_runner.clients
        try:
            clients.placement.get("/resource_classes/VCPU")
            yield Finding("placement", "ok", f"it accepts the account, at version {wire.PLACEMENT_VERSION}")
        except (client.Unavailable, client.Refused) as error:
            fix = "check the account and endpoint in [placement], and that Keystone and Placement are up"
            yield Finding("placement", "fail", str(error), fix)
        failures, cells = self.dry_runner.read(), clients.cells.all()
        working = [cell.name for cell in cells if cell not in failures]
        for cell, why in failures.items():
            fix = "check its database, and its URL in `nova-manage cell_v2 list_cells`"
            yield Finding("cells", "warn" if working else "fail", f"{cell.name}: {why}", fix)
        if working:
            yield Finding("cells", "ok", f"read the hosts of {', '.join(working)}")
        try:
            with database.connect(self.conf).begin() as db:
                computes = min(filter(None, (cell.nodes.oldest_version for cell in cells)), default=None)
                warning = versions.check(version := versions.of_control_plane(db)[1] or computes)
            yield Finding("versions", "warn" if warning else "ok", warning or versions.describe(version))
        except sa.exc.SQLAlchemyError as error:
            fix = f"check {option_label('connection', 'database')}, where the scheduler's service row goes"
            yield Finding("database", "fail", database.brief(error), fix)

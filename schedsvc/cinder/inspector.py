"""Read a live Cinder from its database. Nothing here writes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.cinder import options, settings, wire
from schedsvc.cinder.db import history, lookups, residents, tables, versions
from schedsvc.cinder.db.services import ServiceCache
from schedsvc.cinder.nova_client import compute_for
from schedsvc.cinder.state import GIGABYTES
from schedsvc.config import volume, watched
from schedsvc.config.loading import option_label
from schedsvc.config.plugins import OWN_GROUP
from schedsvc.engine import fields
from schedsvc.engine.text import plain
from schedsvc.insight import names
from schedsvc.insight.check import rollback
from schedsvc.insight.check.findings import Finding, as_warnings
from schedsvc.insight.inspector import Inspector, NameSearch, has_schedsvc_tables, live_environment
from schedsvc.service.process import Process
from schedsvc.snapshot.history import Row
from schedsvc.snapshot.pools import PoolSandbox
from schedsvc.snapshot.residents import Volume
from schedsvc.snapshot.summaries import ZONES_SPEC
from schedsvc.store.claims import Claims
from schedsvc.store.database import utcnow
from schedsvc.store.reports import Reports
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report
from schedsvc.volume.selector import VolumePolicy

_API_OPTIONS = [
    cfg.StrOpt("default_volume_type", default="__DEFAULT__"),
    cfg.StrOpt("default_availability_zone"),
]


@dataclass
class _LivePoolSandbox(PoolSandbox):
    read_volumes: Callable[[], Mapping[str, Volume]] = dict

    def load_residents(self, flavors_or_types: Mapping[str, Mapping[str, object]]) -> list[str]:
        self.volumes = self.read_volumes()
        return []


class CinderInspector(Inspector):
    name, kinds, own_table = "cinder", ("volume",), tables.volumes.name
    report_requests = (("publish_service_capabilities", "3.0", wire.VOLUME),)

    def process(self, argv: Sequence[str]) -> Process:
        return Process("cinder", options.register, argv)

    @property
    def topic(self) -> str:
        return wire.SCHEDULER

    @cached_property
    def settings(self) -> settings.Settings:
        return settings.read(self.conf)

    @cached_property
    def policies(self) -> Mapping[str, VolumePolicy]:
        compute_for(self.conf, self.settings.policy)
        return {"volume": self.settings.policy}

    def policy_options(self, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
        yield from (("DEFAULT", option) for option in volume.OPTIONS)
        yield from ((OWN_GROUP, option) for option in volume.OWN_LISTS)

    def sandbox(self, kind: str) -> PoolSandbox:
        pool_cache = PoolCache(self.settings.default_ratio)

        def on_report(service: str, backend: str, capabilities: object, stamp: datetime | None) -> None:
            if service == kind and stamp:
                pool_cache.set_report(backend, Report(capabilities, stamp))

        def on_totals(service: str, pool: str, totals: Mapping[str, int]) -> None:
            if service == kind:
                pool_cache.set_claimed(pool, totals.get(GIGABYTES, 0))

        with self.connection() as db:
            self.require_own_table(db)
            if has_schedsvc_tables(db):
                # Like a running daemon, accept a live backend's report however old it is.
                claims = Claims(on_totals)
                Reports(on_report, claims, datetime.min).load(db, None)
                claims.load(db, None)
            ServiceCache(pool_cache).refresh(db, utcnow() - self.settings.down_time)
            counts = lookups.volume_counts(db)
        json_options = self.settings.json_config.read()
        policy, environment = self.settings.policy, live_environment()
        return _LivePoolSandbox(
            policy, pool_cache, environment, counts, json_options, read_volumes=self._volumes
        )

    def _volumes(self) -> dict[str, Volume]:
        with self.connection() as db:
            return residents.read(db)

    def flavors_or_types(self, kind: str) -> dict[str, dict[str, object]]:
        types = tables.volume_types
        with self.connection() as db:
            rows = db.execute(sa.select(types.c.id, types.c.name).where(tables.live(types))).all()
            return {
                row.name: {"id": row.id, "name": row.name, "extra_specs": lookups.extra_specs(db, row.id)}
                for row in rows
            }

    def with_api_defaults(self, kind: str, request: dict[str, object]) -> dict[str, object]:
        """Add the default type and zone as cinder-api does, except for a project's own default type."""
        conf = self.conf
        conf.register_opts(_API_OPTIONS)
        volume_type = self.volume_type_of(request, conf.default_volume_type)
        zone = request["availability_zone"]
        if not (zone or fields.mapping(volume_type["extra_specs"], "extra_specs").get(ZONES_SPEC)):
            zone = conf.default_availability_zone or conf.storage_availability_zone
        return {**request, "volume_type": volume_type, "availability_zone": zone}

    def history(self) -> Iterator[Row]:
        with self.connection() as db:
            self.require_own_table(db)
        return history.read(self.engine)

    def name_searches(self, name: str) -> list[NameSearch]:
        def search(table: str) -> list[str]:
            with self.connection() as db:
                return names.ids_in_table(db, table, "id", name)

        return [(table, partial(search, table)) for table in ("volumes", "snapshots")]

    def check_files(self) -> Iterator[Finding]:
        yield from as_warnings("going back", rollback.to_cinder(self.conf, self.settings.policy))
        if path := self.conf.scheduler_json_config_location:
            try:
                watched.load(Path(path))
            except watched.UNUSABLE as error:
                why = getattr(error, "strerror", None) or error
                detail = f"{option_label('scheduler_json_config_location')}: {plain(path)} cannot be read"
                fix = "correct the file or its path; until then, plugins get no options from it"
                yield Finding("options", "warn", f"{detail}: {plain(why)}", fix)

    def check_servers(self) -> Iterator[Finding]:
        with self.connection() as db:
            versions.read_pins(db)
            yield from (Finding("versions", "warn", warning) for warning in versions.warnings(db))
            yield from (Finding("versions", "ok", release) for release in versions.releases(db))
        yield Finding("versions", "ok", "every Cinder service has a version that schedsvc can talk to")

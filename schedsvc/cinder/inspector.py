"""A Cinder cloud, as its database shows it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.cinder import options, settings, wire
from schedsvc.cinder.db import lookups, tables, versions
from schedsvc.cinder.db.services import ServiceCache
from schedsvc.cinder.nova_client import compute_for
from schedsvc.cinder.state import GIGABYTES
from schedsvc.config import volume, watched
from schedsvc.config.loading import option_label
from schedsvc.config.plugins import OWN_GROUP
from schedsvc.engine.text import plain
from schedsvc.insight.check import rollback
from schedsvc.insight.inspector import Finding, Inspector, has_our_tables, warnings
from schedsvc.rpc import sending
from schedsvc.service.process import Process
from schedsvc.snapshot.pools import PoolSandbox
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


class CinderInspector(Inspector):
    name, kinds, own_table = "cinder", ("volume",), tables.volumes.name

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
            if has_our_tables(db):
                # A daemon that is running believes a live backend's report however old it is.
                claims = Claims(on_totals)
                Reports(on_report, claims, datetime.min).load(db, None)
                claims.load(db, None)
            ServiceCache(pool_cache).refresh(db, utcnow() - self.settings.down_time)
            counts = lookups.volume_counts(db)
        return PoolSandbox(
            self.settings.policy, pool_cache, counts, config_options=self.settings.json_config.read()
        )

    def menu(self, kind: str) -> dict[str, dict[str, Any]]:
        types = tables.volume_types
        with self.connection() as db:
            rows = db.execute(sa.select(types.c.id, types.c.name).where(tables.live(types))).all()
            return {
                row.name: {"id": row.id, "name": row.name, "extra_specs": lookups.extra_specs(db, row.id)}
                for row in rows
            }

    def completed(self, kind: str, request: dict[str, Any]) -> dict[str, Any]:
        """As cinder-api does, short of a project's own default type."""
        self.conf.register_opts(_API_OPTIONS)
        request = self.with_default_type(request, self.conf.default_volume_type)
        if request["availability_zone"] or request["volume_type"]["extra_specs"].get(
            "RESKEY:availability_zones"
        ):
            return request
        return {
            **request,
            "availability_zone": self.conf.default_availability_zone or self.conf.storage_availability_zone,
        }

    def ask_for_reports(self) -> None:
        sending.cast(self.transport, "publish_service_capabilities", "3.0", topic=wire.VOLUME, fanout=True)

    def remarks(self) -> Iterator[Finding]:
        yield from warnings("going back", rollback.to_cinder(self.conf, self.settings.policy))
        if path := self.conf.scheduler_json_config_location:
            try:
                watched.load(Path(path))
            except watched.UNUSABLE as error:
                why = getattr(error, "strerror", None) or error
                detail = f"{option_label('scheduler_json_config_location')}: {plain(path)} cannot be read"
                fix = "correct the file or its path; until then, plugins get no options from it"
                yield Finding("options", "warn", f"{detail}: {plain(why)}", fix)

    def probes(self) -> Iterator[Finding]:
        with self.connection() as db:
            versions.read_pins(db)
            yield from (Finding("versions", "warn", each) for each in versions.warnings(db))
        yield Finding("versions", "ok", "every Cinder service has a version that schedsvc can talk to")

"""Decide whether a service is up, as Nova's `db` and `mc` servicegroup drivers do."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.config.loading import ConfigError, validate
from schedsvc.engine.text import describe
from schedsvc.store.batches import chunks


class Liveness:
    """The `db` driver, which reads heartbeats from the rows of the services table."""

    in_database = True

    def __init__(self, down_time: int) -> None:
        self.down_time = timedelta(seconds=down_time)

    def hosts_up(self, topic: str, rows: Sequence[sa.RowMapping], read_at: datetime) -> set[str]:
        """Return the hosts whose heartbeat was recent at `read_at`, the time when the rows were read."""
        beats = ((row["host"], row["last_seen_up"] or row["created_at"]) for row in rows)
        return {host for host, beat in beats if beat and abs(read_at - beat) <= self.down_time}

    def beat(self, topic: str, host: str, now: datetime) -> None:
        """Record a heartbeat outside the services table. This driver has nothing to record."""


class CachedLiveness(Liveness):
    """The `mc` driver, which keeps heartbeats as expiring entries in the cache that `[cache]` sets up."""

    in_database = False

    def __init__(self, down_time: int, conf: cfg.ConfigOpts) -> None:
        from oslo_cache import core  # Imported here because it is slow to import and rarely used.

        super().__init__(down_time)
        core.configure(conf)
        validate(conf)
        if not (conf.cache.enabled and conf.cache.memcache_servers):
            raise ConfigError(
                "[DEFAULT] servicegroup_driver: 'mc' needs [cache] enabled and memcache_servers"
            )
        conf.set_override("expiration_time", down_time, "cache")
        self._absent = core.NO_VALUE
        try:
            self._region: Any = core.configure_cache_region(conf, core.create_region())
        except Exception as error:
            raise ConfigError(f"[cache] backend: {describe(error)}") from None

    def hosts_up(self, topic: str, rows: Sequence[sa.RowMapping], read_at: datetime) -> set[str]:
        alive = set()
        for hosts in chunks(list({row["host"] for row in rows})):
            beats = self._region.get_multi([f"{topic}:{host}" for host in hosts])
            alive |= {host for host, beat in zip(hosts, beats, strict=True) if beat is not self._absent}
        return alive

    def beat(self, topic: str, host: str, now: datetime) -> None:
        self._region.set(f"{topic}:{host}", now)


def from_options(conf: cfg.ConfigOpts) -> Liveness:
    down_time = conf.service_down_time
    if down_time <= conf.report_interval:
        down_time = int(conf.report_interval * 2.5)
    return CachedLiveness(down_time, conf) if conf.servicegroup_driver == "mc" else Liveness(down_time)

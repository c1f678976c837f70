"""Cache Nova's host aggregates, and reread them whenever a checksum of their tables changes."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from schedsvc.compute.host import Aggregate
from schedsvc.nova.db import reads
from schedsvc.nova.db.tables import aggregate_hosts, aggregate_metadata, aggregates
from schedsvc.service.shared_read import SharedRead

_REREAD_SECONDS = 60
_CHECKSUMS = {"mysql": "crc32", "mariadb": "crc32", "postgresql": "hashtext"}


@dataclass(frozen=True, slots=True)
class Aggregates:
    all: Sequence[Aggregate] = ()
    by_host: Mapping[str, tuple[Aggregate, ...]] = field(default_factory=dict)
    serial: int = 0
    """A counter that increases whenever the aggregates change."""


def _fingerprint_query(checksum: str) -> sa.Executable:
    def sum_of_checksums(table: sa.TableClause, *columns: str) -> sa.ScalarSelect[int]:
        row = sa.func.concat_ws(" ", table.c.id, *(table.c[name] for name in columns))
        return sa.select(sa.func.sum(getattr(sa.func, checksum)(row))).scalar_subquery()

    # Memberships are only ever inserted and deleted, so any change shows in their ids.
    ids = aggregate_hosts.c.id
    memberships = sa.select(sa.func.concat_ws(" ", sa.func.count(ids), sa.func.sum(ids))).scalar_subquery()
    return sa.select(
        sum_of_checksums(aggregates, "name"),
        sum_of_checksums(aggregate_metadata, "key", "value"),
        memberships,
    )


class AggregateReader:
    def __init__(self, engine: sa.Engine) -> None:
        self.latest = SharedRead("aggregates", lambda: reads.read(engine, self._read))
        checksum = _CHECKSUMS.get(engine.dialect.name)
        self._query = _fingerprint_query(checksum) if checksum else None
        self._fingerprint: object = None
        self._reread_at = 0.0
        self._current = Aggregates()

    def _read(self, db: sa.Connection) -> Aggregates:
        fingerprint = object() if self._query is None else tuple(db.execute(self._query).one())
        if fingerprint != self._fingerprint or time.monotonic() > self._reread_at:
            loaded, by_host = _read_all(db)
            if (loaded, by_host) != (self._current.all, self._current.by_host):
                self._current = Aggregates(loaded, by_host, self._current.serial + 1)
            self._fingerprint, self._reread_at = fingerprint, time.monotonic() + _REREAD_SECONDS
        return self._current


def _read_all(db: sa.Connection) -> tuple[list[Aggregate], dict[str, tuple[Aggregate, ...]]]:
    metadata: dict[int, dict[str, str]] = defaultdict(dict)
    for row in db.execute(sa.select(aggregate_metadata)).mappings():
        metadata[row["aggregate_id"]][row["key"]] = row["value"] or ""
    by_id = {
        row["id"]: Aggregate(row["name"] or "", metadata[row["id"]], row["uuid"] or "", row["id"])
        for row in db.execute(sa.select(aggregates).order_by(aggregates.c.id)).mappings()
    }
    by_host: dict[str, tuple[Aggregate, ...]] = {}
    member = aggregate_hosts.c
    memberships = sa.select(member.host, member.aggregate_id).order_by(member.aggregate_id)
    for host, aggregate_id in db.execute(memberships):
        if aggregate_id in by_id:
            by_host[host] = (*by_host.get(host, ()), by_id[aggregate_id])
    return list(by_id.values()), by_host

"""Read the rows of a batch's new volumes in one statement, and write their placements in a few."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from schedsvc.cinder import wire
from schedsvc.cinder.db import workers
from schedsvc.cinder.db.tables import live, services, volumes
from schedsvc.cinder.db.tables import workers as worker_rows
from schedsvc.store.database import Conflict
from schedsvc.volume.pool import Pool

_IDS: sa.BindParameter[list[str] | list[int]] = sa.bindparam("ids", expanding=True)
_READ = (
    sa.select(
        *(volumes.c[name] for name in ("id", "project_id", "status", "host", "cluster_name", "deleted")),
        worker_rows.c.id,
        worker_rows.c.race_preventer,
        services.c.binary,
    )
    .select_from(
        volumes.outerjoin(
            worker_rows,
            sa.and_(worker_rows.c.resource_type == "Volume", worker_rows.c.resource_id == volumes.c.id),
        ).outerjoin(services, services.c.id == worker_rows.c.service_id)
    )
    .where(volumes.c.id.in_(_IDS))
)
_PLACE = (
    volumes.update()
    .where(volumes.c.id.in_(_IDS), live(volumes), volumes.c.status == sa.bindparam("seen"))
    .values(status="creating")
)
_TAKE_WORKERS = (
    worker_rows.update()
    .where(worker_rows.c.id.in_(_IDS), worker_rows.c.race_preventer == sa.bindparam("seen"))
    .values(status="creating", race_preventer=worker_rows.c.race_preventer + 1)
)
_PLACE_IF_UNCHANGED = (
    volumes.update()
    .where(
        volumes.c.id == sa.bindparam("volume"),
        live(volumes),
        volumes.c.status == "creating",
        volumes.c.host.is_(None),
        worker_rows.c.resource_type == "Volume",
        worker_rows.c.resource_id == sa.bindparam("volume"),
        worker_rows.c.service_id.is_(None),
    )
    .values(
        {
            volumes.c.host: sa.bindparam("to_host"),
            volumes.c.cluster_name: sa.bindparam("to_cluster"),
            volumes.c.availability_zone: sa.bindparam("to_zone"),
            volumes.c.scheduled_at: sa.bindparam("now"),
            volumes.c.updated_at: sa.bindparam("now"),
            worker_rows.c.status: "creating",
            worker_rows.c.race_preventer: worker_rows.c.race_preventer + 1,
            worker_rows.c.service_id: sa.bindparam("owner"),
            worker_rows.c.updated_at: sa.bindparam("now"),
        }
    )
)


def can_place_unread(db: sa.Connection) -> bool:
    """Only these databases update two tables in one statement."""
    return db.dialect.name in ("mysql", "mariadb")


def place_unread(db: sa.Connection, volume_id: str, pool: Pool, now: datetime, owner: int) -> None:
    """Place a volume without reading it. Raise Conflict unless its rows are as cinder-api left them."""
    location = {"to_host": pool.host, "to_cluster": pool.cluster_name, "to_zone": pool.availability_zone}
    if not db.execute(
        _PLACE_IF_UNCHANGED, {"volume": volume_id, "now": now, "owner": owner, **location}
    ).rowcount:
        raise Conflict("a new volume's rows changed after cinder-api wrote them")


@dataclass(slots=True)
class NewVolume:
    id: str
    project_id: str | None
    status: str | None
    host: str | None
    cluster_name: str | None
    deleted: bool
    worker_id: int | None
    race_preventer: int | None
    owner_binary: str | None
    handled: bool = False
    """An earlier request in this batch has already placed or failed the volume."""

    @property
    def pool(self) -> str | None:
        return self.cluster_name or self.host

    @property
    def with_a_backend(self) -> bool:
        return self.owner_binary not in (None, wire.SCHEDULER)


class NewVolumes:
    def __init__(
        self, db: sa.Connection, ids: Iterable[str], now: datetime, owner: Callable[[], int]
    ) -> None:
        self._db = db
        self._now = now
        self._owner = owner
        rows: Iterable[Sequence[Any]] = db.execute(_READ, {"ids": list(ids)})
        self._rows = {row[0]: NewVolume(*row) for row in rows}
        self._placed: list[tuple[NewVolume, Pool]] = []

    def get(self, volume_id: str) -> NewVolume | None:
        return self._rows.get(volume_id)

    def place(self, volume: NewVolume, pool: Pool) -> None:
        volume.handled = True
        self._placed.append((volume, pool))

    def drop_worker(self, volume: NewVolume) -> None:
        volume.handled = True
        if volume.worker_id is not None and not volume.with_a_backend:
            self._db.execute(
                worker_rows.delete().where(
                    worker_rows.c.id == volume.worker_id,
                    worker_rows.c.race_preventer == volume.race_preventer,
                    worker_rows.c.status.in_(("creating", "downloading")),
                )
            )

    def flush(self) -> None:
        by_pool: defaultdict[tuple[str, str | None, str | None, str | None], list[str]] = defaultdict(list)
        by_race_preventer: defaultdict[int | None, list[int]] = defaultdict(list)
        for volume, pool in self._placed:
            by_pool[pool.host, pool.cluster_name, pool.availability_zone, volume.status].append(volume.id)
            if volume.worker_id is None:
                workers.assign(self._db, "Volume", volume.id, self._owner(), self._now)
            else:
                by_race_preventer[volume.race_preventer].append(volume.worker_id)
        self._placed.clear()
        for (host, cluster, zone, status), ids in by_pool.items():
            location = {"host": host, "cluster_name": cluster, "availability_zone": zone}
            self._update_all(_PLACE, ids, seen=status, scheduled_at=self._now, **location)
        for seen, worker_ids in by_race_preventer.items():
            self._update_all(_TAKE_WORKERS, worker_ids, seen=seen, service_id=self._owner())

    def _update_all(self, statement: sa.Update, ids: list[str] | list[int], **values: object) -> None:
        if self._db.execute(statement, {"ids": ids, "updated_at": self._now, **values}).rowcount != len(ids):
            raise Conflict("a volume changed while it was being placed")

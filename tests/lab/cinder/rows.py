"""Write the rows that Cinder's other services would, and read back what the scheduler did to them."""

from datetime import timedelta

import sqlalchemy as sa

from schedsvc.cinder.db import tables
from schedsvc.store import schema
from schedsvc.store.database import utcnow
from tests.lab.cinder.messages import PROJECT, new_id

_TABLES = {**tables.metadata.tables, **schema.metadata.tables}
_RPC_VERSIONS = {"cinder-volume": "3.20", "cinder-backup": "2.4", "cinder-scheduler": "3.12"}


class Rows:
    def __init__(self, url):
        self.engine = sa.create_engine(url, pool_pre_ping=True)

    def create_tables(self):
        """Only the columns that the scheduler uses. A test checks them against Cinder's real schema."""
        tables.metadata.create_all(self.engine)
        with self.engine.begin() as db:
            db.execute(sa.text("CREATE UNIQUE INDEX one_worker ON workers (resource_type, resource_id)"))
        return self

    def add(self, table, **values):
        """Insert a row, and give its values."""
        if isinstance(_TABLES[table].c.id.type, sa.String):
            values.setdefault("id", new_id())
        with self.engine.begin() as db:
            result = db.execute(_TABLES[table].insert(), {"created_at": utcnow(), "deleted": False, **values})
        return {**values, "id": result.inserted_primary_key[0]}

    def all(self, table, **where):
        with self.engine.begin() as db:
            return db.execute(_TABLES[table].select().where(*_matching(table, where))).all()

    def one(self, table, **where):
        (row,) = self.all(table, **where)
        return row

    def change(self, table, where, **values):
        with self.engine.begin() as db:
            db.execute(_TABLES[table].update().where(*_matching(table, where)).values(values))

    def remove(self, table, **where):
        with self.engine.begin() as db:
            db.execute(_TABLES[table].delete().where(*_matching(table, where)))

    def service(self, host, binary="cinder-volume", **values):
        """It stays up for an hour, unless `updated_at` says otherwise."""
        usual = {
            "topic": binary,
            "uuid": new_id(),
            "updated_at": utcnow() + timedelta(hours=1),
            "availability_zone": "az1",
            "report_count": 1,
            "disabled": False,
            "frozen": False,
            "rpc_current_version": _RPC_VERSIONS[binary],
            "object_current_version": "1.39",
        }
        return self.add("services", host=host, binary=binary, **{**usual, **values})

    def volume(self, size=1, status="available", **values):
        return self.add("volumes", **{"project_id": PROJECT, "size": size, "status": status, **values})

    def new_volume(self, size=1):
        """As cinder-api leaves it, just before it casts."""
        volume = self.volume(size, "creating")
        self.worker(volume)
        return volume

    def new_volumes(self, count, size=1):
        common = {"created_at": utcnow(), "deleted": False, "status": "creating"}
        made = [{"id": new_id(), "project_id": PROJECT, "size": size} for _ in range(count)]
        worker = {**common, "resource_type": "Volume", "race_preventer": 0}
        with self.engine.begin() as db:
            db.execute(tables.volumes.insert(), [{**common, **volume} for volume in made])
            db.execute(tables.workers.insert(), [{**worker, "resource_id": volume["id"]} for volume in made])
        return made

    def worker(self, volume, **values):
        usual = {"resource_type": "Volume", "status": "creating", "race_preventer": 0, "updated_at": utcnow()}
        return self.add("workers", resource_id=volume["id"], **{**usual, **values})

    def built(self, volume, status="available"):
        """As cinder-volume leaves it."""
        self.change("volumes", {"id": volume["id"]}, status=status)
        self.remove("workers", resource_id=volume["id"])

    def reservation(self, delta, expire=None):
        """Quota that is reserved, on a usage row of its own."""
        usage = self.add("quota_usages", reserved=max(delta, 0))
        return self.add("reservations", uuid=new_id(), usage_id=usage["id"], delta=delta, expire=expire)[
            "uuid"
        ]

    def reserved(self):
        return sum(usage.reserved for usage in self.all("quota_usages"))

    def state(self, volume):
        row = self.one("volumes", id=volume["id"])
        return row.status, row.host

    def told(self, resource):
        return [message.event_id for message in self.all("messages", resource_uuid=resource["id"])]

    def our_tables_as_text(self):
        return repr([[tuple(row) for row in self.all(name)] for name in schema.metadata.tables])


def _matching(table, where):
    """A list stands for any of its values."""
    columns = _TABLES[table].c
    return [
        columns[name].in_(value) if isinstance(value, list) else columns[name] == value
        for name, value in where.items()
    ]

"""The base of the methods whose resource is `creating` until a backend has built it."""

from typing import ClassVar

import sqlalchemy as sa

from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import tables
from schedsvc.cinder.operations.base import Obsolete, SchedulingOperation
from schedsvc.engine.text import quoted


class Creating(SchedulingOperation):
    table: ClassVar[sa.Table]

    def check_wanted(self, cycle: Cycle, resource_id: str) -> None:
        row = self.find_row(cycle, self.table, resource_id)
        if row["deleted"]:
            raise Obsolete("it was deleted")
        if self.repeated and row["status"] != "creating":
            raise Obsolete(f"its status is {quoted(row['status'])}")

    def set_status_error(self, cycle: Cycle, resource_id: str, **more: object) -> None:
        self.check_wanted(cycle, resource_id)
        tables.update(cycle.db, self.table, resource_id, cycle.now, {"status": "error", **more})

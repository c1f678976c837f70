"""The base of the methods whose resource is `creating` until a backend has built it."""

from typing import ClassVar

import sqlalchemy as sa

from schedsvc.cinder import tables
from schedsvc.cinder.operations.base import Scheduling, Unwanted
from schedsvc.cinder.turn import Turn
from schedsvc.engine.text import quoted


class Creating(Scheduling):
    table: ClassVar[sa.Table]

    def check_wanted(self, turn: Turn, resource_id: str) -> None:
        row = self.find_row(turn, self.table, resource_id)
        if row["deleted"]:
            raise Unwanted("it was deleted")
        if self.repeated and row["status"] != "creating":
            raise Unwanted(f"its status is {quoted(row['status'])}")

    def set_error(self, turn: Turn, resource_id: str, **more: object) -> None:
        self.check_wanted(turn, resource_id)
        tables.update(turn.db, self.table, resource_id, turn.now, {"status": "error", **more})

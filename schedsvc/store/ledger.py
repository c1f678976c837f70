"""Reports and claims, shared by all replicas, and the transaction in which they change.

A transaction begins by raising the version in one row. That puts the replicas' batches in a single
order: a plain server makes the second wait, and Galera fails its commit, after which it tries again.
A replica that finds that the version has moved reads only the rows with a newer one, so each decision
is made on exactly what the tables hold.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import sqlalchemy as sa

from schedsvc.store import schema
from schedsvc.store.claims import Claim, Claims, TotalsListener
from schedsvc.store.reports import Arrival, ReportListener, Reports

_ROW = schema.ledger
_ADVANCE = _ROW.update().where(_ROW.c.id == 1).values(version=_ROW.c.version + 1)
_ADVANCE_IF_CURRENT = _ADVANCE.where(_ROW.c.version == sa.bindparam("seen"))
_READ = sa.select(_ROW.c.version, _ROW.c.releases_pruned_to).where(_ROW.c.id == 1)
_ANY_NEWER_ROW = sa.select(
    sa.or_(
        *(
            sa.exists().where(table.c.version > sa.bindparam("seen"))
            for table in (schema.reports, schema.claims, schema.releases)
        )
    )
)


class Ledger:
    def __init__(
        self, engine: sa.Engine, on_report: ReportListener, on_totals: TotalsListener, not_before: datetime
    ) -> None:
        self._engine = engine
        self._on_report = on_report
        self.changes = 0
        """A count of the changes that a request may wait for. A new claim frees nothing, so it is not one."""
        self.claims = Claims(on_totals)
        self.claims.watchers.append(self._count_claim_change)
        self.reports = Reports(self._count_report, self.claims, not_before)
        self._version = -1
        self._prunable_to = 0

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """The reports and claims in memory are current on entry, and are restored if anything fails."""
        try:
            with self._engine.begin() as db:
                self._advance(db)
                yield db
                self.claims.write(db, self._version + 1)
        except BaseException:
            self.claims.undo_changes()
            raise
        self._version += 1
        self.claims.keep_changes()
        self.reports.keep_changes()

    def _advance(self, db: sa.Connection) -> None:
        if not db.execute(_ADVANCE_IF_CURRENT, {"seen": self._version}).rowcount:
            db.execute(_ADVANCE)
            version, pruned_to = db.execute(_READ).one()
            # A version that went backwards means a restored database.
            since = self._version if 0 <= self._version < version else None
            self.reports.load(db, since)
            self.claims.load(db, since if self._version >= pruned_to else None)
            self._version = version - 1
        self.reports.reload_uncommitted(db)

    def changed_elsewhere(self) -> bool:
        """Return whether another replica has changed a report or a claim since our last transaction."""
        with self._engine.connect() as db:
            return bool(db.scalar(_ANY_NEWER_ROW, {"seen": self._version}))

    def _count_claim_change(self, old: Claim | None, _new: Claim | None) -> None:
        self.changes += old is not None

    def _count_report(self, service: str, backend: str, capabilities: object, stamp: datetime | None) -> None:
        self.changes += 1
        self._on_report(service, backend, capabilities, stamp)

    def accept(self, db: sa.Connection, arrival: Arrival) -> bool:
        return self.reports.accept(db, self._version + 1, arrival)

    def prune_releases(self, db: sa.Connection) -> None:
        """Delete the releases from before the last call. A replica that missed them reads all claims."""
        if db.execute(
            schema.releases.delete().where(schema.releases.c.version <= self._prunable_to)
        ).rowcount:
            behind = _ROW.c.releases_pruned_to < self._prunable_to
            db.execute(_ROW.update().where(behind).values(releases_pruned_to=self._prunable_to))
        self._prunable_to = self._version

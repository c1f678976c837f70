"""Where the console reads from: a live service, or a snapshot file. Worker processes get copies of these."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import sqlalchemy as sa

from schedsvc.frontends import case_files, detection, offline
from schedsvc.insight import claims, export, records, tables
from schedsvc.insight.claims import ClaimView
from schedsvc.insight.explain import Explainer
from schedsvc.insight.inspector import Inspector, KeptAllocation, has_schedsvc_tables
from schedsvc.insight.names import ids_named
from schedsvc.insight.records import DecisionSource, DecisionTable
from schedsvc.snapshot.sandbox import Sandbox
from schedsvc.store import database


@dataclass(frozen=True)
class Reading:
    snapshot: Mapping[str, object]
    claims: Sequence[ClaimView] = ()
    kept_allocations: Sequence[KeptAllocation] = ()


@dataclass(frozen=True)
class Source(ABC):
    title: str
    kinds: tuple[str, ...]

    @abstractmethod
    def read(self, kind: str) -> Reading: ...

    @abstractmethod
    def decisions(self) -> list[DecisionSource]:
        """Return the places where decisions are recorded, if there are any."""

    @abstractmethod
    def explainer(self) -> Explainer: ...

    def ids_named(self, name: str) -> list[str]:
        return []

    def daemons(self) -> Collection[str] | None:
        """Return the hosts on which a daemon runs, or None if that cannot be known."""
        return None


@lru_cache(maxsize=8)
def _shared_inspector(argv: tuple[str, ...], service: str) -> Inspector:
    return detection.open_inspector(argv, service)


@dataclass(frozen=True)
class LiveSource(Source):
    argv: tuple[str, ...]
    service: str

    @classmethod
    def of(cls, argv: Sequence[str], service: str | None) -> "LiveSource":
        database.forbid_writes_in_this_process()
        inspector = detection.open_inspector(argv, service)
        # Reading these validates the options, so that a mistake ends the command at once.
        _ = inspector.policies, inspector.engine
        return cls(inspector.name.capitalize(), tuple(inspector.kinds), tuple(argv), inspector.name)

    def _inspector(self, shared: bool) -> Inspector:
        """An inspector keeps the hosts that it has read, so only queries of our tables may share one."""
        database.forbid_writes_in_this_process()
        return (_shared_inspector if shared else detection.open_inspector)(self.argv, self.service)

    def read(self, kind: str) -> Reading:
        inspector = self._inspector(shared=False)
        snapshot = json.loads(json.dumps(export.snapshot(inspector, kind).as_case()))
        return Reading(snapshot, list(map(claims.view, inspector.claims(kind))), inspector.kept_allocations())

    def decisions(self) -> list[DecisionSource]:
        return records.sources(self._inspector(shared=True))

    def explainer(self) -> Explainer:
        return Explainer.of(self._inspector(shared=False))

    def ids_named(self, name: str) -> list[str]:
        return ids_named(self._inspector(shared=True), name)

    def daemons(self) -> Collection[str] | None:
        with (inspector := self._inspector(shared=True)).connection() as db:
            has_run = has_schedsvc_tables(db)
        return tables.running_daemons(inspector) if has_run else None


@dataclass(frozen=True)
class FileSource(Source):
    path: str
    files: tuple[str, ...] = ()
    """Configuration files that override the snapshot's options."""
    decisions_path: Path | None = None
    """An SQLite file with decisions, which only the demo has."""
    claims: tuple[ClaimView, ...] = field(default=(), compare=False)

    def read(self, kind: str) -> Reading:
        return Reading(case_files.load(self.path, "the snapshot"), self.claims)

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        url = f"sqlite:///file:{self.decisions_path}?mode=ro&uri=true"
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as db:
            yield db

    def decisions(self) -> list[DecisionSource]:
        return [DecisionTable(self._connection)] if self.decisions_path else []

    def explainer(self) -> Explainer:
        def read_sandbox(kind: str) -> Sandbox[object]:
            sandbox = offline.sandbox(self.read(kind).snapshot, self.files)
            sandbox.assume_inventories()
            return sandbox

        return Explainer(self.kinds, read_sandbox)

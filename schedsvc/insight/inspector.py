"""The interface through which commands read a live service. It writes nothing and needs no running daemon."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypedDict, TypeVar

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.compute import hardware
from schedsvc.compute import options as compute_options
from schedsvc.config import compute
from schedsvc.config.loading import ConfigError
from schedsvc.engine import fields
from schedsvc.engine.policy import Policy
from schedsvc.engine.stateful import Learning, Measuring
from schedsvc.engine.text import plain
from schedsvc.insight.check.findings import Finding
from schedsvc.insight.check.ineffective_options import OptionChecker
from schedsvc.rpc import rabbit, sending
from schedsvc.service.plugin_lookups import PluginLookups
from schedsvc.service.process import Process
from schedsvc.service.threads import in_background
from schedsvc.service.waiting import blocking
from schedsvc.snapshot.history import Row
from schedsvc.snapshot.redaction import shareable
from schedsvc.snapshot.sandbox import Environment, FleetView, Sandbox
from schedsvc.store import database, plugin_state, schema
from schedsvc.store.claims import Claim, Claims

T = TypeVar("T")

NameSearch = tuple[str, Callable[[], list[str]]]
"""The name of a table or cell, and a blocking function that returns the matching ids in it."""


class Unavailable(Exception):
    """A server does not answer, or does not have what was asked for."""


class Image(TypedDict):
    id: str
    disk_format: str | None
    properties: dict[str, object]


@dataclass(frozen=True, slots=True)
class KeptAllocation:
    server: str
    host: str
    created_at: datetime
    reason: str
    command: str
    """It frees what we claimed, and leaves anything else that the server holds."""


def with_timeout(seconds: float, work: Callable[[], T]) -> T:
    """Run a call that may block for ever. On TimeoutError its thread is abandoned, and cannot delay exit."""
    wait([result := in_background("check", work)], seconds)
    if not result.done():
        raise TimeoutError(f"no answer in {seconds:g} s")
    return result.result()


def is_missing_sqlite_file(engine: sa.Engine) -> bool:
    """Return whether the database is an SQLite file that connecting would create."""
    path = engine.url.database
    return engine.dialect.name == "sqlite" and not (path and Path(path).exists())


def database_label(engine: sa.Engine) -> str:
    """Return the database's name and address, without the login."""
    url = engine.url
    address = f" on {url.host}{f':{url.port}' if url.port else ''}" if url.host else ""
    return f"{url.database}{address}"


def has_schedsvc_tables(db: sa.Connection) -> bool:
    return sa.inspect(db).has_table(schema.decisions.name)


def live_environment() -> Environment:
    """Return the environment for a live fleet's sandbox, in which plugins' look-ups do run."""
    return Environment(database.utcnow(), _run_lookups)


def _run_lookups(fleet: FleetView, request: object) -> Mapping[object, object]:
    def host_names() -> list[str]:
        names = [host.name for host in fleet.hosts()]
        return sorted({name.partition("/")[0] for name in names}) if fleet.kind == "compute" else names

    lookups = PluginLookups()
    return blocking(lambda: lookups.gathered(fleet.policy, request, host_names))


class Inspector(ABC):
    """Reads one live Cinder, Nova or standalone service."""

    name: ClassVar[str]
    kinds: ClassVar[Sequence[str]]
    database_group: ClassVar[str] = "database"
    own_table: ClassVar[str | None] = None
    """A table whose presence shows that the database belongs to this service."""
    receives_reports: ClassVar[bool] = True
    report_requests: ClassVar[Sequence[tuple[str, str, str]]] = ()
    """The method, version and topic of each fanout cast that makes backends send a capability report."""
    claims_service: ClassVar[str | None] = None
    """The `service` under which its claims are stored, if that is not their kind."""
    own_sections: ClassVar[Sequence[str]] = ()
    """The configuration sections that hold only scheduler options."""
    read_by_others: ClassVar[Sequence[tuple[str, str]]] = ()
    """The section and name of each option that looks like the scheduler's, but that other daemons read."""

    def __init__(self, argv: Sequence[str]) -> None:
        """`argv` names the configuration files, as it would for the daemon."""
        self.conf = cfg.ConfigOpts()
        self.process(argv).read_options(self.conf)

    @abstractmethod
    def process(self, argv: Sequence[str]) -> Process: ...

    @property
    @abstractmethod
    def topic(self) -> str:
        """Return the name of the queue on which the scheduler listens."""

    @property
    @abstractmethod
    def policies(self) -> Mapping[str, Policy[Any, Any]]:
        """Return the policy of each kind. This validates options as the daemon does, without connecting."""

    @abstractmethod
    def sandbox(self, kind: str) -> Sandbox[Any]: ...

    def prepare_plugins(self, sandbox: FleetView) -> list[str]:
        """Give plugins what the daemons have learned, and fresh figures. Return warnings."""
        states, failures = {}, []
        if learning := sandbox.policy.plugins_of(Learning):
            with self.connection() as db:
                states = (
                    plugin_state.read(db, sandbox.kind, list(learning)) if has_schedsvc_tables(db) else {}
                )
        for plugin in sandbox.policy.plugins_of(Measuring).values():
            try:
                plugin.refresh()
            except (OSError, ValueError) as error:
                failures.append(f"The hosts' load could not be read: {plain(error)}.")
        return list(dict.fromkeys(failures + sandbox.restore_plugins(states)))

    def history(self) -> Iterable[Row]:
        """Return every request that the service's tables still have, in any order."""
        raise Unavailable(f"a {self.name} service does not record deletes, so it has no history to export")

    @abstractmethod
    def policy_options(self, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
        """Yield each option that affects decisions, with its section, except the plugins' own options."""

    def compute_options(self) -> Iterator[tuple[str, cfg.Opt]]:
        sections = {
            compute_options.GROUP: compute.OPTIONS,
            "DEFAULT": compute.RATIO_OPTIONS,
            **hardware.OPTIONS,
        }
        return ((section, option) for section, options in sections.items() for option in options)

    @abstractmethod
    def flavors_or_types(self, kind: str) -> dict[str, dict[str, object]]:
        """Return the flavors or volume types by name, in the case format."""

    def image(self, name: str) -> Image:
        raise Unavailable(f"a {self.name} service has no images; give --image-property instead")

    def with_api_defaults(self, kind: str, request: dict[str, object]) -> dict[str, object]:
        """Return the request with the defaults that it would get on its way to the scheduler."""
        return request

    def volume_type_of(self, request: Mapping[str, object], default: str | None) -> Mapping[str, object]:
        """Return the type that the request names, or else the default type plus the request's extra specs."""
        requested = fields.mapping(request["volume_type"], "volume_type")
        if "name" in requested:
            return requested
        base = shareable("volume", self.flavors_or_types("volume").get(default or "", {}))
        inherited, own = (fields.mapping(item["extra_specs"], "extra_specs") for item in (base, requested))
        return {**base, "extra_specs": {**inherited, **own}}

    def request_spec_of(self, server: str) -> dict[str, object]:
        raise Unavailable("only Nova keeps its servers' requests")

    def name_searches(self, name: str) -> Iterable[NameSearch]:
        """Return the searches for resources with this display name. A standalone service stores no names."""
        return ()

    def kept_allocations(self) -> list[KeptAllocation]:
        """Return the kept allocations as they were when `sandbox` was last called, oldest first."""
        return []

    def option_checker(self) -> OptionChecker:
        """Return a checker for this service's files. Read `policies` first, to register plugins' options."""
        return OptionChecker(self.conf, self.kinds, self.own_sections, self.read_by_others)

    @abstractmethod
    def check_files(self) -> Iterable[Finding]:
        """Run this service's own checks that need only the configuration files."""

    def check_servers(self) -> Iterable[Finding]:
        """Run this service's own checks that contact servers. The database is known to be reachable."""
        return ()

    @cached_property
    def engine(self) -> sa.Engine:
        return database.connect(self.conf, self.database_group)

    @cached_property
    def transport(self) -> rabbit.Transport:
        return rabbit.open_transport(self.conf)

    @contextmanager
    def connection(self) -> Iterator[sa.Connection]:
        """Open a database connection whose transaction is always rolled back."""
        if is_missing_sqlite_file(self.engine):
            raise Unavailable(f"there is no database at {plain(self.engine.url.database)}")
        with self.engine.connect() as db:
            try:
                yield db
            finally:
                db.rollback()

    def require_schedsvc_tables(self, db: sa.Connection) -> None:
        if not has_schedsvc_tables(db):
            raise Unavailable(
                f"the database {database_label(self.engine)} has no schedsvc tables; "
                "the daemon creates them when it first starts"
            )

    def require_own_table(self, db: sa.Connection) -> None:
        if self.own_table and not sa.inspect(db).has_table(self.own_table):
            raise ConfigError(
                f"[{self.database_group}] connection: {database_label(self.engine)} has no table "
                f"{self.own_table}, so it is not {self.name}'s database"
            )

    def ask_for_reports(self) -> None:
        for method, version, topic in self.report_requests:
            sending.cast(self.transport, method, version, topic=topic, fanout=True)

    def claims(self, kind: str) -> list[Claim]:
        """Return the claims that hold capacity, oldest first."""
        loaded: list[Claim | None] = []
        claims, service = Claims(lambda *_: None), self.claims_service or kind
        claims.watchers.append(lambda _, new: loaded.append(new))
        with self.connection() as db:
            if has_schedsvc_tables(db):
                claims.load(db, None)
        holding = (claim for claim in loaded if claim and claim.amounts and claim.service == service)
        return sorted(holding, key=lambda claim: claim.created_at)

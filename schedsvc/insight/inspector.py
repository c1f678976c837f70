"""What the commands need of a service. Nothing here writes, or needs the daemon to be running."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.compute import hardware
from schedsvc.compute import options as compute_options
from schedsvc.config import compute
from schedsvc.config.loading import ConfigError
from schedsvc.engine.policy import Policy
from schedsvc.engine.text import plain
from schedsvc.insight.check.ineffective_options import Mistake, Reader
from schedsvc.nova.reservations.kept import KeptAllocation as KeptAllocation
from schedsvc.rpc import rabbit
from schedsvc.service.process import Process
from schedsvc.service.threads import in_background
from schedsvc.snapshot.redaction import shareable
from schedsvc.snapshot.sandbox import Sandbox
from schedsvc.store import database, schema
from schedsvc.store.claims import Claim, Claims

T = TypeVar("T")


class Unavailable(Exception):
    """A server does not answer, or does not have what was asked for."""


@dataclass(frozen=True, slots=True)
class Finding:
    topic: str
    verdict: Literal["ok", "warn", "fail", "skip"]
    detail: str
    fix: str = ""


def warnings(topic: str, mistakes: Iterable[Mistake]) -> Iterator[Finding]:
    return (Finding(topic, "warn", each.detail, each.fix) for each in mistakes)


def within(seconds: float, work: Callable[[], T]) -> T:
    """For libraries that would wait for ever. The abandoned thread does not keep the process alive."""
    wait([result := in_background("check", work)], seconds)
    if not result.done():
        raise TimeoutError(f"no answer in {seconds:g} s")
    return result.result()


def is_unborn(engine: sa.Engine) -> bool:
    """Whether merely connecting would create a file."""
    path = engine.url.database
    return engine.dialect.name == "sqlite" and not (path and Path(path).exists())


def whereabouts(engine: sa.Engine) -> str:
    """The database's name and address, without the login."""
    url = engine.url
    address = f" on {url.host}{f':{url.port}' if url.port else ''}" if url.host else ""
    return f"{url.database}{address}"


class Inspector(ABC):
    name: ClassVar[str]
    kinds: ClassVar[Sequence[str]]
    database_group: ClassVar[str] = "database"
    own_table: ClassVar[str | None] = None
    """One that shows the database to be this service's."""
    hears_reports: ClassVar[bool] = True
    claims_service: ClassVar[str | None] = None
    """What its claims are filed under, where that is not their kind."""
    own_sections: ClassVar[Sequence[str]] = ()
    """Those that hold nothing but the scheduler's options."""
    read_by_others: ClassVar[Sequence[tuple[str, str]]] = ()
    """The sections and names of the exceptions to that."""

    def __init__(self, argv: Sequence[str]) -> None:
        """`argv` names the files, as it would for the daemon."""
        self.conf = cfg.ConfigOpts()
        self.process(argv).read_options(self.conf)

    @abstractmethod
    def process(self, argv: Sequence[str]) -> Process: ...

    @property
    @abstractmethod
    def topic(self) -> str:
        """The queue on which the scheduler listens."""

    @property
    @abstractmethod
    def policies(self) -> Mapping[str, Policy[Any, Any]]:
        """By kind. Checks the configuration as the daemon does at start, and connects to nothing."""

    @abstractmethod
    def sandbox(self, kind: str) -> Sandbox[Any]: ...

    @abstractmethod
    def policy_options(self, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
        """The options that bear on a decision, apart from the plugins' own, each with its section."""

    def compute_options(self) -> Iterator[tuple[str, cfg.Opt]]:
        sections = {
            compute_options.GROUP: compute.OPTIONS,
            "DEFAULT": compute.RATIO_OPTIONS,
            **hardware.OPTIONS,
        }
        return ((section, option) for section, listed in sections.items() for option in listed)

    def menu(self, kind: str) -> dict[str, dict[str, Any]]:
        """The volume types or flavors by name, as a request in the case format gives them."""
        return {}

    def image(self, name: str) -> dict[str, Any]:
        raise Unavailable(f"a {self.name} service has no images; give --image-property instead")

    def completed(self, kind: str, request: dict[str, Any]) -> dict[str, Any]:
        """The request with the defaults that it would get on its way to the scheduler."""
        return request

    def with_default_type(self, request: dict[str, Any], default: str | None) -> dict[str, Any]:
        if "name" in request["volume_type"]:
            return request
        usual = shareable("volume", self.menu("volume").get(default or "", {}))
        specs = {**usual["extra_specs"], **request["volume_type"]["extra_specs"]}
        return {**request, "volume_type": {**usual, "extra_specs": specs}}

    def request_of(self, server: str) -> dict[str, Any]:
        raise Unavailable("only Nova keeps its servers' requests")

    def kept_allocations(self) -> list[KeptAllocation]:
        """As they were when `sandbox` was last called."""
        return []

    def ask_for_reports(self) -> None:
        raise Unavailable(f"the hosts of a {self.name} service send no reports")

    def remarks(self) -> Iterator[Finding]:
        """What else the files alone show."""
        yield from ()

    def reader(self) -> Reader:
        """Call it after `policies`."""
        return Reader(self.conf, self.kinds, self.own_sections, self.read_by_others)

    def probes(self) -> Iterator[Finding]:
        """What else the servers show. The database is known to answer."""
        yield from ()

    @cached_property
    def engine(self) -> sa.Engine:
        return database.connect(self.conf, self.database_group)

    @cached_property
    def transport(self) -> rabbit.Transport:
        return rabbit.open_transport(self.conf)

    @contextmanager
    def connection(self) -> Iterator[sa.Connection]:
        """Always rolled back."""
        if is_unborn(self.engine):
            raise Unavailable(f"there is no database at {plain(self.engine.url.database)}")
        with self.engine.connect() as db:
            try:
                yield db
            finally:
                db.rollback()

    def require_ours(self, db: sa.Connection) -> None:
        if not has_our_tables(db):
            raise Unavailable(
                f"the database {whereabouts(self.engine)} has no schedsvc tables; "
                "the daemon creates them when it first starts"
            )

    def require_own_table(self, db: sa.Connection) -> None:
        if self.own_table and not sa.inspect(db).has_table(self.own_table):
            raise ConfigError(
                f"[{self.database_group}] connection: {whereabouts(self.engine)} has no table "
                f"{self.own_table}, so it is not {self.name}'s database"
            )

    def claims(self, kind: str) -> list[Claim]:
        """Oldest first."""
        found: list[Claim | None] = []
        claims = Claims(lambda *_: None)
        claims.watchers.append(lambda _, new: found.append(new))
        with self.connection() as db:
            if has_our_tables(db):
                claims.load(db, None)
        ours = (
            each for each in found if each and each.amounts and each.service == (self.claims_service or kind)
        )
        return sorted(ours, key=lambda claim: claim.created_at)


def has_our_tables(db: sa.Connection) -> bool:
    return sa.inspect(db).has_table(schema.decisions.name)

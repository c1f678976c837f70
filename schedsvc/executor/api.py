"""What carrying out a plan needs of the compute or the volume API."""

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from keystoneauth1.exceptions import ClientException
from openstack.connection import Connection
from openstack.exceptions import SDKException

from schedsvc.engine.text import plain
from schedsvc.planner.plan import Move

REASON_PREFIX = "schedsvc apply: "
"""The start of each disabled reason that is set here. No service with another reason is ever enabled."""

_TIMEOUT_SECONDS = 180


class ApiError(Exception):
    """A call failed. `status` is None if there was no answer, and then the call may still take effect."""

    def __init__(self, problem: str, status: int | None = None) -> None:
        super().__init__(problem)
        self.status = status

    @property
    def is_unauthorized(self) -> bool:
        return self.status in (401, 403)


class Activity(enum.Enum):
    IDLE = enum.auto()
    BUILDING = enum.auto()
    MIGRATING = enum.auto()
    AWAITING_CONFIRMATION = enum.auto()
    DELETED = enum.auto()


@dataclass(frozen=True, slots=True)
class Observation:
    activity: Activity
    host: str = ""
    objection: str | None = None
    """Why the planned move may not start, judging by the server or volume alone."""


@dataclass(frozen=True, slots=True)
class ServiceState:
    is_up: bool
    is_disabled: bool
    disabled_reason: str = ""


class Api(ABC):
    resident_noun: ClassVar[str]
    proxy_name: ClassVar[str]
    microversion: ClassVar[str]
    can_choose_destination: ClassVar[bool] = False
    """Whether a move may have an empty destination, which the scheduler then chooses."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _call(
        self, method: str, path: str, body: object = None, proxy: str | None = None, **options: Any
    ) -> Any:
        """The SDK's helpers choose their own microversions, and some of those let a host be forced."""
        options.setdefault("microversion", self.microversion)
        try:
            adapter = getattr(self._connection, proxy or self.proxy_name)
            reply = adapter.request(
                path, method, json=body, raise_exc=False, timeout=_TIMEOUT_SECONDS, **options
            )
            if reply.ok:
                return reply.json() if reply.content else None
        except (ClientException, SDKException, ValueError) as error:
            raise ApiError(f"{method} {path} failed: {plain(error, 400)}") from None
        try:
            (fault,) = reply.json().values()
            detail = fault["message"]
        except (AttributeError, LookupError, TypeError, ValueError):
            detail = reply.reason
        raise ApiError(
            f"{method} {path} gave HTTP {reply.status_code}: {plain(detail, 400)}", reply.status_code
        )

    def _find(self, path: str, key: str) -> Any:
        try:
            return self._call("GET", path)[key]
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    @abstractmethod
    def service_of(self, host: str) -> str: ...

    def api_name(self, host: str) -> str:
        """Return the name under which the API knows a host of the plan."""
        return host

    @abstractmethod
    def observe(self, move: Move) -> Observation: ...

    def lack_of_room(self, move: Move) -> str | None:
        """Return why the destination has no room, where that can be known without starting the move."""
        return None

    @abstractmethod
    def start(self, move: Move) -> None:
        """Ask for the migration. The scheduler checks the destination: it is never forced."""

    def confirm(self, move: Move) -> None:
        return

    @abstractmethod
    def why_failed(self, move: Move) -> str: ...

    @abstractmethod
    def residents_on(self, host: str) -> list[str]:
        """Return the ids of the servers or volumes on the host, or of the first page of them."""

    @abstractmethod
    def service_state(self, service: str) -> ServiceState | None: ...

    @abstractmethod
    def set_service(self, service: str, disabled_reason: str | None) -> None:
        """Disable the service with this reason or, with None, enable it."""

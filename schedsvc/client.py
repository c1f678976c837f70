"""The Python API of `schedsvc serve`: `Client` sends requests, and `Reporter` connects a backend.

These names are stable; see docs/operate/standalone.md.
"""

from __future__ import annotations

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NotRequired, Self, TypedDict, TypeVar

import oslo_messaging
from oslo_config import cfg

__all__ = [
    "Client",
    "Destination",
    "Fault",
    "Flavor",
    "InvalidRequest",
    "Job",
    "NetworkSpec",
    "NoValidHost",
    "Outcome",
    "Reporter",
    "ServerSpec",
    "Topic",
    "VolumeSpec",
]

LOG = logging.getLogger(__name__)

TOPIC = "schedsvc"
VERSION = "1.0"
_MAX_CAST_IDS = 10_000
_LAST_REPORT_SECONDS = 5

Topic = Literal["volume", "compute", "network"]
_T = TypeVar("_T", "Destination", "Outcome", "Job")


class NoValidHost(Exception):
    """No host can satisfy the request. The message gives the cause."""


class InvalidRequest(ValueError):
    """The request or report is malformed. The message names the invalid field."""


class NetworkSpec(TypedDict, total=False):
    id: str
    """The client generates an id if this is absent."""
    availability_zone: str
    """The name of a zone. An administrator may force a host with `zone:host`."""
    project_id: str
    metadata: Mapping[str, Any]
    """The backend receives this unchanged."""


class VolumeSpec(NetworkSpec):
    size: int
    volume_type: NotRequired[str | Mapping[str, Any]]
    """Either the name of a configured type, or `{"name": ..., "extra_specs": {...}}`."""
    scheduler_hints: NotRequired[Mapping[str, Any]]


class Flavor(TypedDict):
    name: NotRequired[str]
    vcpus: int
    memory_mb: int
    root_gb: NotRequired[int]
    ephemeral_gb: NotRequired[int]
    extra_specs: NotRequired[Mapping[str, str]]


class ServerSpec(NetworkSpec):
    flavor: Flavor
    ids: NotRequired[Sequence[str]]
    """Give this instead of `id` to request several servers. Either all or none are placed."""
    image: NotRequired[Mapping[str, Any]]
    scheduler_hints: NotRequired[Mapping[str, str | Sequence[str]]]
    instance_group: NotRequired[Mapping[str, Any]]
    ignore_hosts: NotRequired[Sequence[str]]


class Fault(TypedDict):
    name: str
    """One of NoValidHost, InvalidRequest and Error."""
    message: str


@dataclass(frozen=True, kw_only=True)
class Destination:
    id: str
    host: str | None = None
    pool: str | None = None
    node: str | None = None
    zone: str | None = None
    """The child zone that the host belongs to, or None for a local host."""


@dataclass(frozen=True, kw_only=True)
class Outcome(Destination):
    state: Literal["placed", "done", "delegated", "fault"]
    attempts: int = 0
    fault: Fault | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """A volume, server or network that the scheduler asks a backend to create."""

    id: str
    attempt: int
    request: Mapping[str, Any]
    pool: str | None = None
    size: int | None = None
    node: str | None = None


def _from_wire(kind: type[_T], values: Mapping[str, Any]) -> _T:
    """Build the dataclass, ignoring any fields that a server of a later release has added."""
    return kind(**{field.name: values[field.name] for field in fields(kind) if field.name in values})


def _with_id(spec: Mapping[str, object]) -> dict[str, Any]:
    return dict(spec) if "id" in spec or "ids" in spec else {**spec, "id": str(uuid.uuid4())}


class Client:
    """A thread-safe RPC client. `conf` may hold oslo.messaging options, such as those for TLS.

    The methods that create resources return their ids at once. Pass an id to `wait` to get the outcome.
    """

    def __init__(
        self,
        transport_url: str,
        *,
        topic: str = TOPIC,
        timeout: float = 60,
        admin: bool = False,
        conf: cfg.ConfigOpts | None = None,
    ) -> None:
        self._transport = oslo_messaging.get_rpc_transport(conf or cfg.ConfigOpts(), transport_url)
        target = oslo_messaging.Target(topic=topic, version=VERSION)
        self._rpc = oslo_messaging.get_rpc_client(self._transport, target, timeout=timeout)
        self._admin = admin
        self._in_process = transport_url.startswith("fake:")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # Cleaning up the in-process transport would empty the queues of its other users too.
        if not self._in_process:
            self._transport.cleanup()

    def create_volume(self, volume: VolumeSpec) -> str:
        self._cast("create_volume", request=(request := _with_id(volume)))
        return str(request["id"])

    def create_volumes(self, volumes: Sequence[VolumeSpec]) -> list[str]:
        """Request a set of volumes, of which either all or none are placed."""
        self._cast("create_volumes", requests=(requests := [_with_id(volume) for volume in volumes]))
        return [request["id"] for request in requests]

    def run_instance(self, server: ServerSpec) -> list[str]:
        self._cast("run_instance", request=(request := _with_id(server)))
        return list(request["ids"]) if "ids" in request else [request["id"]]

    def set_network_host(self, network: NetworkSpec) -> str:
        self._cast("set_network_host", request=(request := _with_id(network)))
        return str(request["id"])

    def select_destinations(
        self, topic: Topic, spec: VolumeSpec | ServerSpec | NetworkSpec
    ) -> list[Destination]:
        """Return where the request would go now, claiming nothing. Raises NoValidHost or InvalidRequest."""
        reply = self._call("select_destinations", topic=topic, request=_with_id(spec))
        return [_from_wire(Destination, entry) for entry in reply]

    def outcome(self, id: str) -> Outcome | None:
        """Return the outcome of a request, or None if it has not been scheduled yet."""
        reply = self._call("get_outcome", id=id)
        return None if reply is None else _from_wire(Outcome, reply)

    def wait(self, id: str, *, done: bool = False, timeout: float = 60) -> Outcome:
        """Wait for an outcome; with `done`, for the state `done` or `fault`. Raises TimeoutError."""
        deadline, pause = time.monotonic() + timeout, 0.02
        while not (outcome := self.outcome(id)) or (done and outcome.state not in ("done", "fault")):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{id} is {outcome.state if outcome else 'undecided'} after {timeout} s")
            time.sleep(pause := min(1.5 * pause, 1))
        return outcome

    def update_service_capabilities(
        self, topic: Topic, host: str, capabilities: Mapping[str, Any], *, wait: bool = False
    ) -> None:
        """Send a report. With `wait`, block until it is stored, and raise InvalidRequest if invalid."""
        args = {"service_name": topic, "host": host, "capabilities": capabilities}
        send = self._call if wait else self._fan_out
        send("update_service_capabilities", **args, timestamp=datetime.now(UTC).isoformat())

    def finish_request(self, id: str, host: str) -> None:
        """Report that a job is done. Its claim is released by the host's second report after this call."""
        self._cast("finish_request", id=id, host=host)

    def hand_back(self, id: str, host: str, attempt: int, reason: str = "") -> None:
        """Report that the host has not done the job and never will, so that it can be rescheduled."""
        self._cast("hand_back", id=id, host=host, attempt=attempt, reason=reason)

    def _context(self) -> dict[str, object]:
        return {"request_id": f"req-{uuid.uuid4()}", "is_admin": self._admin}

    def _cast(self, method: str, **args: object) -> None:
        self._rpc.cast(self._context(), method, **args)

    def _fan_out(self, method: str, **args: object) -> None:
        self._rpc.prepare(fanout=True).cast(self._context(), method, **args)

    def _call(self, method: str, **args: object) -> Any:
        try:
            return self._rpc.call(self._context(), method, **args)
        except oslo_messaging.MessagingTimeout as error:
            raise TimeoutError(str(error)) from None
        except oslo_messaging.RemoteError as error:
            for kind in (NoValidHost, InvalidRequest):
                if error.exc_type == kind.__name__:
                    raise kind(error.value) from None
            raise


class _Endpoint:
    target = oslo_messaging.Target(version=VERSION)

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._cast_ids: deque[str] = deque(maxlen=_MAX_CAST_IDS)
        self._lock = threading.Lock()

    def publish_service_capabilities(self, _context: object, **_: object) -> None:
        self._reporter.report()

    def create_volume(self, _context: object, cast_id: str, **args: object) -> None:
        job = _from_wire(Job, args)
        # If the broker fails during a commit, the same cast can arrive twice.
        with self._lock:
            if cast_id in self._cast_ids:
                return
            self._cast_ids.append(cast_id)
        self._reporter._run_job(job)

    run_instance = set_network_host = create_volume


class Reporter:
    """Reports `capabilities()` at an interval and on request, and passes each job to `handle`.

    Jobs run concurrently on several threads. When `handle` returns, the job is finished and `capabilities()`
    must count it. When it raises, the job is rescheduled. Without `handle`, no jobs are consumed.
    """

    def __init__(
        self,
        client: Client,
        topic: Topic,
        host: str,
        capabilities: Callable[[], Mapping[str, Any]],
        handle: Callable[[Job], object] | None = None,
        *,
        interval: float = 10,
    ) -> None:
        self._client, self._topic, self._host = client, topic, host
        self._capabilities, self._handle, self._interval = capabilities, handle, interval
        self._server: oslo_messaging.MessageHandlingServer | None = None
        self._timestamp = datetime.min.replace(tzinfo=UTC)
        self._report_lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=self._report_periodically, name=f"reporter of {host}", daemon=True
        )

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        if self._handle is not None:
            target = oslo_messaging.Target(topic=self._topic, server=self._host)
            self._server = oslo_messaging.get_rpc_server(self._client._transport, target, [_Endpoint(self)])
            self._server.start()
        self._thread.start()
        return self

    def stop(self) -> None:
        """Stop reporting and consuming, and wait for the running jobs to end."""
        self._stopping.set()
        if self._server is not None:
            self._server.stop()
            self._server.wait()
        if self._thread.is_alive():
            self._thread.join(_LAST_REPORT_SECONDS)

    def report(self) -> None:
        args = {"service_name": self._topic, "host": self._host, **self._build_report()}
        self._client._fan_out("update_service_capabilities", **args)

    def _build_report(self) -> dict[str, object]:
        """Read the capabilities under a lock, so that a later timestamp always means newer values."""
        with self._report_lock:
            capabilities = self._capabilities()
            self._timestamp = max(datetime.now(UTC), self._timestamp + timedelta(microseconds=1))
            return {"capabilities": capabilities, "timestamp": self._timestamp.isoformat()}

    def _report_periodically(self) -> None:
        while not self._stopping.is_set():
            try:
                self.report()
            except Exception:
                LOG.exception("Backend %s could not send its capability report", self._host)
            self._stopping.wait(self._interval)

    def _run_job(self, job: Job) -> None:
        assert self._handle is not None
        try:
            self._handle(job)
        except Exception as error:
            LOG.warning(
                "Backend %s failed job %s and returns it to the scheduler: %r", self._host, job.id, error
            )
            self._client.hand_back(job.id, self._host, job.attempt, str(error) or type(error).__name__)
            return
        report = {}
        try:
            report = self._build_report()
        finally:
            self._client._cast("finish_request", id=job.id, host=self._host, **report)

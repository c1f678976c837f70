"""Talk to `schedsvc serve`: a client for those who ask, and a reporter for backends.

These names are stable; see docs/standalone.md.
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
    *("Client", "Destination", "Fault", "Flavor", "InvalidRequest", "Job", "NetworkSpec", "NoValidHost"),
    *("Outcome", "Reporter", "ServerSpec", "Topic", "VolumeSpec"),
]

LOG = logging.getLogger(__name__)

TOPIC = "schedsvc"
VERSION = "1.0"
_JOBS_REMEMBERED = 10_000
_LAST_REPORT_SECONDS = 5

Topic = Literal["volume", "compute", "network"]
_T = TypeVar("_T", "Destination", "Outcome", "Job")


class NoValidHost(Exception):
    """No host would do. The text says why."""


class InvalidRequest(ValueError):
    """The request or report is malformed. The text names the field."""


class NetworkSpec(TypedDict, total=False):
    id: str
    """Made up by the client if absent."""
    availability_zone: str
    """A zone; an administrator may force `zone:host`."""
    project_id: str
    metadata: Mapping[str, Any]
    """Passed to the backend as it is."""


class VolumeSpec(NetworkSpec):
    size: int
    volume_type: NotRequired[str | Mapping[str, Any]]
    """A configured type's name, or `{"name": ..., "extra_specs": {...}}`."""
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
    """In place of `id`: several servers, all or none."""
    image: NotRequired[Mapping[str, Any]]
    scheduler_hints: NotRequired[Mapping[str, str | Sequence[str]]]
    instance_group: NotRequired[Mapping[str, Any]]
    ignore_hosts: NotRequired[Sequence[str]]


class Fault(TypedDict):
    name: str
    """NoValidHost, InvalidRequest or Error."""
    message: str


@dataclass(frozen=True, kw_only=True)
class Destination:
    id: str
    host: str | None = None
    pool: str | None = None
    node: str | None = None
    zone: str | None = None
    """The child zone that has the host."""


@dataclass(frozen=True, kw_only=True)
class Outcome(Destination):
    state: Literal["placed", "done", "delegated", "fault"]
    attempts: int = 0
    fault: Fault | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """What a backend is asked to make."""

    id: str
    attempt: int
    request: Mapping[str, Any]
    pool: str | None = None
    size: int | None = None
    node: str | None = None


def _built(kind: type[_T], values: Mapping[str, Any]) -> _T:
    """A later release may send more."""
    return kind(**{field.name: values[field.name] for field in fields(kind) if field.name in values})


def _named(spec: Mapping[str, Any]) -> dict[str, Any]:
    return dict(spec) if "id" in spec or "ids" in spec else {**spec, "id": str(uuid.uuid4())}


class Client:
    """Safe to share between threads. `conf` may hold oslo.messaging's options, such as those for TLS."""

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
        # The in-process driver's clean-up would empty everyone's queues.
        if not self._in_process:
            self._transport.cleanup()

    def create_volume(self, volume: VolumeSpec) -> str:
        """Like the next three, it casts and gives the id, to pass to `wait`."""
        self._cast("create_volume", request=(request := _named(volume)))
        return str(request["id"])

    def create_volumes(self, volumes: Sequence[VolumeSpec]) -> list[str]:
        """All or none."""
        self._cast("create_volumes", requests=(requests := [_named(volume) for volume in volumes]))
        return [request["id"] for request in requests]

    def run_instance(self, server: ServerSpec) -> list[str]:
        self._cast("run_instance", request=(request := _named(server)))
        return list(request["ids"]) if "ids" in request else [request["id"]]

    def set_network_host(self, network: NetworkSpec) -> str:
        self._cast("set_network_host", request=(request := _named(network)))
        return str(request["id"])

    def select_destinations(
        self, topic: Topic, spec: VolumeSpec | ServerSpec | NetworkSpec
    ) -> list[Destination]:
        """Where it would go now. Nothing is claimed or cast. Raises NoValidHost or InvalidRequest."""
        answer = self._call("select_destinations", topic=topic, request=_named(spec))
        return [_built(Destination, each) for each in answer]

    def outcome(self, id: str) -> Outcome | None:
        """None until the request has been decided."""
        answer = self._call("get_outcome", id=id)
        return None if answer is None else _built(Outcome, answer)

    def wait(self, id: str, *, done: bool = False, timeout: float = 60) -> Outcome:
        """The outcome once there is one; with `done`, once it is `done` or `fault`. Raises TimeoutError."""
        deadline, pause = time.monotonic() + timeout, 0.02
        while not (found := self.outcome(id)) or (done and found.state not in ("done", "fault")):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{id} is {found.state if found else 'undecided'} after {timeout} s")
            time.sleep(pause := min(1.5 * pause, 1))
        return found

    def update_service_capabilities(
        self, topic: Topic, host: str, capabilities: Mapping[str, Any], *, wait: bool = False
    ) -> None:
        """With `wait`, it returns once the report is stored, and raises InvalidRequest for a bad one."""
        args = {"service_name": topic, "host": host, "capabilities": capabilities}
        send = self._call if wait else self._fan_out
        send("update_service_capabilities", **args, timestamp=datetime.now(UTC).isoformat())

    def finish_request(self, id: str, host: str) -> None:
        """The work is done. Its claim goes with the second report from now."""
        self._cast("finish_request", id=id, host=host)

    def hand_back(self, id: str, host: str, attempt: int, reason: str = "") -> None:
        """The host has not done the work, and never will."""
        self._cast("hand_back", id=id, host=host, attempt=attempt, reason=reason)

    def _context(self) -> dict[str, Any]:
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
        self._seen: deque[str] = deque(maxlen=_JOBS_REMEMBERED)
        self._lock = threading.Lock()

    def publish_service_capabilities(self, _context: object, **_: object) -> None:
        self._reporter.report()

    def create_volume(self, _context: object, **args: Any) -> None:
        job = _built(Job, args)
        # A broker that fails in mid-commit can deliver a cast and yet have it sent again.
        with self._lock:
            if args["cast_id"] in self._seen:
                return
            self._seen.append(args["cast_id"])
        self._reporter._carry_out(job)

    run_instance = set_network_host = create_volume


class Reporter:
    """Reports what `capabilities()` gives, at an interval and when asked, and passes jobs to `handle`.

    Jobs run at once on several threads. When `handle` returns, the job is finished and `capabilities()`
    must count it. When it raises, the job is handed back. Without `handle`, nothing is consumed.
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
        self._server: Any = None
        self._stamp = datetime.min.replace(tzinfo=UTC)
        self._gathering = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_reporting, name=f"reporter of {host}", daemon=True)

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
        """Waits for the jobs that are running."""
        self._stopping.set()
        if self._server is not None:
            self._server.stop()
            self._server.wait()
        if self._thread.is_alive():
            self._thread.join(_LAST_REPORT_SECONDS)

    def report(self) -> None:
        args = {"service_name": self._topic, "host": self._host, **self._gather()}
        self._client._fan_out("update_service_capabilities", **args)

    def _gather(self) -> dict[str, Any]:
        """One at a time, so that a later stamp always means later figures."""
        with self._gathering:
            capabilities = self._capabilities()
            self._stamp = max(datetime.now(UTC), self._stamp + timedelta(microseconds=1))
            return {"capabilities": capabilities, "timestamp": self._stamp.isoformat()}

    def _keep_reporting(self) -> None:
        while not self._stopping.is_set():
            try:
                self.report()
            except Exception:
                LOG.exception("%s could not report", self._host)
            self._stopping.wait(self._interval)

    def _carry_out(self, job: Job) -> None:
        assert self._handle is not None
        try:
            self._handle(job)
        except Exception as error:
            LOG.warning("%s hands back %s: %r", self._host, job.id, error)
            self._client.hand_back(job.id, self._host, job.attempt, str(error) or type(error).__name__)
            return
        report = {}
        try:
            report = self._gather()
        finally:
            self._client._cast("finish_request", id=job.id, host=self._host, **report)

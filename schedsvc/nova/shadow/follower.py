"""Reads the cloud's state as each `select_destinations` call arrives, and waits for stock's answer."""

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from datetime import datetime
from functools import partial

import oslo_messaging
from oslo_config import cfg

from schedsvc.compute.host import Host
from schedsvc.compute.host_cache import AssumedUsage
from schedsvc.compute.refusal import Refusal
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.nova import request, settings, wire
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db.cell_reads import list_nodes
from schedsvc.nova.db.nodes import NOT_STARTED
from schedsvc.nova.reservations import progress
from schedsvc.nova.scheduling.gather import Gatherer
from schedsvc.nova.scheduling.state import State
from schedsvc.nova.shadow import outcomes
from schedsvc.nova.shadow.comparison import Comparator, InFlight, TrackedRequest
from schedsvc.rpc.messages import Message
from schedsvc.service.process import Process
from schedsvc.service.threads import DaemonExecutor
from schedsvc.shadow import verdicts
from schedsvc.shadow.history import HostHistory
from schedsvc.shadow.service import LONGEST_LAG, LONGEST_WATCH, Shadow
from schedsvc.shadow.verdicts import Assessment, Comparison
from schedsvc.store import database
from schedsvc.store.claims import Claims
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

_MAX_CONCURRENT_CALLS = 32
_MAX_IN_FLIGHT = 2000
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.05, 1.0


class ServerFollower:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._settings, self._clients = settings.read(conf), NovaClients(conf)
        self._state = State(self._settings, Claims(lambda *_: None))
        self._history: HostHistory[Host] = HostHistory()
        self._comparator = Comparator(self._clients, self._settings, self._history)
        self._threads = DaemonExecutor("watch", _MAX_CONCURRENT_CALLS)
        self._tracked: deque[tuple[TrackedRequest, Future[None]]] = deque()
        self._lock = threading.Lock()
        self._arriving: OrderedDict[str, bool] = OrderedDict()
        """The servers that may not have reached a host yet, each with whether it is being moved."""
        self._placed: OrderedDict[str, InFlight] = OrderedDict()

    def __len__(self) -> int:
        return len(self._tracked)

    def join(self) -> None:
        self._clients.placement.check_account()
        self._clients.cells.mappings.since(time.monotonic()).result()
        self._refresh_hosts(time.monotonic())

    def receive(self, message: Message) -> None:
        if (message.namespace, message.method) != (None, "select_destinations"):
            return
        try:
            call = request.decode(message)
        except InvalidRequest as error:
            LOG.warning("Not comparing an invalid call: %s", error, extra={"context": message.identity()})
            return
        tracked = TrackedRequest(call, message.received_at, message.received_at, message.received_at)
        with self._lock:
            earlier = dict(self._arriving)
            self._arriving.update(dict.fromkeys(call.servers if call.claims else (), call.is_move))
            _trim(self._arriving)
        if call.claims or call.request.is_rebuild:
            future = self._threads.submit(partial(self._await_answer, tracked, earlier))
            self._tracked.append((tracked, future))

    def compare(self) -> Iterator[Comparison]:
        while self._tracked and self._tracked[0][1].done():
            tracked, future = self._tracked.popleft()
            try:
                future.result()
                comparisons = self._compare_answered(tracked)
            except Exception as error:
                comparisons = _for_all_servers(tracked, verdicts.failed(database.brief(error)))
            yield from comparisons
            self._clients.candidates.forget_before(time.monotonic() - LONGEST_LAG)

    def _refresh_hosts(self, since: float) -> datetime:
        clients = self._clients
        aggregates, cells = clients.aggregates.since(since), clients.cells.all()
        list_nodes(cells, since)
        aggregates.result()
        with self._lock:
            self._state.apply_changes(cells, aggregates.result())
            self._history.record(self._state.host_cache.reported.values(), now := utcnow())
        return now

    def _await_answer(self, tracked: TrackedRequest, earlier: dict[str, bool]) -> None:
        clients, call, arrived = self._clients, tracked.call, tracked.call.message.arrived
        if time.monotonic() > arrived + LONGEST_LAG:
            tracked.not_compared = verdicts.BEHIND
            return
        servers = clients.servers.look_up([*earlier, call.servers[-1]])
        server = servers.get(call.servers[-1])
        source = server.node if server and call.is_move and server.task_state != "spawning" else None
        tracked.in_flight_servers = {
            uuid
            for uuid, is_move in earlier.items()
            if uuid not in call.servers and progress.awaits_a_host(servers[uuid], is_move)
        }
        with self._lock:
            for uuid in earlier.keys() - tracked.in_flight_servers - {*call.servers}:
                self._arriving.pop(uuid, None)
        tracked.hosts_read_at = self._refresh_hosts(arrived)
        exclusions = list(self._state.host_cache.excluded.values())
        tracked.has_invalid_hosts = any(rejection not in NOT_STARTED for rejection in exclusions)
        if (outcome := outcomes.read(clients, call, source)) is None:
            tracked.since = tracked.hosts_read_at
        try:
            tracked.gathered = Gatherer(clients, self._settings, call).gather(arrived)
        except Refusal as refusal:
            tracked.gathered = refusal
        while (outcome := outcome or outcomes.read(clients, call, source)) is None:
            if (waited := time.monotonic() - arrived) > LONGEST_WATCH:
                return
            time.sleep(min(_MIN_POLL_SECONDS + waited / 10, _MAX_POLL_SECONDS))
            for cell in clients.cells.all():
                cell.expect_change()
            self._refresh_hosts(arrived)
        tracked.outcome, tracked.answered_at = outcome, self._refresh_hosts(time.monotonic())

    def _compare_answered(self, tracked: TrackedRequest) -> list[Comparison]:
        call, outcome = tracked.call, tracked.outcome
        if tracked.not_compared or outcome is None or not outcome.known:
            return _for_all_servers(tracked, tracked.not_compared or verdicts.ANSWER_NOT_SEEN)
        in_flight = {uuid: self._placed[uuid] for uuid in tracked.in_flight_servers if uuid in self._placed}
        group = call.request.group and call.request.group.uuid
        for server, (host, _) in zip(call.servers if call.claims else (), outcome.picks, strict=False):
            usage = AssumedUsage.of(replace(call.request, server=server))
            self._placed[server] = InFlight(host, usage, group or None)
        _trim(self._placed)
        return list(self._comparator.compare(tracked, in_flight))


def _for_all_servers(tracked: TrackedRequest, assessment: Assessment) -> list[Comparison]:
    return [tracked.comparison(server, assessment) for server in tracked.call.servers]


def _trim(servers: OrderedDict[str, bool] | OrderedDict[str, InFlight]) -> None:
    while len(servers) > _MAX_IN_FLIGHT:
        servers.popitem(last=False)


def shadow(process: Process, conf: cfg.ConfigOpts) -> Shadow:
    oslo_messaging.set_transport_defaults(wire.EXCHANGE)
    return Shadow(process, conf, wire.TOPIC, ServerFollower(conf))

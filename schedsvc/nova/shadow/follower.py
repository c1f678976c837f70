"""Look at the cloud as each call comes, and wait for stock's answer to it."""

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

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
from schedsvc.nova.shadow.comparison import InFlight, Judge, Watch
from schedsvc.rpc.messages import Message
from schedsvc.service.plugin_lookups import DaemonExecutor
from schedsvc.service.process import Process
from schedsvc.shadow import verdicts
from schedsvc.shadow.service import LONGEST_LAG, LONGEST_WATCH, Shadow
from schedsvc.shadow.timeline import Timeline
from schedsvc.shadow.verdicts import Comparison
from schedsvc.store import database
from schedsvc.store.claims import Claims
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

_MOST_CALLS_AT_ONCE = 32
_MOST_IN_FLIGHT = 2000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class ServerFollower:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._settings, self._cloud = settings.read(conf), NovaClients(conf)
        self._state = State(self._settings, Claims(lambda *_: None))
        self._timeline: Timeline[Host] = Timeline()
        self._judge = Judge(self._cloud, self._settings, self._timeline)
        self._threads = DaemonExecutor("watch", _MOST_CALLS_AT_ONCE)
        self._watches: deque[tuple[Watch, Future[None]]] = deque()
        self._lock = threading.Lock()
        self._arriving: OrderedDict[str, bool] = OrderedDict()
        """Whether each server that may not have reached its host is being moved."""
        self._placed: OrderedDict[str, InFlight] = OrderedDict()

    def __len__(self) -> int:
        return len(self._watches)

    def join(self) -> None:
        self._cloud.placement.check_account()
        self._cloud.cells.mappings.since(time.monotonic()).result()
        self._look_at_hosts(time.monotonic())

    def receive(self, message: Message) -> None:
        if (message.namespace, message.method) != (None, "select_destinations"):
            return
        try:
            call = request.decode(message)
        except InvalidRequest as error:
            LOG.warning("We would fail a call: %s", error, extra={"context": message.identity()})
            return
        watch = Watch(call, message.received_at, message.received_at, message.received_at)
        with self._lock:
            earlier = dict(self._arriving)
            self._arriving.update(dict.fromkeys(call.servers if call.claims else (), call.is_move))
            _trim(self._arriving)
        if call.claims or call.request.is_rebuild:
            self._watches.append((watch, self._threads.submit(partial(self._watch, watch, earlier))))

    def compare(self) -> Iterator[Comparison]:
        while self._watches and self._watches[0][1].done():
            watch, watched = self._watches.popleft()
            try:
                watched.result()
                found = self._judged(watch)
            except Exception as error:
                found = _all(watch, verdicts.failed(database.brief(error)))
            yield from found
            self._cloud.answers.forget_before(time.monotonic() - LONGEST_LAG)

    def _look_at_hosts(self, since: float) -> datetime:
        cloud = self._cloud
        aggregates, cells = cloud.aggregates.since(since), cloud.cells.all()
        list_nodes(cells, since)
        aggregates.result()
        with self._lock:
            self._state.take_in(cells, aggregates.result())
            self._timeline.note(self._state.host_cache.reported.values(), now := utcnow())
        return now

    def _watch(self, watch: Watch, earlier: dict[str, bool]) -> None:
        cloud, call, arrived = self._cloud, watch.call, watch.call.message.arrived
        if time.monotonic() > arrived + LONGEST_LAG:
            watch.trouble = verdicts.BEHIND
            return
        servers = cloud.servers.look_up([*earlier, call.servers[-1]])
        own = servers.get(call.servers[-1])
        source = own.node if own and call.is_move and own.task_state != "spawning" else None
        watch.on_their_way = {
            uuid
            for uuid, is_move in earlier.items()
            if uuid not in call.servers and progress.awaits_a_host(servers[uuid], is_move)
        }
        with self._lock:
            for landed in earlier.keys() - watch.on_their_way - {*call.servers}:
                self._arriving.pop(landed, None)
        watch.asked = self._look_at_hosts(arrived)
        watch.odd_hosts = any(
            why not in NOT_STARTED for why in list(self._state.host_cache.excluded.values())
        )
        if (outcome := outcomes.read(cloud, call, source)) is None:
            watch.since = watch.asked
        try:
            watch.survey = Gatherer(cloud, self._settings, call).survey(arrived)
        except Refusal as refusal:
            watch.survey = refusal
        while (outcome := outcome or outcomes.read(cloud, call, source)) is None:
            if (waited := time.monotonic() - arrived) > LONGEST_WATCH:
                return
            time.sleep(min(_SHORTEST_PAUSE + waited / 10, _LONGEST_PAUSE))
            for cell in cloud.cells.all():
                cell.expect_change()
            self._look_at_hosts(arrived)
        watch.outcome, watch.seen = outcome, self._look_at_hosts(time.monotonic())

    def _judged(self, watch: Watch) -> list[Comparison]:
        call, outcome = watch.call, watch.outcome
        if watch.trouble or outcome is None or not outcome.known:
            return _all(watch, watch.trouble or verdicts.UNSEEN)
        in_flight = {uuid: self._placed[uuid] for uuid in watch.on_their_way if uuid in self._placed}
        group = call.request.group and call.request.group.uuid
        for server, (host, _) in zip(call.servers if call.claims else (), outcome.picks, strict=False):
            self._placed[server] = InFlight(
                host, AssumedUsage.of(replace(call.request, server=server)), group or None
            )
        _trim(self._placed)
        return list(self._judge.compare(watch, in_flight))


def _all(watch: Watch, finding: verdicts.Finding) -> list[Comparison]:
    return [watch.comparison(server, finding) for server in watch.call.servers]


def _trim(servers: OrderedDict[str, Any]) -> None:
    while len(servers) > _MOST_IN_FLIGHT:
        servers.popitem(last=False)


def shadow(process: Process, conf: cfg.ConfigOpts) -> Shadow:
    oslo_messaging.set_transport_defaults(wire.EXCHANGE)
    return Shadow(process, conf, wire.TOPIC, ServerFollower(conf))

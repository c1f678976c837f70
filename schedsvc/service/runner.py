"""Start a front end, run its scheduling loop, reload it on SIGHUP, and stop it."""

import logging
import time
from importlib.metadata import version
from typing import Generic

from schedsvc.service import metrics
from schedsvc.service.frontend import Frontend
from schedsvc.service.loop import SchedulingLoop
from schedsvc.service.operation import C
from schedsvc.service.plugin_state import PluginStates
from schedsvc.service.process import Process
from schedsvc.service.threads import every, in_background
from schedsvc.store import migrate

LOG = logging.getLogger(__name__)

_SIGNAL_CHECK_SECONDS = 0.25
_CONNECTION_CHECK_SECONDS = 0.01
_CALL_HEARTBEAT_SECONDS = 1
_FINISH_SECONDS = 4
_DRAIN_SECONDS = 2


class Runner(Generic[C]):
    def __init__(self, process: Process, frontend: Frontend[C]) -> None:
        self._process = process
        self.frontend = frontend
        self.loop = SchedulingLoop(frontend, lambda settlements: self._server.settle(settlements))
        self._server = frontend.make_server(self.loop.receive)
        self._plugin_states = PluginStates(frontend.engine, frontend.policies)

    @property
    def listening(self) -> bool:
        return self._server.listening

    def run(self) -> None:
        """Return once the process has been told to stop. The calling thread becomes the scheduling thread."""
        try:
            self._start()
            self._serve()
        finally:
            self.frontend.closing.set()
        self._server.stop()
        self._plugin_states.save_before_exit()
        self.frontend.drain(_DRAIN_SECONDS)
        LOG.info("Stopped")

    def _start(self) -> None:
        process, frontend, conf = self._process, self.frontend, self.frontend.conf
        in_background("stop", self._close_when_stopped)
        name = process.take_stocks_name() or frontend.topic
        LOG.info("Starting schedsvc %s as %s on %s", version("schedsvc"), name, conf.host)
        frontend.log_settings()
        metrics.watch_server(self._server)
        metrics.watch_losses("fanouts", lambda: frontend.queue.lost_fanouts)
        frontend.export_metrics()
        metrics.listen(conf, process.stopping)
        frontend.check_accounts()
        process.with_database(lambda: migrate.upgrade(frontend.engine))
        process.with_database(self._plugin_states.restore)
        self._plugin_states.start_periodic_jobs(process.stopping)
        frontend.start(process)
        frontend.recorder.start_periodic_jobs(process.stopping)
        every(_CALL_HEARTBEAT_SECONDS, "heartbeat of calls", self.loop.send_call_heartbeats, process.stopping)
        self._server.start()

    def _serve(self) -> None:
        connected = announced = False
        while not self.frontend.closing.is_set():
            if not (connected and self._server.listening):
                self.frontend.on_disconnected()
                if connected := self._server.listening:
                    self.frontend.on_connected(first=not announced)
                    self._process.announce_ready()
                    announced = True
            self.loop.step(_SIGNAL_CHECK_SECONDS if connected else _CONNECTION_CHECK_SECONDS)
            if self._process.take_reload_request():
                self.reload()

    def reload(self) -> None:
        self.frontend.on_reload()
        before = self.frontend.policies()
        if self._process.reload(self.frontend.conf, self.frontend.reconfigure):
            self._plugin_states.take_over_from(before)
            self.frontend.log_settings()
            self.loop.resume_waiting()

    def _close_when_stopped(self) -> None:
        """Let the blocking operations that are binding finish. The broker takes back all other requests."""
        self._process.stopping.wait()
        self.frontend.stopping.set()
        deadline = time.monotonic() + _FINISH_SECONDS
        while self.loop.blocking and time.monotonic() < deadline:
            time.sleep(0.01)
        self.frontend.closing.set()
        self.frontend.queue.wake.set()

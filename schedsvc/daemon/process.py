"""Options, logging, signals and exit status: what makes a front end a well-behaved service."""

import gc
import logging
import os
import shlex
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from oslo_config import cfg
from oslo_log import log as oslo_log
from setproctitle import setproctitle
from sqlalchemy import exc

from schedsvc.config import loading
from schedsvc.config.loading import ConfigError
from schedsvc.daemon import metrics
from schedsvc.store import database

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_QUIET = ["alembic=WARN", "kombu=WARN"]
_DATABASE_RETRY_SECONDS = 2
_LONGEST_SHUTDOWN = 12
# At Python's 700, a batch of requests is walked many times while it lives, and then the whole fleet is.
_OBJECTS_PER_COLLECTION = 20_000


class Stopped(Exception):
    """A signal came before start-up had finished."""


def _tell_systemd(state: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as link:
            link.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
    except OSError as error:
        LOG.warning("Cannot tell systemd %s: %s", state, error)


class Process:
    """Stands in for `<project>-scheduler`: it finds the same files, and writes the same log file."""

    def __init__(self, project: str, register: Callable[[cfg.ConfigOpts], None], argv: Sequence[str]) -> None:
        self.stopping = threading.Event()
        self.name = f"schedsvc-{project}"
        self._project = project
        self._register = register
        self._argv = argv
        self._reload_wanted = False
        self._logging_to_file = False

    def read_options(self, conf: cfg.ConfigOpts) -> cfg.ConfigOpts:
        oslo_log.register_options(conf)
        conf.set_default("default_log_levels", [*oslo_log.get_default_log_levels(), *_QUIET])
        self._register(conf)
        stock = f"{self._project}-scheduler"
        loading.parse(
            conf,
            self._argv,
            project=self._project,
            prog=self.name,
            version=version("schedsvc"),
            description=f"Takes the place of {stock}, on the same configuration files.",
            default_config_files=cfg.find_config_files(self._project, stock),
            default_config_dirs=cfg.find_config_dirs(self._project, stock),
        )
        loading.validate(conf)
        return conf

    def start_logging(self, conf: cfg.ConfigOpts) -> None:
        if conf.log_dir and not conf.log_file:
            name = f"{self.name}-shadow" if loading.is_shadow(conf) else f"{self._project}-scheduler"
            conf.set_default("log_file", f"{name}.log")
        try:
            oslo_log.setup(conf, self._project, fix_eventlet=False)
        except (OSError, oslo_log.LogConfigError) as error:
            raise ConfigError(
                f"cannot set up logging (log_dir, log_file, log_config_append): {error}"
            ) from None
        logging.captureWarnings(True)
        self._logging_to_file = bool(conf.log_file) and not conf.use_stderr

    def reload_logging(self, conf: cfg.ConfigOpts) -> None:
        """Take up a change of `debug` or `log_config_append`."""
        try:
            conf.mutate_config_files()
        except (cfg.Error, oslo_log.LogConfigError, ValueError) as error:
            LOG.error("Keeping the old logging options: %s", type(error).__name__)

    def answer_to_stocks_name(self) -> None:
        """Health checks look for the process with pgrep."""
        stock = f"{self._project}-scheduler"
        setproctitle(shlex.join([stock, self.name, *self._argv]))
        # That sets the short name of this thread only.
        with suppress(OSError):
            Path("/proc/self/comm").write_text(stock)

    def announce_ready(self) -> None:
        _tell_systemd("READY=1")

    def take_reload_request(self) -> bool:
        wanted, self._reload_wanted = self._reload_wanted, False
        return wanted

    def with_database(self, work: Callable[[], T]) -> T:
        """For start-up: wait out a database that is away."""
        complained = False
        while not self.stopping.is_set():
            try:
                return work()
            except (exc.DBAPIError, database.Conflict) as error:
                if not (database.is_disconnect(error) or database.is_conflict(error)):
                    raise ConfigError(f"cannot use the database: {database.brief(error)}") from error
                if not complained:
                    LOG.error("Waiting for the database: %s", database.brief(error))
                complained = True
                self.stopping.wait(_DATABASE_RETRY_SECONDS)
        raise Stopped

    def run_service(self, service: Callable[[cfg.ConfigOpts], None]) -> int:
        def serve() -> None:
            # The global object, because oslo.messaging's queue manager finds its lock path only there.
            conf = self.read_options(cfg.CONF)
            self.start_logging(conf)
            service(conf)

        return self.run(serve)

    def run(self, serve: Callable[[], None]) -> int:
        """`serve` gets its own thread, because a signal handler could deadlock on a lock that it holds."""
        status = [0]

        def guarded() -> None:
            try:
                serve()
            except Stopped:
                pass
            except SystemExit as leaving:
                status[0] = leaving.code if isinstance(leaving.code, int) else 1
            except ConfigError as error:
                print(f"{self.name}: {error}", file=sys.stderr)
                if self._logging_to_file:
                    LOG.critical("%s", error)
                status[0] = 1
            except BaseException:
                LOG.critical("Stopping on an unexpected error", exc_info=True)
                status[0] = 1

        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        gc.freeze()  # The imported modules stay for good.

        def reload(*_: object) -> None:
            self._reload_wanted = True

        def stop(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self.stopping.set()

        signal.signal(signal.SIGHUP, reload)
        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        thread = threading.Thread(target=guarded, name="decider", daemon=True)
        thread.start()
        while thread.is_alive() and not self.stopping.is_set():
            thread.join(0.2)
            metrics.log_blockages()
        _tell_systemd("STOPPING=1")
        thread.join(_LONGEST_SHUTDOWN)
        if thread.is_alive():
            LOG.warning("Stopping without waiting for the database; the broker keeps unfinished requests")
            logging.shutdown()
            os._exit(0)
        return status[0]

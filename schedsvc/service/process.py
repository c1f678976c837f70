"""The daemon as a process: its options, logging, signals and exit status."""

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

import tenacity
from oslo_config import cfg
from oslo_log import log as oslo_log
from setproctitle import setproctitle
from sqlalchemy import exc

from schedsvc.config import loading
from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import plain
from schedsvc.service import guru_meditation, interpreter, logs, metrics, reloading
from schedsvc.store import database

LOG = logging.getLogger(__name__)

T = TypeVar("T")

STANDALONE = "schedsvc"
"""The project name of the standalone service, which replaces no stock scheduler."""

_QUIET = ["alembic=WARN", "kombu=WARN"]
_DATABASE_RETRY_SECONDS = 2
_LONGEST_SHUTDOWN = 12


class Stopped(Exception):
    """A signal came before start-up had finished."""


def _notify_systemd(state: str) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as connection:
            connection.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
    except OSError as error:
        LOG.warning("Cannot send %s to systemd: %s", state, error)


class Process:
    """It replaces `<project>-scheduler`, so it reads the same files and writes the same log file."""

    def __init__(self, project: str, register: Callable[[cfg.ConfigOpts], None], argv: Sequence[str]) -> None:
        self.stopping = threading.Event()
        self.name = "schedsvc serve" if project == STANDALONE else f"schedsvc-{project}"
        self.waited_for_database = False
        self._project = project
        self._register = register
        self._argv = argv
        self._stock = f"{project}-scheduler"
        self._reload_wanted = False
        self._report_wanted = False
        self._logging_to_file = False
        self._code = reloading.LoadedCode()

    def read_options(self, conf: cfg.ConfigOpts) -> cfg.ConfigOpts:
        oslo_log.register_options(conf)
        conf.set_default("default_log_levels", [*oslo_log.get_default_log_levels(), *_QUIET])
        guru_meditation.register_options(conf)
        self._register(conf)
        loading.parse(
            conf,
            self._argv,
            project=self._project,
            prog=self.name,
            version=version("schedsvc"),
            description=f"Takes the place of {self._stock}, on the same configuration files.",
            default_config_files=cfg.find_config_files(self._project, self._stock),
            default_config_dirs=cfg.find_config_dirs(self._project, self._stock),
        )
        loading.validate(conf)
        return conf

    def _start_logging(self, conf: cfg.ConfigOpts) -> None:
        name = f"{self.name}-shadow" if loading.is_shadow(conf) else self._stock
        if conf.log_dir and not conf.log_file:
            conf.set_default("log_file", f"{name}.log")
        logs.start(conf, self._project)
        self._logging_to_file = bool(conf.log_file) and not conf.use_stderr

    def reload(self, conf: cfg.ConfigOpts, apply: Callable[[cfg.ConfigOpts], None]) -> bool:
        """Read the files again and hand them to `apply`, which changes nothing if it raises ConfigError."""
        try:
            apply(self.read_options(cfg.ConfigOpts()))
        except ConfigError as error:
            LOG.error("Keeping the old configuration: %s", error)
            metrics.count_reload(taken=False)
            return False
        self._reload_logging(conf)
        metrics.count_reload(taken=True)
        if replaced := self._code.replaced_packages():
            LOG.warning(
                "Reloaded the configuration, but not the code: %s changed on disk, and the old version "
                "runs until you restart the scheduler",
                ", ".join(replaced),
            )
        else:
            LOG.info("Reloaded the configuration")
        return True

    def _reload_logging(self, conf: cfg.ConfigOpts) -> None:
        """Apply a change of `debug` or `log_config_append`."""
        try:
            unapplied = reloading.mutate(conf, self._project)
        except Exception as error:
            # Another error's text may quote a line of the configuration, and with it a password.
            why = error if isinstance(error, oslo_log.LogConfigError) else type(error).__name__
            LOG.error("Cannot apply the new logging options: %s", plain(why))
            return
        finally:
            logs.follow_stocks_logger(self._project)
        if unapplied:
            LOG.warning("Restart the scheduler to apply the change of %s", ", ".join(unapplied))

    def take_stocks_name(self) -> str | None:
        """Take the stock scheduler's process name, if there is one. Health checks look for it with pgrep."""
        if self._project == STANDALONE:
            return None
        setproctitle(shlex.join([self._stock, self.name, *self._argv]))
        # That sets the short name of this thread only.
        with suppress(OSError):
            Path("/proc/self/comm").write_text(self._stock)
        return self._stock

    def announce_ready(self) -> None:
        self._code.replaced_packages()  # For the next reload to compare with.
        _notify_systemd("READY=1")

    def take_reload_request(self) -> bool:
        wanted, self._reload_wanted = self._reload_wanted, False
        return wanted

    def with_database(self, work: Callable[[], T]) -> T:
        """Do a step of start-up, waiting for the database if it is away."""

        def report(tries: int, error: BaseException) -> None:
            if tries == 1:
                LOG.error("Waiting for the database: %s", database.brief(error))
            self.waited_for_database = True
            metrics.VITALS.database.failed(database.brief(error))

        pause = tenacity.wait_fixed(_DATABASE_RETRY_SECONDS)
        try:
            result = database.retrying(database.may_pass, pause, stopping=self.stopping, on_error=report)(
                work
            )
        except (exc.DBAPIError, database.Conflict) as error:
            if database.may_pass(error):
                raise Stopped from None
            raise ConfigError(f"cannot use the database: {database.brief(error)}") from error
        if self.stopping.is_set():
            raise Stopped
        metrics.VITALS.database.answered()
        return result

    def run_service(self, service: Callable[[cfg.ConfigOpts], None]) -> int:
        """Run `service` on another thread, because a signal handler could deadlock on one of its locks."""
        # The global object, because oslo.messaging's queue manager and oslo.reports look only there.
        conf = cfg.CONF
        interpreter.tune()
        self._handle_signals()
        if (status := self._run_guarded(lambda: self._set_up(conf))) is not None:
            return status

        def serve() -> None:
            nonlocal status
            status = self._run_guarded(lambda: service(conf))

        thread = threading.Thread(target=serve, name="scheduling", daemon=True)
        thread.start()
        while thread.is_alive() and not self.stopping.is_set():
            thread.join(0.2)
            metrics.log_blockages()
            if self._report_wanted:
                self._report_wanted = False
                guru_meditation.write(conf, self._stock)
        _notify_systemd("STOPPING=1")
        thread.join(_LONGEST_SHUTDOWN)
        if thread.is_alive():
            LOG.warning("Stopping without waiting for the database; the broker keeps unfinished requests")
            logging.shutdown()
            os._exit(0)
        return status or 0

    def _set_up(self, conf: cfg.ConfigOpts) -> None:
        self.read_options(conf)
        self._start_logging(conf)
        guru_meditation.watch_trigger_file(conf, self._stock)

    def _run_guarded(self, work: Callable[[], None]) -> int | None:
        """Return the exit status if `work` raises, and None if it does not."""
        try:
            work()
        except Stopped:
            return 0
        except SystemExit as system_exit:
            return system_exit.code if isinstance(system_exit.code, int) else 1
        except ConfigError as error:
            print(f"{self.name}: {error}", file=sys.stderr)
            if self._logging_to_file:
                LOG.critical("%s", error)
            return 1
        except BaseException:
            LOG.critical("Stopping on an unexpected error", exc_info=True)
            return 1
        return None

    def _handle_signals(self) -> None:
        def reload(*_: object) -> None:
            self._reload_wanted = True

        def report(*_: object) -> None:
            self._report_wanted = True

        def stop(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self.stopping.set()

        signal.signal(signal.SIGHUP, reload)
        signal.signal(signal.SIGUSR2, report)
        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)

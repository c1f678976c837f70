"""Set up oslo.log and change its levels, so that settings meant for the stock scheduler apply to us too."""

import configparser
import logging
import syslog

from oslo_config import cfg
from oslo_log import handlers
from oslo_log import log as oslo_log

from schedsvc.config.loading import ConfigError, option_label
from schedsvc.engine.text import describe, plain, quoted

LOG = logging.getLogger(__name__)

LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")

_LOG_CONFIG = option_label("log_config_append")
_LOG_CONFIG_SECTIONS = ("loggers", "handlers", "formatters")


def _lacks_journal_bindings(conf: cfg.ConfigOpts) -> bool:
    return bool(conf.use_journal) and getattr(handlers, "journal", None) is None


def _check_log_config(path: str) -> None:
    parser = configparser.ConfigParser()
    try:
        with open(path) as file:
            parser.read_file(file)
    except (OSError, UnicodeError, configparser.Error) as error:
        raise ConfigError(f"{_LOG_CONFIG}: cannot read {plain(path)}: {describe(error)}") from None
    for section in _LOG_CONFIG_SECTIONS:
        if not parser.has_option(section, "keys"):
            raise ConfigError(f"{_LOG_CONFIG}: {plain(path)} needs a section [{section}] with `keys`")


def check(conf: cfg.ConfigOpts) -> list[str]:
    """Return warnings about the logging options, or raise ConfigError. Nothing is set up."""
    if conf.log_config_append:
        # oslo.log then ignores its other options.
        _check_log_config(conf.log_config_append)
        return []
    facility = "LOG_" + conf.syslog_log_facility.upper().removeprefix("LOG_")
    if (conf.use_syslog or conf.use_journal) and not hasattr(syslog, facility):
        label = option_label("syslog_log_facility")
        raise ConfigError(f"{label}: {quoted(conf.syslog_log_facility)} is not a syslog facility")
    if _lacks_journal_bindings(conf):
        return [
            f"{option_label('use_journal')} is set, but systemd-python is not installed, so the log goes to "
            "standard error, which systemd copies to the journal. For the journal's own fields and "
            "priorities, install schedsvc with the extra `journal`"
        ]
    return []


def start(conf: cfg.ConfigOpts, project: str) -> None:
    """Call this on the main thread: oslo.log names journal and syslog entries after the outermost frame."""
    warnings = check(conf)
    if _lacks_journal_bindings(conf):
        conf.set_override("use_journal", False)
        conf.set_override("use_stderr", True)
    try:
        oslo_log.setup(conf, project, fix_eventlet=False)
    except Exception as error:
        options = "log_config_append" if conf.log_config_append else "log_dir, log_file"
        raise ConfigError(f"cannot set up logging ({options}): {describe(error)}") from None
    logging.captureWarnings(True)
    follow_stocks_logger(project)
    for warning in warnings:
        LOG.warning("%s", warning)


def follow_stocks_logger(project: str) -> None:
    """Take the level and handlers meant for the stock scheduler, unless `schedsvc` has handlers of its own.

    OpenStack-Helm's logging file, for one, discards all but the logger `cinder` or `nova`.
    """
    ours = logging.getLogger("schedsvc")
    if project != ours.name:
        ours.parent = logging.root if ours.handlers else logging.getLogger(f"{project}.scheduler")
        ours.setLevel(ours.level)  # This makes every logger work out its effective level again.


def _loggers(prefix: str, alias: str) -> list[logging.Logger]:
    """A prefix that would select the stock scheduler's loggers, under `alias`, selects ours too."""
    ours = alias.startswith(prefix) or prefix.startswith(alias)
    return [
        logger
        for name, logger in list(logging.root.manager.loggerDict.items())
        if isinstance(logger, logging.Logger)
        and (name.startswith("schedsvc") if ours and not name.startswith(prefix) else name.startswith(prefix))
        and (prefix or _is_service_logger(name))
    ]


def _is_service_logger(name: str) -> bool:
    # Libraries that log whole statements or HTTP headers are changed only when asked for by name.
    return name.startswith(("schedsvc", "oslo"))


def get_levels(prefix: str, alias: str) -> dict[str, str]:
    return {
        logger.name: logging.getLevelName(logger.getEffectiveLevel()) for logger in _loggers(prefix, alias)
    }


def set_levels(prefix: str, alias: str, level: str) -> None:
    for logger in _loggers(prefix, alias):
        logger.setLevel(level)

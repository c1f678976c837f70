"""Find the changes that SIGHUP cannot apply, so that the log can ask for a restart."""

import logging
import os
import sys
from contextlib import suppress
from fnmatch import fnmatchcase

from oslo_config import cfg

from schedsvc.config.loading import option_label

_FIXED_AT_START = {
    "DEFAULT": """
        host transport_url control_exchange scheduler_topic rpc_* state_path
        log* use_* syslog_* default_log_levels max_logfile_* publish_errors rate_limit_*
        report_interval servicegroup_driver storage_availability_zone enable_new_services
        periodic_interval message_reap_interval reservation_*
    """,
    "schedsvc": """
        prefetch batch_size decision_* metrics_* shadow_* zone_* launch*
        report_max_age lost_request_timeout cell_timeout
    """,
    "scheduler": "discover_hosts_in_cells_interval",
    "*database": "*",
    "oslo_*": "*",
    "cache": "*",
    "neutron": "*",
    "notifications": "*",
    "placement": "*",
    "service_user": "*",
}
"""Patterns of option names, by pattern of section."""
_ALSO_IN_NOVA = {"DEFAULT": "service_down_time *_allocation_ratio"}


def _needs_restart(project: str, section: str, option: str) -> bool:
    tables = [_FIXED_AT_START, _ALSO_IN_NOVA] if project == "nova" else [_FIXED_AT_START]
    return any(
        fnmatchcase(section, sections) and fnmatchcase(option, pattern)
        for table in tables
        for sections, patterns in table.items()
        for pattern in patterns.split()
    )


def mutate(conf: cfg.ConfigOpts, project: str) -> list[str]:
    """Apply the libraries' mutable options, and return the changed options that need a restart."""
    changed: list[tuple[str, str]] = []

    def intercept(record: logging.LogRecord) -> bool:
        """oslo.config warns that it ignores every other change, even those that we have just applied."""
        if record.funcName != "_warn_immutability" or not isinstance(record.args, dict):
            return True
        changed.append((record.args["group"], record.args["option"].replace("-", "_")))
        return False

    logger = logging.getLogger(cfg.__name__)
    logger.addFilter(intercept)
    try:
        conf.mutate_config_files()
    finally:
        logger.removeFilter(intercept)
    return [option_label(name, group) for group, name in changed if _needs_restart(project, group, name)]


class LoadedCode:
    """Python keeps running the modules that it has imported, whatever is installed over them."""

    def __init__(self) -> None:
        self._first_seen: dict[str, tuple[int, int] | None] = {}

    def replaced_packages(self) -> list[str]:
        """Return the packages with a file that has changed or gone since an earlier call saw it."""
        replaced = set()
        for name, module in list(sys.modules.items()):
            # Not with getattr, which would run a lazy module's own code.
            if isinstance(path := getattr(module, "__dict__", {}).get("__file__"), str):
                state = _file_state(path)
                if self._first_seen.setdefault(path, state) != state:
                    replaced.add(name.partition(".")[0])
        return sorted(replaced - {"__main__"})


def _file_state(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size
    return None

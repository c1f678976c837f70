"""Keep what plugins learn across reloads and restarts, and refresh the figures that others measure."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any

import sqlalchemy as sa

from schedsvc.engine import stateful
from schedsvc.engine.policy import Policy
from schedsvc.engine.stateful import Learning, Measuring
from schedsvc.service.threads import every, in_background
from schedsvc.store import plugin_state

LOG = logging.getLogger(__name__)

Policies = Mapping[str, Policy[Any, Any]]
"""A policy for each kind of host."""

_SAVE_SECONDS = 60
_LAST_SAVE_SECONDS = 1
_REFRESH_CHECK_SECONDS = 1


class PluginStates:
    def __init__(self, engine: sa.Engine, policies: Callable[[], Policies]) -> None:
        self._engine = engine
        self._policies = policies

    def restore(self) -> None:
        for kind, policy in self._policies().items():
            if plugins := policy.plugins_of(Learning):
                with self._engine.connect() as db:
                    states = plugin_state.read(db, kind, list(plugins))
                for problem in stateful.restore(plugins, states):
                    LOG.warning("%s", problem)

    def take_over_from(self, before: Policies) -> None:
        """Pass on the state of the plugins that a reload has just replaced."""
        for kind, policy in self._policies().items():
            stateful.restore(policy.plugins_of(Learning), stateful.saved(before[kind].plugins_of(Learning)))

    def start_periodic_jobs(self, stopping: threading.Event) -> None:
        every(_SAVE_SECONDS, "saving of what plugins have learned", self._save, stopping)
        every(_REFRESH_CHECK_SECONDS, "query of the hosts' load", self._refresh, stopping)

    def save_before_exit(self) -> None:
        wait([in_background("last saving of plugins", self._save)], _LAST_SAVE_SECONDS)

    def _save(self) -> None:
        for kind, policy in self._policies().items():
            if states := stateful.saved(policy.plugins_of(Learning)):
                with self._engine.begin() as db:
                    plugin_state.write(db, kind, states)

    def _refresh(self) -> None:
        for policy in self._policies().values():
            for plugin in policy.plugins_of(Measuring).values():
                plugin.refresh()

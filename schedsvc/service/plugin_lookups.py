"""Run the look-ups of filters and weighers outside the scheduling thread."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from schedsvc.engine.policy import Policy
from schedsvc.engine.text import describe
from schedsvc.service.threads import DaemonExecutor
from schedsvc.service.waiting import Wait

LOG = logging.getLogger(__name__)


LONGEST_WAIT = 30.0


_LOOKUPS = DaemonExecutor("lookups", 8)


class PluginLookups:
    """One request's look-ups. One that fails or takes too long is left out of the result."""

    def __init__(self) -> None:
        self._policy: Policy[Any, Any] | None = None
        self._running: list[tuple[str, object, Future[Any]]] = []
        self._deadline = 0.0

    def gathered(
        self, policy: Policy[Any, Any], request: object, hosts: Callable[[], Sequence[str]]
    ) -> dict[object, Any]:
        """Return the value for `request.gathered`. It raises `Wait` while a look-up is running."""
        if policy is not self._policy:
            self._start(policy, request, hosts)
        unfinished = [future for *_, future in self._running if not future.done()]
        if unfinished and (seconds := self._deadline - time.monotonic()) > 0:
            raise Wait(seconds, futures=unfinished)
        found = {}
        for name, plugin, future in list(self._running):
            try:
                found[plugin] = future.result(0)
            except Exception as error:
                future.cancel()
                self._running.remove((name, plugin, future))
                LOG.warning("The look-up of %s failed: %s", name, describe(error))
        return found

    def _start(self, policy: Policy[Any, Any], request: object, hosts: Callable[[], Sequence[str]]) -> None:
        self._policy, self._running = policy, []
        self._deadline = time.monotonic() + LONGEST_WAIT
        for name, plugin in (*policy.filters, *policy.weighers):
            try:
                lookup = plugin.lookup(request)
            except Exception as error:
                LOG.warning("The look-up of %s failed: %s", name, describe(error))
                continue
            if lookup is not None:
                self._running.append((name, plugin, _LOOKUPS.submit(partial(lookup, hosts()))))

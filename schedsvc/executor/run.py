"""Carry out a plan wave by wave. Only the cloud and the progress file say what remains to be done."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from schedsvc.engine.text import counted, plain
from schedsvc.executor.api import REASON_PREFIX, Api, ApiError
from schedsvc.executor.moves import Limits, Mover, Tally
from schedsvc.executor.progress import Progress
from schedsvc.planner.plan import Move, Plan

_PLAN_AGAIN = "The cloud has changed too much for this plan. Make a new one."


class Stopped(Exception):
    """The run cannot go on. The message says why, and what to do."""


@dataclass
class Result:
    moves: Tally
    stopped: str | None = None
    not_empty: dict[str, list[str]] = field(default_factory=dict)
    """What is still on each host that the plan should have emptied."""
    disabled: list[str] = field(default_factory=list)
    """The services that this plan has disabled, and that are still disabled."""

    @property
    def is_complete(self) -> bool:
        return not (self.stopped or self.not_empty or self.moves.failed or self.moves.outdated)


class Run:
    def __init__(
        self,
        plan: Plan,
        api: Api,
        progress: Progress,
        limits: Limits,
        say: Callable[[str], None],
        service_hosts: Callable[[Sequence[str]], None],
        stopping: threading.Event,
    ) -> None:
        """`service_hosts` returns once a maintenance's empty hosts have been serviced, or raises Stopped."""
        self._plan, self._api, self._progress, self._limits = plan, api, progress, limits
        self._say, self._service_hosts, self._stopping = say, service_hosts, stopping
        self._mover = Mover(plan, api, progress, limits, say, stopping)
        self._result = Result(self._mover.tally)
        self._reason = f"{REASON_PREFIX}{plan.kind}, plan {progress.digest}"

    def carry_out(self) -> Result:
        try:
            self._check_plan_is_current()
            for number in range(1, len(self._plan.waves) + 1):
                self._run_wave(number)
            if self._plan.kind != "maintenance":
                self._check_empty(
                    len(self._plan.waves), [host for wave in self._plan.waves for host in wave.emptied]
                )
        except Stopped as stopped:
            self._result.stopped = str(stopped)
        return self._result

    def _check_plan_is_current(self) -> None:
        """Stop before anything is changed if this is another cloud, or if too much has moved since."""
        first_moves: dict[str, Move] = {}
        for move in self._plan.moves:
            first_moves.setdefault(move.id, move)
        hosts = {host for move in self._plan.moves for host in (move.source, move.destination)}
        hosts.update(host for wave in self._plan.waves for host in wave.emptied)
        for service in sorted(set(map(self._api.service_of, hosts))):
            if self._api.service_state(service) is None:
                raise Stopped(f"The cloud has no service {plain(service)}. Is the plan for another cloud?")
        strayed = [
            move
            for move in first_moves.values()
            if not self._mover.is_on_course(move, self._api.observe(move))
        ]
        if len(strayed) > self._limits.max_failures:
            count = counted(len(strayed), self._api.resident_noun)
            raise Stopped(
                f"{count}, such as {plain(strayed[0].id)}, are not where the plan has them. {_PLAN_AGAIN}"
            )

    def _to_disable(self, number: int) -> list[str]:
        waves, api = self._plan.waves, self._api
        if (listed := waves[number - 1].disable) is not None:
            return listed
        ahead = waves[number - 1 :]
        if self._plan.kind == "maintenance":
            ahead = ahead[: next((index for index, wave in enumerate(ahead, 1) if wave.emptied), 0)]
        needed = {api.service_of(move.destination) for wave in ahead for move in wave.moves}
        # A pool is only part of its backend, which such a plan does not show to be drained as a whole.
        emptied = {
            host for wave in ahead for host in wave.emptied if api.service_of(host) == api.api_name(host)
        }
        return sorted(set(map(api.service_of, emptied)) - needed)

    def _run_wave(self, number: int) -> None:
        waves, progress = self._plan.waves, self._progress
        wave, ahead = waves[number - 1], range(number, len(waves) + 1)
        if any(progress.has("serviced", later) for later in ahead):
            self._mover.tally.already_moved += len(wave.moves)
        else:
            self._check_may_go_on()
            self._say(f"Wave {number} of {len(waves)}: {counted(len(wave.moves), 'move')}")
            for service in self._to_disable(number):
                self._disable(service)
            self._mover.run_wave(number, wave.moves)
            self._check_may_go_on()
        if self._plan.kind == "maintenance" and wave.emptied and not progress.has("enabled", number):
            self._service(number, wave.emptied)

    def _check_may_go_on(self) -> None:
        tally = self._mover.tally
        if self._stopping.is_set():
            raise Stopped("Interrupted, and no move is running. Run the same command to carry on.")
        if self._mover.is_over_budget:
            if len(tally.outdated) >= len(tally.failed):
                raise Stopped(f"{counted(len(tally.outdated), 'move')} could not be started. {_PLAN_AGAIN}")
            raise Stopped(
                "More moves failed than --max-failures allows. Fix the cause, and run the same command again."
            )

    def _disable(self, service: str) -> None:
        if (state := self._api.service_state(service)) and not state.is_disabled:
            self._api.set_service(service, self._reason)
            self._say(f"Disabled {plain(service)}")
        elif not (state and state.disabled_reason.startswith(REASON_PREFIX)):
            return
        if service not in self._result.disabled:
            self._result.disabled.append(service)

    def _check_empty(self, number: int, hosts: Sequence[str]) -> None:
        self._mover.move_newcomers(number, {host: self._api.residents_on(host) for host in hosts})
        self._check_may_go_on()
        # A volume's old copy is deleted a little after its migration ends.
        tally = self._mover.tally
        patience = 0 if tally.failed or tally.outdated else self._limits.grace_seconds
        deadline = time.monotonic() + patience
        while left := {host: ids for host in hosts if (ids := self._api.residents_on(host))}:
            if time.monotonic() >= deadline or self._stopping.wait(self._limits.poll_seconds):
                break
        self._result.not_empty.update(left)
        if left:
            retry = "Fix the cause of the moves that were not made, and run the same command again."
            raise Stopped(
                f"Not empty: {', '.join(map(plain, left))}. {retry if tally.failed else _PLAN_AGAIN}"
            )

    def _service(self, number: int, hosts: Sequence[str]) -> None:
        services = sorted(set(map(self._api.service_of, hosts)))
        if not self._progress.has("serviced", number):
            self._check_empty(number, hosts)
            self._service_hosts(hosts)
            self._progress.record("serviced", number)
        for service in services:
            self._enable(service)
        self._progress.record("enabled", number)

    def _enable(self, service: str) -> None:
        """Enable a service once it is up, since only then does Nova tell Placement at once."""
        said = None
        while True:
            try:
                state = self._api.service_state(service)
                if state is None or not (
                    state.is_disabled and state.disabled_reason.startswith(f"{REASON_PREFIX}maintenance")
                ):
                    return
                if state.is_up:
                    self._api.set_service(service, None)
                    break
                problem = f"Waiting for {plain(service)} to be up"
            except ApiError as error:
                if error.is_unauthorized:
                    raise
                problem = f"{error}; trying again"
            if problem != said:
                self._say(said := problem)
            if self._stopping.wait(self._limits.poll_seconds):
                self._check_may_go_on()
        self._result.disabled = [other for other in self._result.disabled if other != service]
        self._say(f"Enabled {plain(service)}")

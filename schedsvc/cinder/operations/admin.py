"""Log levels, the RPC ping, and the scheduler's own chores."""

from collections.abc import Callable

from schedsvc.cinder import specs, wire
from schedsvc.cinder.operations.base import Operation
from schedsvc.cinder.turn import Turn
from schedsvc.daemon import log_levels
from schedsvc.daemon.worker import Outcome
from schedsvc.engine.text import quoted
from schedsvc.rpc.messages import Message

_STOCK_LOGGERS = "cinder.scheduler"


class _LogLevels(Operation):
    def decode(self) -> None:
        self.asked = specs.fields(self.message.args.get("log_request"), "log_request")
        self.prefix = str(self.asked.get("prefix") or "")


class SetLogLevels(_LogLevels):
    def run(self, turn: Turn) -> Outcome:
        level = str(self.asked.get("level")).upper()
        if level not in log_levels.LEVELS:
            raise wire.cinder_error(
                "InvalidInput", f"{quoted(self.asked.get('level'))} is not a log level.", 400
            )
        log_levels.change(self.prefix, _STOCK_LOGGERS, level)
        return Outcome(self.message.reply(None))


class GetLogLevels(_LogLevels):
    def run(self, turn: Turn) -> Outcome:
        levels = [
            wire.OBJECTS.make("LogLevel", "1.0", {"prefix": name, "level": level}, ("level", "prefix"))
            for name, level in log_levels.get(self.prefix, _STOCK_LOGGERS).items()
        ]
        return Outcome(
            self.message.reply(wire.OBJECTS.make("LogLevelList", "1.0", {"objects": levels}, ["objects"]))
        )


class Ping(Operation):
    """It goes through the whole loop, so an answer means that the database works too."""

    def run(self, turn: Turn) -> Outcome:
        return Outcome(self.message.reply("pong"))


class Chore(Operation):
    """Work of our own that needs the ledger's transaction."""

    def __init__(self, name: str, work: Callable[[Turn], object]) -> None:
        super().__init__(Message(name, {}))
        self.started = False
        self._work = work

    def run(self, turn: Turn) -> Outcome:
        self.started = True
        self._work(turn)
        return Outcome()

    def blame(self, error: Exception) -> None:
        """Also when its transaction failed before it could run."""
        self.started = True
        super().blame(error)

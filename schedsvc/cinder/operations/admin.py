"""Log levels, the RPC ping, and the scheduler's own chores."""

from collections.abc import Callable

from schedsvc.cinder import wire
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.operations.base import CinderOperation
from schedsvc.engine.text import quoted
from schedsvc.rpc.messages import Message
from schedsvc.service import log_levels
from schedsvc.service.loop import Done
from schedsvc.volume import specs
from schedsvc.volume.cinder_objects import OBJECTS

_STOCK_LOGGERS = "cinder.scheduler"


class _LogLevels(CinderOperation):
    def decode(self) -> None:
        self.asked = specs.fields(self.message.args.get("log_request"), "log_request")
        self.prefix = str(self.asked.get("prefix") or "")


class SetLogLevels(_LogLevels):
    def run(self, cycle: Cycle) -> Done:
        level = str(self.asked.get("level")).upper()
        if level not in log_levels.LEVELS:
            raise wire.cinder_error(
                "InvalidInput", f"{quoted(self.asked.get('level'))} is not a log level.", 400
            )
        log_levels.change(self.prefix, _STOCK_LOGGERS, level)
        return Done(self.message.reply(None))


class GetLogLevels(_LogLevels):
    def run(self, cycle: Cycle) -> Done:
        levels = [
            OBJECTS.make("LogLevel", "1.0", {"prefix": name, "level": level}, ("level", "prefix"))
            for name, level in log_levels.get(self.prefix, _STOCK_LOGGERS).items()
        ]
        return Done(self.message.reply(OBJECTS.make("LogLevelList", "1.0", {"objects": levels}, ["objects"])))


class Ping(CinderOperation):
    """It goes through the whole loop, so an answer means that the database works too."""

    def run(self, cycle: Cycle) -> Done:
        return Done(self.message.reply("pong"))


class Chore(CinderOperation):
    """Work of our own that needs the ledger's transaction."""

    def __init__(self, name: str, work: Callable[[Cycle], object]) -> None:
        super().__init__(Message(name, {}))
        self.started = False
        self._work = work

    def run(self, cycle: Cycle) -> Done:
        self.started = True
        self._work(cycle)
        return Done()

    def blame(self, error: Exception) -> None:
        """Also when its transaction failed before it could run."""
        self.started = True
        super().blame(error)

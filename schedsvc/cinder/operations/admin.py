"""set_log_levels and get_log_levels."""

from schedsvc.cinder import wire
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.operations.base import CinderOperation
from schedsvc.engine.text import quoted
from schedsvc.service import log_levels
from schedsvc.service.operation import Done
from schedsvc.volume import specs
from schedsvc.volume.cinder_objects import OBJECTS

_STOCK_LOGGERS = "cinder.scheduler"


class _LogLevels(CinderOperation):
    def decode(self) -> None:
        self.asked = specs.fields(self.message.args.get("log_request"), "log_request")
        self.prefix = str(self.asked.get("prefix") or "")


class SetLogLevels(_LogLevels):
    def schedule(self, cycle: Cycle) -> Done:
        level = str(self.asked.get("level")).upper()
        if level not in log_levels.LEVELS:
            raise wire.cinder_error(
                "InvalidInput", f"{quoted(self.asked.get('level'))} is not a log level.", 400
            )
        log_levels.change(self.prefix, _STOCK_LOGGERS, level)
        return Done(self.message.reply(None))


class GetLogLevels(_LogLevels):
    def schedule(self, cycle: Cycle) -> Done:
        levels = [
            OBJECTS.make("LogLevel", "1.0", {"prefix": name, "level": level}, ("level", "prefix"))
            for name, level in log_levels.get(self.prefix, _STOCK_LOGGERS).items()
        ]
        return Done(self.message.reply(OBJECTS.make("LogLevelList", "1.0", {"objects": levels}, ["objects"])))

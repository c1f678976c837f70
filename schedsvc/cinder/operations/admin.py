"""set_log_levels and get_log_levels."""

from schedsvc.cinder import wire
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.operations.base import CinderOperation
from schedsvc.engine.text import quoted
from schedsvc.service import logs
from schedsvc.service.operation import Done
from schedsvc.volume import specs
from schedsvc.volume.cinder_objects import OBJECTS

_STOCK_LOGGERS = "cinder.scheduler"


class _LogLevels(CinderOperation):
    def decode(self) -> None:
        self.log_request = specs.fields(self.message.args.get("log_request"), "log_request")
        self.prefix = str(self.log_request.get("prefix") or "")


class SetLogLevels(_LogLevels):
    def schedule(self, cycle: Cycle) -> Done:
        level = str(self.log_request.get("level")).upper()
        if level not in logs.LEVELS:
            raise wire.cinder_error(
                "InvalidInput", f"{quoted(self.log_request.get('level'))} is not a log level.", 400
            )
        logs.set_levels(self.prefix, _STOCK_LOGGERS, level)
        return Done(self.message.reply(None))


class GetLogLevels(_LogLevels):
    def schedule(self, cycle: Cycle) -> Done:
        levels = [
            OBJECTS.make("LogLevel", "1.0", {"prefix": name, "level": level}, ("level", "prefix"))
            for name, level in logs.get_levels(self.prefix, _STOCK_LOGGERS).items()
        ]
        return Done(self.message.reply(OBJECTS.make("LogLevelList", "1.0", {"objects": levels}, ["objects"])))

"""Drivers that route a request to another driver or to a child zone."""

from typing import ClassVar

from oslo_config import cfg

from schedsvc.engine.driver import Driver


class MultiScheduler(Driver):
    """Uses a separately configured driver for each topic."""

    options: ClassVar = [
        cfg.StrOpt("compute_scheduler_driver", help="The driver that MultiScheduler uses for servers."),
        cfg.StrOpt("volume_scheduler_driver", help="The driver that MultiScheduler uses for volumes."),
        cfg.StrOpt(
            "default_scheduler_driver",
            default="FilterScheduler",
            help="The driver that MultiScheduler uses for networks, and for any topic without its own.",
        ),
    ]

    def option_for(self, topic: str) -> str:
        option = f"{topic}_scheduler_driver"
        return option if self.settings.get(option) else "default_scheduler_driver"


class ChildZoneScheduler(Driver):
    """Works like FilterScheduler, but also weighs the best hosts of each `[zone:NAME]` child zone."""

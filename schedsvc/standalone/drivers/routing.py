"""Drivers that pass a request on: to another driver, or to another zone."""

from typing import ClassVar

from oslo_config import cfg

from schedsvc.engine.driver import Driver


class MultiScheduler(Driver):
    """Each topic has its own driver."""

    options: ClassVar = [
        cfg.StrOpt("compute_scheduler_driver", help="Under MultiScheduler, the driver for servers."),
        cfg.StrOpt("volume_scheduler_driver", help="Under MultiScheduler, the driver for volumes."),
        cfg.StrOpt(
            "default_scheduler_driver",
            default="FilterScheduler",
            help="Under MultiScheduler, the driver for networks and for a topic that has none.",
        ),
    ]

    def option_for(self, topic: str) -> str:
        own = f"{topic}_scheduler_driver"
        return own if self.settings.get(own) else "default_scheduler_driver"


class ChildZoneScheduler(Driver):
    """FilterScheduler, with the best hosts of each `[zone:NAME]` weighed beside its own."""

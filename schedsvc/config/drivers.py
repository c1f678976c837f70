"""Load a driver by its entry point name, or by its name in an early Nova or Cinder release."""

from collections.abc import Iterable
from importlib.metadata import entry_points

from oslo_config import cfg

from schedsvc.config import plugins
from schedsvc.config.loading import option_label
from schedsvc.engine.driver import Driver

DRIVERS = "schedsvc.drivers"

_HISTORICAL_PACKAGES = ("nova.scheduler.", "cinder.scheduler.")
_RENAMED = {
    **dict.fromkeys(("zoneaware", "abstract", "base", "hostfilter", "leastcost", "distributed"), "childzone"),
    "vsa": "vsaleastusedhost",
}


def _stem(name: str) -> str:
    return name.lower().replace("_", "").replace("scheduler", "")


def canonical(configured: str, known: Iterable[str]) -> str:
    """Return the known name for a spelling, as `ChanceScheduler` for `chance` or `chance_scheduler`."""
    name, names = configured.strip(), sorted(known)
    if name in names:
        return name
    stem = _stem(name.rpartition(".")[2] if name.startswith(_HISTORICAL_PACKAGES) else name)
    return next(
        (candidate for candidate in names if _stem(candidate) == _RENAMED.get(stem, stem)), name or "''"
    )


def load(conf: cfg.ConfigOpts, option: str, facts: Iterable[str]) -> tuple[str, Driver]:
    label = option_label(option)
    name = canonical(conf[option] or "", entry_points(group=DRIVERS).names)
    [(_, driver_class)] = plugins.classes(DRIVERS, Driver, label, [name])
    return name, plugins.instantiate(conf, label, name, driver_class, facts)

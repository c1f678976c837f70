"""Load a driver by its entry-point name, or by the name it once had."""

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


def canonical(written: str, known: Iterable[str]) -> str:
    """`ChanceScheduler` for `chance`, `chance_scheduler` or `nova.scheduler.chance.ChanceScheduler`."""
    name, names = written.strip(), sorted(known)
    if name in names:
        return name
    stem = _stem(name.rpartition(".")[2] if name.startswith(_HISTORICAL_PACKAGES) else name)
    return next((each for each in names if _stem(each) == _RENAMED.get(stem, stem)), name or "''")


def load(conf: cfg.ConfigOpts, option: str, facts: Iterable[str]) -> tuple[str, Driver]:
    label = option_label(option)
    name = canonical(conf[option] or "", entry_points(group=DRIVERS).names)
    [(_, found)] = plugins.classes(DRIVERS, Driver, label, [name])
    return name, plugins.instantiate(conf, label, name, found, facts)

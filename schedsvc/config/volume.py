"""Define the options for volume filters and weighers, and load the policy that they describe."""

from collections.abc import Sequence
from typing import Any

from oslo_config import cfg

from schedsvc.config import drivers, plugins
from schedsvc.config.loading import is_set, one_of, option_label, validate
from schedsvc.engine.contracts import Filter, Weigher
from schedsvc.engine.driver import ChanceScheduler, Driver, FilterScheduler, driven
from schedsvc.engine.policy import Policy
from schedsvc.engine.weighing import Handler
from schedsvc.volume.extras import types
from schedsvc.volume.request import Fact
from schedsvc.volume.selector import VolumePolicy

FILTERS = "schedsvc.volume.filters"
WEIGHERS = "schedsvc.volume.weighers"

_ORDERED = "cinder.scheduler.weights.OrderedHostWeightHandler"
_HANDLERS = {
    _ORDERED: Handler.ORDERED,
    "cinder.scheduler.weights.stochastic.StochasticHostWeightHandler": Handler.STOCHASTIC,
}
STOCK_DRIVER = "cinder.scheduler.filter_scheduler.FilterScheduler"
_CINDER_DRIVERS: dict[str, type[Driver]] = {
    STOCK_DRIVER: FilterScheduler,
    "cinder.scheduler.chance.ChanceScheduler": ChanceScheduler,
}
_STOCK_CLASSES = {
    "scheduler_host_manager": "cinder.scheduler.host_manager.HostManager",
    "scheduler_manager": "cinder.scheduler.manager.SchedulerManager",
}

OPTIONS: list[cfg.Opt] = [
    cfg.ListOpt(
        "scheduler_default_filters",
        default=["AvailabilityZoneFilter", "CapacityFilter", "CapabilitiesFilter"],
        help="The filters that a pool must pass, in order.",
    ),
    cfg.ListOpt(
        "scheduler_default_weighers",
        default=["CapacityWeigher"],
        help="The weighers that rank the pools that pass.",
    ),
    cfg.StrOpt(
        "scheduler_weight_handler",
        default=_ORDERED,
        help=f"How a pool is chosen from the weights: {' or '.join(_HANDLERS)}.",
    ),
    cfg.StrOpt(
        "max_over_subscription_ratio",
        default="20.0",
        regex=r"^(auto|\d*\.?\d+)$",
        help="The over-subscription ratio of a thin pool that reports none: a number, or auto.",
    ),
    cfg.IntOpt(
        "scheduler_host_subset_size", default=1, min=1, help="Choose at random among this many best hosts."
    ),
    cfg.IntOpt(
        "scheduler_host_sample_size",
        default=0,
        min=0,
        help="Weigh only this many of the pools that pass, drawn at random; 0 for all.",
    ),
    cfg.StrOpt(
        "scheduler_driver",
        default=STOCK_DRIVER,
        help="FilterScheduler, or ChanceScheduler for any live pool at random. `schedsvc serve` has more.",
    ),
    *(
        cfg.StrOpt(name, default=stock, help="Only the default is supported; any other class is an error.")
        for name, stock in _STOCK_CLASSES.items()
    ),
]
OWN_LISTS = plugins.own_lists("volume")


def _declared_types(conf: cfg.ConfigOpts) -> dict[str, list[str]]:
    """Return the `volume_type` option of each section of the configuration."""
    by_section = {}
    for section in conf.list_all_sections():
        # Skip a section that has the same name as an option, because registering it would hide the option.
        if section != "DEFAULT" and (section not in conf or isinstance(conf[section], conf.GroupAttr)):
            conf.register_opt(types.OPTION, group=section)
            by_section[section] = conf[section][types.OPTION.dest]
    return by_section


def _load(
    conf: cfg.ConfigOpts, label: str, names: Sequence[str], namespace: str, base: type
) -> list[tuple[str, Any]]:
    loaded: list[tuple[str, object]] = [
        (name, plugins.instantiate(conf, label, name, plugin, list(Fact)))
        for name, plugin in plugins.volume_classes(conf, namespace, base, label, names)
    ]
    for _, plugin in loaded:
        if isinstance(plugin, types.BackendVolumeTypeFilter):
            plugin.by_section = _declared_types(conf)
    return loaded


def listed_policy(
    conf: cfg.ConfigOpts, filters: tuple[str, Sequence[str]], weighers: tuple[str, Sequence[str]]
) -> VolumePolicy:
    """Load the policy, without applying a driver. Each list is an option's label and its plugin names."""
    policy: VolumePolicy = Policy(
        _load(conf, *filters, FILTERS, Filter),
        _load(conf, *weighers, WEIGHERS, Weigher),
        _HANDLERS[one_of(conf, "scheduler_weight_handler", _HANDLERS)],
        subset_size=conf.scheduler_host_subset_size,
        sample_size=conf.scheduler_host_sample_size,
    )
    plugins.check_multipliers(policy.weighers)
    return policy


def _effective_list(conf: cfg.ConfigOpts, role: str) -> tuple[str, Sequence[str]]:
    if is_set(conf, own := f"volume_{role}", plugins.OWN_GROUP):
        return option_label(own, plugins.OWN_GROUP), conf[plugins.OWN_GROUP][own]
    return option_label(stock_name := f"scheduler_default_{role}"), conf[stock_name]


def load_policy(conf: cfg.ConfigOpts) -> VolumePolicy:
    """Load the policy from the options that `schedsvc-cinder` reads, and apply its driver."""
    conf.register_opts(OPTIONS)
    conf.register_opts(OWN_LISTS, group=plugins.OWN_GROUP)
    validate(conf)
    for name, stock in _STOCK_CLASSES.items():
        one_of(conf, name, [stock])
    by_name = {cls.__name__: cls for cls in _CINDER_DRIVERS.values()}
    driver = by_name.get(drivers.canonical(conf.scheduler_driver, by_name))
    driver = driver or _CINDER_DRIVERS[one_of(conf, "scheduler_driver", _CINDER_DRIVERS)]
    filters, weighers = _effective_list(conf, "filters"), _effective_list(conf, "weighers")
    return driven(listed_policy(conf, filters, weighers), driver({}), "volume")

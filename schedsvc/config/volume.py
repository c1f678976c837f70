"""The options that choose and tune the volume policy."""

from typing import Any

from oslo_config import cfg

from schedsvc.config import plugins
from schedsvc.config.loading import one_of, option_label, validate
from schedsvc.engine.contracts import Filter, Weigher
from schedsvc.engine.policy import Policy
from schedsvc.engine.weighing import Handler
from schedsvc.volume.placement import VolumePolicy
from schedsvc.volume.request import Fact

FILTERS = "schedsvc.volume.filters"
WEIGHERS = "schedsvc.volume.weighers"

_ORDERED = "cinder.scheduler.weights.OrderedHostWeightHandler"
_HANDLERS = {
    _ORDERED: Handler.ORDERED,
    "cinder.scheduler.weights.stochastic.StochasticHostWeightHandler": Handler.STOCHASTIC,
}
_STOCK_CLASSES = {
    "scheduler_driver": "cinder.scheduler.filter_scheduler.FilterScheduler",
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
        help=f"How the winner is picked: {' or '.join(_HANDLERS)}.",
    ),
    cfg.StrOpt(
        "max_over_subscription_ratio",
        default="20.0",
        regex=r"^(auto|\d*\.?\d+)$",
        help="The ratio of a thin pool that reports none: a number, or auto.",
    ),
    *(
        cfg.StrOpt(
            name, default=stock, help="Any other class stops start-up, because it needs Cinder's code."
        )
        for name, stock in _STOCK_CLASSES.items()
    ),
]


def _load(conf: cfg.ConfigOpts, option: str, namespace: str, base: type[Any]) -> list[tuple[str, Any]]:
    label = option_label(option)
    return [
        (name, plugins.instantiate(conf, label, name, plugin, list(Fact)))
        for name, plugin in plugins.classes(namespace, base, label, conf[option])
    ]


def load_policy(conf: cfg.ConfigOpts) -> VolumePolicy:
    conf.register_opts(OPTIONS)
    validate(conf)
    for name, stock in _STOCK_CLASSES.items():
        one_of(conf, name, [stock])
    policy: VolumePolicy = Policy(
        _load(conf, "scheduler_default_filters", FILTERS, Filter),
        _load(conf, "scheduler_default_weighers", WEIGHERS, Weigher),
        _HANDLERS[one_of(conf, "scheduler_weight_handler", _HANDLERS)],
    )
    plugins.check_multipliers(policy.weighers)
    return policy

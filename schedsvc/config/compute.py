"""The options that choose and tune the compute policy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg

from schedsvc.compute import hardware
from schedsvc.compute.classic import resources
from schedsvc.compute.options import GROUP
from schedsvc.compute.query import request_spec
from schedsvc.compute.query.request_spec import ApiSettings
from schedsvc.compute.request import ComputeFact
from schedsvc.compute.selector import ComputePolicy
from schedsvc.config import plugins, site
from schedsvc.config.loading import ConfigError, is_set, option_label, register_sections, validate
from schedsvc.engine.contracts import Filter, Weigher
from schedsvc.engine.policy import Policy

LOG = logging.getLogger(__name__)

FILTERS = "schedsvc.compute.filters"
WEIGHERS = "schedsvc.compute.weighers"

_STOCK_FILTERS, _STOCK_WEIGHERS = "nova.scheduler.filters.", "nova.scheduler.weights."
ALL_WEIGHERS = (
    *("RAMWeigher", "CPUWeigher", "DiskWeigher", "IoOpsWeigher", "PCIWeigher"),
    *("ServerGroupSoftAffinityWeigher", "ServerGroupSoftAntiAffinityWeigher", "BuildFailureWeigher"),
    *("CrossCellWeigher", "HypervisorVersionWeigher", "NumInstancesWeigher", "ImagePropertiesWeigher"),
    "MetricsWeigher",
)
_INITIAL_RATIOS = {"cpu": 4.0, "ram": 1.0, "disk": 1.0}

OPTIONS: list[cfg.Opt] = [
    cfg.ListOpt(
        "enabled_filters",
        default=[
            *("ComputeFilter", "ComputeCapabilitiesFilter", "ImagePropertiesFilter"),
            *("ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter"),
        ],
        help="The filters that a host must pass, in order.",
    ),
    cfg.MultiStrOpt(
        "available_filters",
        default=[f"{_STOCK_FILTERS}all_filters"],
        help="Where to find a site's own filters, written against Nova's classes.",
    ),
    cfg.ListOpt(
        "weight_classes",
        default=[f"{_STOCK_WEIGHERS}all_weighers"],
        help="The weighers that rank the hosts that pass, by Nova's import path or by name.",
    ),
    cfg.IntOpt("host_subset_size", default=1, min=1, help="The winner is drawn from this many of the best."),
    cfg.BoolOpt(
        "shuffle_best_same_weighed_hosts", default=False, help="Break a tie for first place at random."
    ),
]

# With no default, and read only if set, so that cinder.conf's options of the same names can coexist.
OLDER_OPTIONS: list[cfg.Opt] = [
    cfg.ListOpt("scheduler_default_filters", help=f"Used where [{GROUP}] enabled_filters is not set."),
    cfg.ListOpt("scheduler_default_weighers", help=f"Used where [{GROUP}] weight_classes is not set."),
    cfg.ListOpt("scheduler_weight_classes", help="An older name for scheduler_default_weighers."),
    cfg.IntOpt("scheduler_host_subset_size", help=f"Used where [{GROUP}] host_subset_size is not set."),
]

OWN_LISTS = plugins.own_lists("compute")

RATIO_OPTIONS: list[cfg.Opt] = [
    option
    for resource, initial in _INITIAL_RATIOS.items()
    for option in (
        resources.RATIO_OPTIONS[resource],
        cfg.FloatOpt(
            f"initial_{resource}_allocation_ratio", default=initial, min=0, help="Used where that is not set."
        ),
    )
]


@dataclass(frozen=True)
class Listed:
    """Plugins' names, and the option that they came from."""

    label: str
    names: Sequence[str]


@dataclass(frozen=True)
class Choices:
    filters: Listed
    weighers: Listed
    subset_size: int
    ignored: Sequence[str] = ()
    """Why each older option that cannot be honoured is not."""


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, group=GROUP)
    conf.register_opts([option for option in (*OLDER_OPTIONS, *RATIO_OPTIONS) if option.dest not in conf])
    register_sections(conf, hardware.OPTIONS)


def subset_size(conf: cfg.ConfigOpts) -> int:
    register(conf)
    validate(conf)
    if is_set(conf, "scheduler_host_subset_size") and not is_set(conf, "host_subset_size", GROUP):
        return max(int(conf.scheduler_host_subset_size or 1), 1)
    return int(conf[GROUP].host_subset_size or 1)


def _in_force(conf: cfg.ConfigOpts, role: str, name: str, older: Sequence[str], ignored: list[str]) -> Listed:
    if is_set(conf, own := f"compute_{role}", plugins.OWN_GROUP):
        return Listed(option_label(own, plugins.OWN_GROUP), conf[plugins.OWN_GROUP][own])
    for each in () if is_set(conf, name, GROUP) else older:
        if is_set(conf, each):
            leftover = Listed(option_label(each), conf[each])
            try:
                _load(conf, role, leftover)
            except ConfigError as error:
                # Stock does not read the option, so it starts, and so must we.
                ignored.append(f"{error}. The whole option is ignored, as it is by nova-scheduler")
            else:
                return leftover
    return Listed(option_label(name, GROUP), conf[GROUP][name])


def read_choices(conf: cfg.ConfigOpts) -> Choices:
    """As `schedsvc-nova` reads them."""
    conf.register_opts(OWN_LISTS, group=plugins.OWN_GROUP)
    size, ignored = subset_size(conf), list[str]()
    older_weighers = ("scheduler_default_weighers", "scheduler_weight_classes")
    filters = _in_force(conf, "filters", "enabled_filters", ["scheduler_default_filters"], ignored)
    weighers = _in_force(conf, "weighers", "weight_classes", older_weighers, ignored)
    return Choices(filters, weighers, size, ignored)


def default_ratios(conf: cfg.ConfigOpts) -> dict[str, float]:
    return {
        resource: conf[f"{resource}_allocation_ratio"] or conf[f"initial_{resource}_allocation_ratio"]
        for resource in _INITIAL_RATIOS
    }


def hardware_settings(conf: cfg.ConfigOpts) -> dict[str, Any]:
    return {
        option.dest: (conf if group == "DEFAULT" else conf[group])[option.dest]
        for group, options in hardware.OPTIONS.items()
        for option in options
    }


def _filter_classes(conf: cfg.ConfigOpts, listed: Listed) -> list[tuple[str, type[Any]]]:
    names = [name.strip() for name in listed.names]
    label, lacking = option_label("available_filters", GROUP), plugins.lacking(FILTERS, names)
    theirs: dict[str, type[Any]] = {}
    paths = ",".join(conf[GROUP].available_filters).replace(",", " ").split()
    for path in paths:
        last = path.rpartition(".")[2]
        # A class that is not enabled need not load. A function may return any of them.
        if not path.startswith(_STOCK_FILTERS) and (last in names or not last[:1].isupper()):
            theirs.update(site.nova_classes(conf, label, path, Filter))
    for path in paths:
        # Sites and vendors also put filters into Nova's own folder.
        if path.startswith(_STOCK_FILTERS) and set(lacking) - set(theirs) and site.installed("nova"):
            found = site.nova_classes(conf, label, path, Filter)
            theirs = {**{name: found[name] for name in lacking if name in found}, **theirs}
    return plugins.classes(FILTERS, Filter, listed.label, names, theirs)


def _weighers_at(conf: cfg.ConfigOpts, label: str, path: str) -> list[tuple[str, type[Any]]]:
    last = path.rpartition(".")[2]
    if "." in path and not path.startswith(_STOCK_WEIGHERS):
        return list(site.nova_classes(conf, label, path, Weigher).items())
    if last == "all_weighers":
        added = "." in path and site.nova_has_other_weighers()
        theirs = site.nova_classes(conf, label, path, Weigher) if added else {}
        ours = plugins.classes(WEIGHERS, Weigher, label, ALL_WEIGHERS)
        return [*ours, *(each for each in theirs.items() if each[0] not in ALL_WEIGHERS)]
    if "." in path and plugins.lacking(WEIGHERS, [last]) and site.installed("nova"):
        return list(site.nova_classes(conf, label, path, Weigher).items())
    return plugins.classes(WEIGHERS, Weigher, label, [last])


def _weigher_classes(conf: cfg.ConfigOpts, listed: Listed) -> list[tuple[str, type[Any]]]:
    paths = filter(None, map(str.strip, listed.names))
    return [each for path in paths for each in _weighers_at(conf, listed.label, path)]


def _load(conf: cfg.ConfigOpts, role: str, listed: Listed) -> list[tuple[str, Any]]:
    classes = _filter_classes(conf, listed) if role == "filters" else _weigher_classes(conf, listed)
    facts = list(ComputeFact)
    return [(name, plugins.instantiate(conf, listed.label, name, each, facts)) for name, each in classes]


def load_policy(conf: cfg.ConfigOpts, choices: Choices | None = None) -> ComputePolicy:
    choices = choices or read_choices(conf)
    for warning in choices.ignored:
        LOG.warning("%s. Remove it", warning)
    policy: ComputePolicy = Policy(
        _load(conf, "filters", choices.filters),
        _load(conf, "weighers", choices.weighers),
        subset_size=choices.subset_size,
        shuffle_ties=conf[GROUP].shuffle_best_same_weighed_hosts,
        weigh_lone_host=False,
    )
    plugins.check_multipliers(policy.weighers)
    return policy


def api_settings(conf: cfg.ConfigOpts) -> ApiSettings:
    register_sections(conf, request_spec.OPTIONS)
    validate(conf)
    return ApiSettings(conf.default_schedule_zone, conf.pci.alias, conf[GROUP].pci_in_placement)

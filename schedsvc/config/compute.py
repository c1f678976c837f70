"""Define the options for compute filters and weighers, and load the policy that they describe."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg

from schedsvc.compute import hardware
from schedsvc.compute.classic import resources
from schedsvc.compute.extras.packing import PackingWeigher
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
    "RAMWeigher",
    "CPUWeigher",
    "DiskWeigher",
    "IoOpsWeigher",
    "PCIWeigher",
    "ServerGroupSoftAffinityWeigher",
    "ServerGroupSoftAntiAffinityWeigher",
    "BuildFailureWeigher",
    "CrossCellWeigher",
    "HypervisorVersionWeigher",
    "NumInstancesWeigher",
    "ImagePropertiesWeigher",
    "MetricsWeigher",
)
_INITIAL_RATIOS = {"cpu": 4.0, "ram": 1.0, "disk": 1.0}

OPTIONS: list[cfg.Opt] = [
    cfg.ListOpt(
        "enabled_filters",
        default=[
            "ComputeFilter",
            "ComputeCapabilitiesFilter",
            "ImagePropertiesFilter",
            "ServerGroupAntiAffinityFilter",
            "ServerGroupAffinityFilter",
        ],
        help="The filters that a host must pass, in order.",
    ),
    cfg.MultiStrOpt(
        "available_filters",
        default=[f"{_STOCK_FILTERS}all_filters"],
        help="The import paths of site filters that are written for nova-scheduler.",
    ),
    cfg.ListOpt(
        "weight_classes",
        default=[f"{_STOCK_WEIGHERS}all_weighers"],
        help="The weighers that rank the hosts that pass, by Nova's import path or by name.",
    ),
    cfg.IntOpt("host_subset_size", default=1, min=1, help="Choose at random among this many best hosts."),
    cfg.BoolOpt(
        "shuffle_best_same_weighed_hosts", default=False, help="Break a tie for first place at random."
    ),
]

# These have no default and are read only if set, because cinder.conf has options of the same names.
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
            f"initial_{resource}_allocation_ratio",
            default=initial,
            min=0,
            help=f"Used where {resource}_allocation_ratio is not set.",
        ),
    )
]


@dataclass(frozen=True)
class Listed:
    """A list of plugin names, and the label of the option that it came from."""

    label: str
    names: Sequence[str]


@dataclass(frozen=True)
class Choices:
    filters: Listed
    weighers: Listed
    subset_size: int
    ignored: Sequence[str] = ()
    """A warning for each deprecated option that is set but cannot be used."""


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


def _effective_list(
    conf: cfg.ConfigOpts, role: str, name: str, older: Sequence[str], ignored: list[str]
) -> Listed:
    if is_set(conf, own := f"compute_{role}", plugins.OWN_GROUP):
        return Listed(option_label(own, plugins.OWN_GROUP), conf[plugins.OWN_GROUP][own])
    for old_name in () if is_set(conf, name, GROUP) else older:
        if is_set(conf, old_name):
            deprecated = Listed(option_label(old_name), conf[old_name])
            try:
                _load(conf, role, deprecated)
            except ConfigError as error:
                # nova-scheduler ignores this option and starts, so we must start too.
                ignored.append(f"{error}. The whole option is ignored, as it is by nova-scheduler")
            else:
                return deprecated
    return Listed(option_label(name, GROUP), conf[GROUP][name])


def read_choices(conf: cfg.ConfigOpts) -> Choices:
    """Read the plugin lists and the subset size, with the precedence that `schedsvc-nova` uses."""
    conf.register_opts(OWN_LISTS, group=plugins.OWN_GROUP)
    size, ignored = subset_size(conf), list[str]()
    older_weighers = ("scheduler_default_weighers", "scheduler_weight_classes")
    filters = _effective_list(conf, "filters", "enabled_filters", ["scheduler_default_filters"], ignored)
    weighers = _effective_list(conf, "weighers", "weight_classes", older_weighers, ignored)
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


def _filter_classes(conf: cfg.ConfigOpts, listed: Listed) -> list[tuple[str, type]]:
    names = [name.strip() for name in listed.names]
    label, lacking = option_label("available_filters", GROUP), plugins.lacking(FILTERS, names)
    site_classes: dict[str, type] = {}
    paths = ",".join(conf[GROUP].available_filters).replace(",", " ").split()
    for path in paths:
        last = path.rpartition(".")[2]
        # Load a class only if it is enabled, but always a function, which may return an enabled class.
        if not path.startswith(_STOCK_FILTERS) and (last in names or not last[:1].isupper()):
            site_classes.update(site.nova_classes(conf, label, path, Filter))
    for path in paths:
        # Sites and vendors also put filters into Nova's own package.
        if path.startswith(_STOCK_FILTERS) and set(lacking) - set(site_classes) and site.installed("nova"):
            in_nova = site.nova_classes(conf, label, path, Filter)
            site_classes = {**{name: in_nova[name] for name in lacking if name in in_nova}, **site_classes}
    return plugins.classes(FILTERS, Filter, listed.label, names, site_classes)


def _weighers_at(conf: cfg.ConfigOpts, label: str, path: str) -> list[tuple[str, type]]:
    last = path.rpartition(".")[2]
    if "." in path and not path.startswith(_STOCK_WEIGHERS):
        return list(site.nova_classes(conf, label, path, Weigher).items())
    if last == "all_weighers":
        added = "." in path and site.nova_has_other_weighers()
        site_classes = site.nova_classes(conf, label, path, Weigher) if added else {}
        built_in = plugins.classes(WEIGHERS, Weigher, label, ALL_WEIGHERS)
        return [*built_in, *(entry for entry in site_classes.items() if entry[0] not in ALL_WEIGHERS)]
    if "." in path and plugins.lacking(WEIGHERS, [last]) and site.installed("nova"):
        return list(site.nova_classes(conf, label, path, Weigher).items())
    return plugins.classes(WEIGHERS, Weigher, label, [last])


def _weigher_classes(conf: cfg.ConfigOpts, listed: Listed) -> list[tuple[str, type]]:
    paths = filter(None, map(str.strip, listed.names))
    return [entry for path in paths for entry in _weighers_at(conf, listed.label, path)]


def _load(conf: cfg.ConfigOpts, role: str, listed: Listed) -> list[tuple[str, Any]]:
    classes = _filter_classes(conf, listed) if role == "filters" else _weigher_classes(conf, listed)
    facts = list(ComputeFact)
    return [(name, plugins.instantiate(conf, listed.label, name, cls, facts)) for name, cls in classes]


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
    for packing in policy.plugins_of(PackingWeigher).values():
        packing.fills_cells = hardware_settings(conf)[hardware.PACK.dest]
    return policy


def api_settings(conf: cfg.ConfigOpts) -> ApiSettings:
    register_sections(conf, request_spec.OPTIONS)
    validate(conf)
    return ApiSettings(conf.default_schedule_zone, conf.pci.alias, conf[GROUP].pci_in_placement)

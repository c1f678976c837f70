"""Loads the driver, filters and weighers of each topic from the configuration."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

from oslo_config import cfg

from schedsvc.compute.options import GROUP as NOVA_GROUP
from schedsvc.compute.request import ComputeFact
from schedsvc.config import compute, drivers, volume
from schedsvc.config.loading import ConfigError, is_set, option_label, unknown_name
from schedsvc.engine.driver import Driver, FilterScheduler, driven
from schedsvc.engine.policy import Policy
from schedsvc.engine.text import describe, quoted
from schedsvc.service.options import GROUP
from schedsvc.standalone.drivers.baremetal import WholeNodeFilter
from schedsvc.standalone.drivers.routing import MultiScheduler
from schedsvc.standalone.drivers.simple import LeastLoadWeigher, ZoneFilter
from schedsvc.volume.request import Fact

TOPICS = ("volume", "compute", "network")

_NAMESPACES = {
    "filters": {"volume": volume.FILTERS, "compute": compute.FILTERS},
    "weighers": {"volume": volume.WEIGHERS, "compute": compute.WEIGHERS},
}
_NOVA_OPTIONS = {"filters": "enabled_filters", "weighers": "weight_classes"}
_DEFAULTS = {
    # CapacityFilter runs last, so that a refusal names the pools that lack only space.
    ("volume", "filters"): ("AvailabilityZoneFilter", "CapabilitiesFilter", "CapacityFilter"),
    ("volume", "weighers"): ("CapacityWeigher",),
    ("compute", "filters"): (
        "AvailabilityZoneFilter",
        "ComputeCapabilitiesFilter",
        "ImagePropertiesFilter",
        "ServerGroupAntiAffinityFilter",
        "ServerGroupAffinityFilter",
        "CoreFilter",
        "RamFilter",
        "DiskFilter",
    ),
    ("compute", "weighers"): (
        "RAMWeigher",
        "ServerGroupSoftAffinityWeigher",
        "ServerGroupSoftAntiAffinityWeigher",
    ),
}
_CAPACITY_FILTERS = {
    "volume": ("CapacityFilter",),
    "compute": ("RamFilter", "AggregateRamFilter", "CoreFilter", "AggregateCoreFilter", "InstanceTypeFilter"),
}


def _plugin_names(conf: cfg.ConfigOpts, topic: str, kind: str) -> tuple[str, Sequence[str]]:
    """Return the option that sets the topic's filters or weighers, and the plugin names that it lists."""
    if is_set(conf, own := f"{topic}_{kind}", GROUP):
        return option_label(own, GROUP), conf[GROUP][own]
    if topic == "compute" and is_set(conf, nova := _NOVA_OPTIONS[kind], NOVA_GROUP):
        return option_label(nova, NOVA_GROUP), conf[NOVA_GROUP][nova]
    if is_set(conf, shared := f"scheduler_default_{kind}"):
        known = {key: entry_points(group=namespace).names for key, namespace in _NAMESPACES[kind].items()}
        names, valid = [name.strip() for name in conf[shared] if name.strip()], set().union(*known.values())
        if unknown := [name for name in names if name not in valid]:
            raise unknown_name(option_label(shared), unknown[0], valid, f"not a known {kind[:-1]}")
        # If the list names only plugins of the other topic, this topic keeps its defaults.
        if (for_topic := [name for name in names if name in known[topic]]) or not names:
            return option_label(shared), for_topic
    return option_label(own, GROUP), _DEFAULTS[topic, kind]


def _configured_policy(conf: cfg.ConfigOpts, topic: str) -> Policy[Any, Any]:
    if topic == "network":
        return Policy([("Zone", ZoneFilter.of(conf))], [("LeastLoad", LeastLoadWeigher({}))])
    filters, weighers = _plugin_names(conf, topic, "filters"), _plugin_names(conf, topic, "weighers")
    if topic == "volume":
        return volume.listed_policy(conf, filters, weighers)
    choices = compute.Choices(compute.Listed(*filters), compute.Listed(*weighers), compute.subset_size(conf))
    return compute.load_policy(conf, choices)


def _load_drivers(conf: cfg.ConfigOpts) -> dict[str, Driver]:
    facts = [*Fact, *ComputeFact]
    _, main_driver = drivers.load(conf, "scheduler_driver", facts)
    if not isinstance(main_driver, MultiScheduler):
        return {
            topic: main_driver if topic in main_driver.topics else FilterScheduler({}) for topic in TOPICS
        }
    by_topic = {}
    for topic in TOPICS:
        option = main_driver.option_for(topic)
        name, driver = drivers.load(conf, option, facts)
        if isinstance(driver, MultiScheduler) or (topic not in driver.topics and option.startswith(topic)):
            raise ConfigError(f"{option_label(option)}: {quoted(name)} cannot serve the topic {topic}")
        by_topic[topic] = driver if topic in driver.topics else FilterScheduler({})
    return by_topic


def load(conf: cfg.ConfigOpts) -> tuple[dict[str, Driver], dict[str, Policy[Any, Any]], list[str]]:
    """Return the drivers and the policies by topic, and the warnings to log about them."""
    by_topic, policies, warnings = _load_drivers(conf), {}, []
    for topic, driver in by_topic.items():
        configured = _configured_policy(conf, topic)
        try:
            policy = driven(configured, driver, topic)
        except Exception as error:
            raise ConfigError(f"{type(driver).__name__} cannot be set up: {describe(error)}") from error
        if topic == "compute" and not any(isinstance(f, WholeNodeFilter) for _, f in policy.filters):
            policy = replace(policy, filters=[*policy.filters, ("BareMetal", WholeNodeFilter({}))])
        policies[topic] = policy
        needed = _CAPACITY_FILTERS.get(topic, ())
        if needed and type(driver) is FilterScheduler and not any(n in needed for n, _ in policy.filters):
            warnings.append(f"{topic} hosts can be overfilled, because their filters lack {needed[0]}")
    return by_topic, policies, warnings

"""Each topic's driver, filters and weighers."""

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
    # Capacity last, so that a refusal speaks of the pools that would otherwise do.
    ("volume", "filters"): ("AvailabilityZoneFilter", "CapabilitiesFilter", "CapacityFilter"),
    ("volume", "weighers"): ("CapacityWeigher",),
    ("compute", "filters"): (
        *("AvailabilityZoneFilter", "ComputeCapabilitiesFilter", "ImagePropertiesFilter"),
        *("ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter"),
        *("CoreFilter", "RamFilter", "DiskFilter"),
    ),
    ("compute", "weighers"): (
        *("RAMWeigher", "ServerGroupSoftAffinityWeigher", "ServerGroupSoftAntiAffinityWeigher"),
    ),
}
_CAPACITY_FILTERS = {
    "volume": ("CapacityFilter",),
    "compute": ("RamFilter", "AggregateRamFilter", "CoreFilter", "AggregateCoreFilter", "InstanceTypeFilter"),
}


def _listed(conf: cfg.ConfigOpts, topic: str, kind: str) -> tuple[str, Sequence[str]]:
    """The option in force, and its names."""
    if is_set(conf, own := f"{topic}_{kind}", GROUP):
        return option_label(own, GROUP), conf[GROUP][own]
    if topic == "compute" and is_set(conf, nova := _NOVA_OPTIONS[kind], NOVA_GROUP):
        return option_label(nova, NOVA_GROUP), conf[NOVA_GROUP][nova]
    if is_set(conf, shared := f"scheduler_default_{kind}"):
        known = {each: entry_points(group=namespace).names for each, namespace in _NAMESPACES[kind].items()}
        names, either = [name.strip() for name in conf[shared] if name.strip()], set().union(*known.values())
        if unknown := [name for name in names if name not in either]:
            raise unknown_name(option_label(shared), unknown[0], either, f"not a known {kind[:-1]}")
        # A list that says nothing about this kind of host leaves it its defaults.
        if (ours := [name for name in names if name in known[topic]]) or not names:
            return option_label(shared), ours
    return option_label(own, GROUP), _DEFAULTS[topic, kind]


def _configured(conf: cfg.ConfigOpts, topic: str) -> Policy[Any, Any]:
    if topic == "network":
        return Policy([("Zone", ZoneFilter.of(conf))], [("LeastLoad", LeastLoadWeigher({}))])
    filters, weighers = _listed(conf, topic, "filters"), _listed(conf, topic, "weighers")
    if topic == "volume":
        return volume.listed_policy(conf, filters, weighers)
    subset_size = compute.subset_size(conf)
    return compute.load_policy(
        conf, compute.Choices(compute.Listed(*filters), compute.Listed(*weighers), subset_size)
    )


def _drivers(conf: cfg.ConfigOpts) -> dict[str, Driver]:
    facts = [*Fact, *ComputeFact]
    _, chosen = drivers.load(conf, "scheduler_driver", facts)
    if not isinstance(chosen, MultiScheduler):
        return {topic: chosen if topic in chosen.topics else FilterScheduler({}) for topic in TOPICS}
    found = {}
    for topic in TOPICS:
        option = chosen.option_for(topic)
        name, driver = drivers.load(conf, option, facts)
        if isinstance(driver, MultiScheduler) or (topic not in driver.topics and option.startswith(topic)):
            raise ConfigError(f"{option_label(option)}: {quoted(name)} cannot serve the topic {topic}")
        found[topic] = driver if topic in driver.topics else FilterScheduler({})
    return found


def load(conf: cfg.ConfigOpts) -> tuple[dict[str, Driver], dict[str, Policy[Any, Any]], list[str]]:
    """The drivers and the policies by topic, and what is worth a warning."""
    by_topic, policies, warnings = _drivers(conf), {}, []
    for topic, driver in by_topic.items():
        configured = _configured(conf, topic)
        try:
            policy = driven(configured, driver, topic)
        except Exception as error:
            raise ConfigError(f"{type(driver).__name__} cannot be set up: {describe(error)}") from error
        if topic == "compute" and not any(isinstance(each, WholeNodeFilter) for _, each in policy.filters):
            policy = replace(policy, filters=[*policy.filters, ("BareMetal", WholeNodeFilter({}))])
        policies[topic] = policy
        wanted = _CAPACITY_FILTERS.get(topic, ())
        if wanted and type(driver) is FilterScheduler and not any(n in wanted for n, _ in policy.filters):
            warnings.append(f"{topic} hosts can be overfilled, because their filters lack {wanted[0]}")
    return by_topic, policies, warnings

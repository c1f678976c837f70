"""Find what schedsvc accepts in stock's options and stock does not, and so would block the way back."""

from collections.abc import Iterator
from typing import Any

from oslo_config import cfg

from schedsvc.compute.options import GROUP
from schedsvc.config import compute, site, volume
from schedsvc.config.loading import option_label
from schedsvc.engine.policy import Policy
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.check.ineffective_options import Mistake

_CINDER_FILTERS = """AvailabilityZoneFilter CapabilitiesFilter CapacityFilter DifferentBackendFilter
    DriverFilter IgnoreAttemptedHostsFilter InstanceLocalityFilter JsonFilter SameBackendFilter"""
_CINDER_WEIGHERS = """AllocatedCapacityWeigher CapacityWeigher ChanceWeigher GoodnessWeigher
    VolumeNumberWeigher"""
_NOVA_FILTERS = """AggregateImagePropertiesIsolation AggregateInstanceExtraSpecsFilter AggregateIoOpsFilter
    AggregateMultiTenancyIsolation AggregateNumInstancesFilter AggregateTypeAffinityFilter AllHostsFilter
    ComputeCapabilitiesFilter ComputeFilter DifferentHostFilter ImagePropertiesFilter IoOpsFilter
    IsolatedHostsFilter JsonFilter MetricsFilter NUMATopologyFilter NumInstancesFilter PciPassthroughFilter
    SameHostFilter ServerGroupAffinityFilter ServerGroupAntiAffinityFilter SimpleCIDRAffinityFilter"""

CINDER_FILTERS = frozenset(_CINDER_FILTERS.split())
CINDER_WEIGHERS = frozenset(_CINDER_WEIGHERS.split())
NOVA_FILTERS = frozenset(_NOVA_FILTERS.split())


def _ours_alone(label: str, names: list[str], stock: str, own_option: str) -> Iterator[Mistake]:
    if names:
        yield Mistake(
            f"{label} has {plain(', '.join(names))}, which {stock} cannot load, so you could not go back "
            "to it on these files",
            f"put the whole list in [schedsvc] {own_option}, which {stock} ignores, and keep only its "
            "own names here",
        )


def _unknown(names: list[str], stocks: frozenset[str], policy: Policy[Any, Any]) -> list[str]:
    sites = {name for name, each in (*policy.filters, *policy.weighers) if site.is_written_for_stock(each)}
    ours = {name for name, _ in (*policy.filters, *policy.weighers)} - sites
    return [name for name in map(str.strip, names) if name in ours - stocks]


def to_cinder(conf: cfg.ConfigOpts, policy: Policy[Any, Any]) -> Iterator[Mistake]:
    for role, stocks in (("filters", CINDER_FILTERS), ("weighers", CINDER_WEIGHERS)):
        names = _unknown(conf[option := f"scheduler_default_{role}"], stocks, policy)
        yield from _ours_alone(option_label(option), names, "cinder-scheduler", f"volume_{role}")
    if conf.scheduler_driver.strip() != volume.STOCK_DRIVER:
        detail = f"{option_label('scheduler_driver')} is {quoted(conf.scheduler_driver)}"
        yield Mistake(
            f"{detail}, which cinder-scheduler cannot load, so you could not go back to it on these files",
            "move the option to a file that only schedsvc reads, given by a second --config-file",
        )


def to_nova(conf: cfg.ConfigOpts, policy: Policy[Any, Any]) -> Iterator[Mistake]:
    filters = _unknown(conf[GROUP].enabled_filters, NOVA_FILTERS, policy)
    yield from _ours_alone(
        option_label("enabled_filters", GROUP), filters, "nova-scheduler", "compute_filters"
    )
    # Nova imports each weigher by its path, where we also take a bare name or any path to one of ours.
    ours = _unknown([name for name, _ in policy.weighers], frozenset(compute.ALL_WEIGHERS), policy)
    paths = filter(None, map(str.strip, conf[GROUP].weight_classes))
    weighers = [path for path in paths if "." not in path or path.rpartition(".")[2] in ours]
    yield from _ours_alone(
        option_label("weight_classes", GROUP), weighers, "nova-scheduler", "compute_weighers"
    )

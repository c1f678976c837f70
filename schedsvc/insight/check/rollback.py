"""Find option values that schedsvc accepts but the stock scheduler does not, which block a rollback."""

from collections.abc import Iterator

from oslo_config import cfg

from schedsvc.compute.options import GROUP
from schedsvc.compute.selector import ComputePolicy
from schedsvc.config import compute, site, volume
from schedsvc.config.loading import option_label
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.check.findings import Problem
from schedsvc.volume.selector import VolumePolicy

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


def _blocks_rollback(option: str, names: list[str], stock: str, own_option: str) -> Iterator[Problem]:
    if names:
        label = option_label(option, GROUP) if stock == "nova-scheduler" else option_label(option)
        yield Problem(
            f"{label} has {plain(', '.join(names))}, which {stock} cannot load, so you could not go back "
            "to it on these files",
            f"put the whole list in [schedsvc] {own_option}, which {stock} ignores, and keep only its "
            "own names here",
        )


def _not_in_stock(names: list[str], stock: frozenset[str], policy: VolumePolicy | ComputePolicy) -> list[str]:
    plugins = (*policy.filters, *policy.weighers)
    native = {name for name, plugin in plugins if not site.is_written_for_stock(plugin)}
    return [name for name in map(str.strip, names) if name in native - stock]


def to_cinder(conf: cfg.ConfigOpts, policy: VolumePolicy) -> Iterator[Problem]:
    for role, stock in (("filters", CINDER_FILTERS), ("weighers", CINDER_WEIGHERS)):
        names = _not_in_stock(conf[option := f"scheduler_default_{role}"], stock, policy)
        yield from _blocks_rollback(option, names, "cinder-scheduler", f"volume_{role}")
    if conf.scheduler_driver.strip() != volume.STOCK_DRIVER:
        detail = f"{option_label('scheduler_driver')} is {quoted(conf.scheduler_driver)}"
        yield Problem(
            f"{detail}, which cinder-scheduler cannot load, so you could not go back to it on these files",
            "move the option to a file that only schedsvc reads, given by a second --config-file",
        )


def to_nova(conf: cfg.ConfigOpts, policy: ComputePolicy) -> Iterator[Problem]:
    filters = _not_in_stock(conf[GROUP].enabled_filters, NOVA_FILTERS, policy)
    yield from _blocks_rollback("enabled_filters", filters, "nova-scheduler", "compute_filters")
    # Nova imports each weigher by its path, whereas schedsvc also takes a bare name, or any path to its own.
    ours = _not_in_stock([name for name, _ in policy.weighers], frozenset(compute.ALL_WEIGHERS), policy)
    paths = filter(None, map(str.strip, conf[GROUP].weight_classes))
    weighers = [path for path in paths if "." not in path or path.rpartition(".")[2] in ours]
    yield from _blocks_rollback("weight_classes", weighers, "nova-scheduler", "compute_weighers")

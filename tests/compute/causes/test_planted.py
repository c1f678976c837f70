"""The headline names the planted cause in at least 99% of 1,000 random clouds."""

import uuid
from dataclasses import replace
from datetime import datetime
from functools import cache

from oslo_config import cfg

from schedsvc.cinder import options as cinder_options
from schedsvc.compute import causes as compute_causes
from schedsvc.compute.host import Aggregate, ComputeService, Host
from schedsvc.compute.host_cache import HostCache
from schedsvc.compute.query import demands, prefilters
from schedsvc.compute.query.demands import Demands, Provider, Supply
from schedsvc.compute.request import ComputeFacts, ComputeRequest, Flavor, Group
from schedsvc.compute.selector import HostSelector
from schedsvc.config import compute, volume
from schedsvc.engine.contracts import Rejection
from schedsvc.nova import options as nova_options
from schedsvc.volume import causes as volume_causes
from schedsvc.volume.pool import Service
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report
from schedsvc.volume.request import Facts, Home, VolumeRequest
from schedsvc.volume.selector import PoolSelector
from tests.compute.causes import planted

CLOUDS = 1000
GB = 40
VOLUME_FILTERS = [
    "AvailabilityZoneFilter",
    "CapacityFilter",
    "CapabilitiesFilter",
    "DifferentBackendFilter",
    "DriverFilter",
]
VOLUME_CODES = {
    **planted.SERVER_CODES,
    "full": {"not_enough_space"},
    "anti-affinity": {"holds_hinted_volume"},
    "restricted": {"filter_function_false"},
    "mistyped": {"capability_mismatch"},
}
VOLUME_WORDS = {
    **planted.SERVER_WORDS,
    "anti-affinity": "different_host",
    "restricted": "filter function false",
}


@cache
def _policy(kind):
    conf = cfg.ConfigOpts()
    (cinder_options if kind == "volume" else nova_options).register(conf)
    conf([], default_config_files=[], default_config_dirs=[], use_env=False)
    if kind == "volume":
        conf.set_override("scheduler_default_filters", VOLUME_FILTERS)
        return volume.load_policy(conf)
    conf.set_override("enabled_filters", planted.SERVER_FILTERS, "filter_scheduler")
    return compute.load_policy(conf)


def _shuffled_policy(cloud, kind):
    return replace(_policy(kind), filters=cloud.shuffled(list(_policy(kind).filters)))


def refused_volume(cloud):
    pool_cache, services, unusable, homes = PoolCache("1.0"), [], {}, {}
    for number, node in enumerate(cloud.nodes):
        services.append(Service(number, backend := f"{node.name}@lvm", node.zone))
        ratio = cloud.rng.choice([1, 2])
        pool = {
            "pool_name": "p",
            "thin_provisioning_support": ratio > 1,
            "max_over_subscription_ratio": ratio,
            "total_capacity_gb": GB * node.size / ratio,
            "free_capacity_gb": GB * node.free / ratio,
            "provisioned_capacity_gb": GB * (node.size - node.free),
            **({"tier": node.tier} if node.tier else {}),
            **({"filter_function": "volume.size < 5"} if node.restricted else {}),
        }
        pool_cache.set_report(backend, Report({"pools": [pool]}, datetime(2030, 1, 1)))
        if node.state != "up":
            unusable[backend] = Rejection(f"service_{node.state}", planted.REASON)
        if node.has_group_member:
            homes[str(uuid.UUID(int=number))] = Home(f"{backend}#p")
    usable = [service for service in services if service.host not in unusable]
    pool_cache.set_services(usable, unusable, [service for service in services if service not in usable])
    request = VolumeRequest(
        GB,
        availability_zones=(cloud.zone,) if cloud.zone else (),
        extra_specs={"tier": cloud.tier} if cloud.tier else {},
        properties={"size": GB},
        hints={"different_host": list(homes)},
        facts=Facts(homes),
    )
    policy = _shuffled_policy(cloud, "volume")
    record = replace(
        PoolSelector(policy, pool_cache.fleet.hosts()).place(request).record, absent=pool_cache.absent()
    )
    assert record.chosen is None
    return record, volume_causes.diagnosed(record, policy, pool_cache, request)


def refused_server(cloud):
    """Refuse a server, working out Placement's reply here. `test_nova.py` uses a real Placement."""
    specs, host_cache, trees, offered = planted.extra_specs(cloud), HostCache({}), {}, []
    for node in cloud.nodes:
        service = ComputeService(node.state == "disabled", planted.REASON, up=node.state != "down")
        aggregates = tuple(
            Aggregate(value, {key: value}, f"{key}={value}") for key, value in planted.metadata(node)
        )
        host_cache.put(
            Host(node.name, node.name, node.name, node.name, service=service, aggregates=aggregates)
        )
        inventories = planted.inventories(cloud, node)
        traits = [planted.GOLD_TRAIT] * (node.tier == "gold") + [demands.DISABLED] * service.disabled
        resources = {name: Supply(total, used, total) for name, (total, used) in inventories.items()}
        trees[node.name] = [Provider(node.name, frozenset(traits), resources)]
        marked = node.tier == "gold" or not any(key.startswith(("trait:", "resources:")) for key in specs)
        if marked and node.free >= 1 and not service.disabled and cloud.zone in (None, node.zone):
            offered.append(node.name)
    members = {f"member-{node.name[::-1]}": {node.name} for node in cloud.nodes if node.has_group_member}
    request = ComputeRequest(
        Flavor("gold", planted.VCPUS, planted.RAM, planted.DISK, extra_specs=specs),
        project_id="ours",
        availability_zone=cloud.zone,
        group=Group("g", "anti-affinity", frozenset(members), name="sim"),
        facts=ComputeFacts(members),
    )
    hosts, policy = host_cache.fleet.hosts(), _shuffled_policy(cloud, "compute")
    zone = Aggregate(planted.ZONE, {"availability_zone": planted.ZONE}, f"availability_zone={planted.ZONE}")
    known = list({zone, *(agg for host in hosts for agg in host.aggregates)})
    (query,) = prefilters.queries(
        request, {}, prefilters.PrefilterContext(known, 0), prefilters.PrefilterOptions()
    )
    choices = HostSelector(policy, host_cache).select(
        request,
        ["new"],
        admit=lambda funnel: funnel.keep("Placement", hosts.named(offered), Rejection("not_offered")),
    )
    evaluator = Demands(query, known, "nova")
    before = demands.as_filters({host.name: evaluator.unmet(host, trees[host.name]) for host in hosts})
    return choices.refusal, compute_causes.diagnosed(choices, policy, host_cache, before)


def _check(refused, codes, words):
    wrong, funnel_right = [], 0
    for seed in range(CLOUDS):
        funnel, diagnosed = refused(cloud := planted.plant(seed))
        funnel_right += funnel.code in codes[cloud.cause]
        if not cloud.is_diagnosed_by(diagnosed.code, diagnosed.cause(), codes, words):
            wrong.append(f"seed {seed}, {cloud.cause}: {diagnosed.cause()}")
    print(f"right in {CLOUDS - len(wrong)} of {CLOUDS}; the end of the funnel alone in {funnel_right}")
    assert len(wrong) <= CLOUDS // 100, "\n".join(wrong[:20])
    assert funnel_right < CLOUDS * 0.6, "these clouds are too easy to show anything"


def test_volumes():
    _check(refused_volume, VOLUME_CODES, VOLUME_WORDS)


def test_servers():
    _check(refused_server, planted.SERVER_CODES, planted.SERVER_WORDS)

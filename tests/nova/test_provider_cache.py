"""Queries that are applied to the cached providers, with Placement's own answers as the oracle."""

import random
import time
from types import SimpleNamespace

import pytest
from oslo_config import cfg

from schedsvc.compute.host import Host
from schedsvc.compute.query.model import Query
from schedsvc.engine.fleet import Fleet
from schedsvc.nova import options, refresh
from schedsvc.nova.placement.client import Placement
from schedsvc.nova.placement.provider_cache import ProviderCache
from schedsvc.service.shared_read import SharedRead, SharedReads
from tests.lab.basics import write_ini
from tests.lab.nova import gpus, specs
from tests.lab.nova.services import HttpError

TRAITS = ["HW_NIC_SRIOV", "STORAGE_DISK_SSD", "COMPUTE_STATUS_DISABLED", "COMPUTE_MANAGED_PCI_DEVICE"]
SLOTS = 4


@pytest.fixture
def cache(sim):
    options.register(conf := cfg.ConfigOpts())
    conf(["--config-file", str(write_ini(sim.lab.folder / "cache.conf", sim.options()))])
    return ProviderCache(Placement(conf))


def query_for(**resources):
    query = Query()
    query.group().resources = {"MEMORY_MB": 1, **resources}
    return query


def random_query(dice, aggregates):
    sizes = {"VCPU": specs.VCPUS, "MEMORY_MB": specs.RAM, "DISK_GB": specs.DISK}
    query = query_for(
        **{n: size * dice.randint(1, SLOTS + 1) for n, size in sizes.items() if dice.random() < 0.5}
    )
    group = query.group()
    group.resources.update({"PCPU": dice.randint(1, 5)} if dice.random() < 0.2 else {})
    for trait in dice.sample(TRAITS, dice.randint(0, 2)):
        dice.choice([group.required, group.forbidden, query.root_required, query.root_forbidden]).add(trait)
    group.member_of = [dice.sample(aggregates, dice.randint(1, 2)) for _ in range(dice.choice([0, 0, 1, 2]))]
    group.not_member_of = set(dice.sample(aggregates, dice.choice([0, 0, 1])))
    return query


def test_random_queries_match_the_hosts_that_placement_offers(sim, cache):
    dice, fleet = random.Random(1), Fleet()
    sim.reset(24, slots=SLOTS, occupied=SLOTS)
    gpus.add(sim, 1)
    names = list(sim.nodes)
    for trait in TRAITS[:3]:
        sim.add_traits(dice.sample(names, 12), trait)
    aggregates = [sim.aggregate(dice.sample(names, 14))[1] for _ in range(3)]
    for name in names[::3]:
        sim.placement.change(sim.nodes[name], "inventories", lambda old: {**old, "PCPU": {"total": 4}})
    for name, uuid in sim.nodes.items():
        sizes = {"vcpus": specs.VCPUS * SLOTS, "memory_mb": specs.RAM * SLOTS, "local_gb": specs.DISK * SLOTS}
        fleet.put(Host(name, name, name, uuid, **sizes))
    since, hosts, with_hosts, proved_empty = time.monotonic(), fleet.hosts(), 0, 0
    for query in (random_query(dice, aggregates) for _ in range(100)):
        matching = cache.matching(query, since)
        ours = [matching.candidates(host)[0] for host in hosts.where(matching.has_room(hosts, True, set()))]
        listed = sim.placement("GET", f"/allocation_candidates?{query}")["allocation_requests"]
        assert sorted(ours, key=lambda each: each["mappings"][""]) == sorted(
            listed, key=lambda each: each["mappings"][""]
        ), query
        proof = cache.ask_if_none(query, None)
        assert not (proof and listed), query
        with_hosts, proved_empty = with_hosts + bool(listed), proved_empty + bool(proof)
    assert (with_hosts > 30, proved_empty > 5) == (True, True)


def test_what_the_cache_cannot_tell_is_left_to_placement(sim, cache):
    sim.reset(2)
    gpus.add(sim, 1)
    disk = sim.placement.make_provider("disk", {"DISK_GB": 10})
    sim.placement.add(disk, "traits", "MISC_SHARES_VIA_AGGREGATE")
    misspelt, one_host, granular = query_for(), query_for(), query_for()
    misspelt.root_forbidden.add("CUSTOM_GLOD")
    one_host.group().in_tree = sim.nodes["sim1"]
    granular.group("_port").resources = {"VCPU": 1}
    assert cache.matching(query_for(VCPU=1), 0).size == 2
    for query in (query_for(DISK_GB=1), query_for(**{gpus.RESOURCE: 1}), misspelt, one_host, granular):
        assert cache.matching(query, 0) is None, query


def test_a_refusal_is_never_proved_by_the_cache_alone(sim, cache):
    sim.reset(1)
    query = query_for(VCPU=1000)
    assert (cache.matching(query, 0).size, cache.ask_if_none(query, None).size) == (0, 0)
    sim.placement.change(sim.nodes["sim1"], "inventories", lambda old: {**old, "VCPU": {"total": 1000}})
    assert (cache.matching(query, 0).size, cache.ask_if_none(query, None)) == (0, None)


@pytest.mark.parametrize(
    ("max_age", "took", "reads"),
    [(60, 0.5, 16), (60, 6, 19), (60, 30, 8), (3600, 1, 1), (10, 0.1, 0), (0, 0.1, 0)],
)
def test_reads_in_the_background_are_bounded_and_end_when_calls_do(monkeypatch, max_age, took, reads):
    clock, started = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(refresh, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(refresh, "wait", len)

    class Read(SharedRead):
        def since(self, moment):
            self.tried_at, self.took = moment, took
            started.append(moment)

    providers = SimpleNamespace(latest=Read("providers", None), members=SharedReads("members", None, 1))
    cells, aggregates = SimpleNamespace(all=list), SimpleNamespace(last=None)
    refresher = refresh.Refresher(SimpleNamespace(providers=providers, cells=cells, aggregates=aggregates))
    refresher.note_call()
    for clock.now in range(7200):
        refresher.refresh(max_age)
    assert len(started) == reads
    assert max(started, default=0) <= 15 * 60


def test_providers_without_timestamps_do_not_stop_a_boot(sim):
    sim.reset(6)
    sim.aggregate(list(sim.nodes), availability_zone="a")
    sim.sql(
        "placement", "UPDATE resource_providers SET created_at = IF(id % 2, NOW(), NULL), updated_at = NULL"
    )
    zone = sim.placement("GET", f"/resource_providers/{sim.nodes['sim1']}/aggregates")["aggregates"][0]
    with pytest.raises(HttpError, match="500"):
        sim.placement("GET", f"/resource_providers?member_of={zone}")
    sim.start_scheduler()
    chosen = [sim.conductor.select(availability_zone=each) for each in (None, "a", "a")]
    assert sim.claimed() == {each.server: [each.host] for each in chosen}

"""The classic family inside `schedsvc-nova` and `schedsvc-cinder`."""

import pytest

from tests.cinder.in_process import Desk
from tests.lab.basics import HOST
from tests.lab.cinder import messages
from tests.lab.cinder.rows import Rows
from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost

CLASSIC = (
    "RetryFilter,AvailabilityZoneFilter,GroupAntiAffinityFilter,TrustedFilter,TypeAffinityFilter,"
    "CoreFilter,RamFilter,DiskFilter,AggregateCoreFilter,AggregateRamFilter,InstanceTypeFilter"
)


def test_nova_runs_every_classic_filter_against_real_placement(sim, service, tmp_path):
    sim.reset(4, slots=2)
    sim.aggregate(["sim3"], ram_allocation_ratio="0.5")
    service.levels = {"sim1": "untrusted", "sim2": "trusted", "sim3": "trusted"}
    trust = {
        "attestation_api_url": f"https://{HOST}:{service.server_port}/v1",
        "attestation_server_ca_file": tmp_path / "ca.pem",
    }
    lists = {"enabled_filters": CLASSIC, "weight_classes": "LeastCostWeigher"}
    sim.start_scheduler({"filter_scheduler": lists, "trusted_computing": trust})
    select, trusted = sim.conductor.select, specs.flavor({"trust:trusted_host": "trusted"})
    assert sorted(select(flavor=trusted).host for _ in range(3)) == ["sim2", "sim2", "sim3"]
    with pytest.raises(NoValidHost):
        select(flavor=trusted)
    assert len(service.asked) == 1
    assert select(flavor=specs.flavor(id=2), scheduler_hints={"group_hosts": ["sim1"]}).host == "sim4"
    assert [select(flavor=specs.flavor(id=3)).host for _ in range(2)] == ["sim1"] * 2
    with pytest.raises(NoValidHost):
        select(flavor=specs.flavor(id=3))


@pytest.mark.parametrize(
    ("options", "drawn"),
    [
        ({}, {"roomy"}),
        ({"scheduler_driver": "cinder.scheduler.chance.ChanceScheduler"}, {"roomy", "tight", "full"}),
        ({"scheduler_host_subset_size": 2}, {"roomy", "tight"}),
        ({"scheduler_host_sample_size": 1}, {"roomy", "tight"}),
    ],
)
def test_cinder_draws_as_configured(lab, options, drawn):
    rows = Rows(f"sqlite:///{lab.scratch()}/cinder.db").create_tables()
    desk = Desk(rows, **options)
    desk.backend("n@lvm", *(messages.pool(*each) for each in (("roomy", 900), ("tight", 99), ("full", 0))))
    assert {desk.create().partition("#")[2] for _ in range(50)} == drawn

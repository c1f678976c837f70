"""TrustedFilter and the other classic filters, in a running `schedsvc-nova`."""

import pytest

from tests.lab.basics import HOST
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

"""An invalid capability report does not affect scheduling on other backends."""

import functools
import json
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsvc.engine.policy import Policy
from schedsvc.volume import reports, weighers
from schedsvc.volume.filters.capabilities import CapabilitiesFilter
from schedsvc.volume.filters.capacity import CapacityFilter
from schedsvc.volume.filters.driver import DriverFilter
from schedsvc.volume.pool import Service
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.request import VolumeRequest
from schedsvc.volume.selector import PoolSelector
from tests.engine.arbitrary import json_values

STAMP = datetime(2030, 1, 1)
KEYS = [
    "total_capacity_gb",
    "free_capacity_gb",
    "allocated_capacity_gb",
    "provisioned_capacity_gb",
    "reserved_percentage",
    "max_over_subscription_ratio",
    "thin_provisioning_support",
    "pool_name",
    "storage_protocol",
    "volume_backend_name",
    "filter_function",
    "goodness_function",
    "timestamp",
]
VALID = {
    "pool_name": "p",
    "total_capacity_gb": 100,
    "free_capacity_gb": 90,
    "thin_provisioning_support": True,
}
VALUES = json_values("auto", "infinite", "unknown", "nan", "1e999", "stats.storage_protocol", "pools", *KEYS)
POOLS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3).map(lambda overrides: VALID | overrides)
REPORTS = POOLS | st.lists(POOLS | VALUES, max_size=3).map(lambda pools: {"pools": pools}) | VALUES
POLICY = Policy(
    [(each.__name__, each({})) for each in (CapacityFilter, CapabilitiesFilter, DriverFilter)],
    [
        ("Capacity", weighers.CapacityWeigher({"capacity_weight_multiplier": -1})),
        ("Goodness", weighers.GoodnessWeigher({})),
    ],
)


@settings(max_examples=400)
@given(REPORTS, st.sampled_from([{}, {"storage_protocol": "s!= FC"}]))
def test_any_report_leaves_other_backends_alone(capabilities, extra_specs):
    pool_cache = PoolCache("auto")
    pool_cache.set_services([Service(1, "invalid@x", "az"), Service(2, "valid@x", "az")])
    pool_cache.set_report("invalid@x", reports.Report(capabilities, STAMP))
    pool_cache.set_report("valid@x", reports.Report({"storage_protocol": "iSCSI", "pools": [VALID]}, STAMP))
    pool_cache.set_claimed("invalid@x#p", 5)
    decision = PoolSelector(POLICY, pool_cache.fleet.hosts()).place(
        VolumeRequest(10, extra_specs=extra_specs)
    )
    assert "valid@x#p" in [pool.name for pool in decision.passing]
    json.dumps(decision.record.as_json(), allow_nan=False)
    assert all(str(miss).isprintable() for miss in pool_cache.absent())


@pytest.mark.parametrize(
    ("capabilities", "limit"),
    [
        ({"pools": [VALID] * (reports.MAX_POOLS + 1)}, "at most 20000"),
        ({**VALID, "deep": functools.reduce(lambda inner, _: [inner], range(17), 0)}, "at most 16 levels"),
    ],
)
def test_a_report_past_a_limit_is_excluded(capabilities, limit):
    parsed = reports.read(reports.Report(capabilities, STAMP), Service(1, "a@b", "az"), "20")
    (rejection,) = parsed.excluded.values()
    assert (parsed.pools, limit in str(rejection)) == ({}, True)

"""Our own environment has neither Nova nor Cinder."""

import pytest

from schedsvc.config.loading import ConfigError
from tests.bridge.cases import BLAZAR, compute_case, host
from tests.bridge.service_env import SITE
from tests.bridge.test_cinder_plugins import volume_case
from tests.snapshot.deciding import decide_case


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (
            compute_case(["RackFilter"], [host(0)], available=["example_site.filters.RackFilter"]),
            "available_filters: 'example_site.filters.RackFilter' needs the Python package nova,",
        ),
        (
            compute_case(["BlazarFilter"], [host(0)], available=[BLAZAR]),
            f"available_filters: '{BLAZAR}' needs the Python packages blazarnova and nova,",
        ),
        (
            compute_case([], [host(0)], available=[]),
            "weight_classes: 'example_site.weights.WearWeigher' needs the Python package nova,",
        ),
        (
            volume_case("TierFilter"),
            "scheduler_default_filters: 'TierFilter' needs the Python package cinder,",
        ),
    ],
)
def test_start_up_says_which_class_needs_which_package(monkeypatch, case, words):
    monkeypatch.syspath_prepend(SITE)
    with pytest.raises(ConfigError) as caught:
        decide_case(case)
    assert words in str(caught.value)

"""The manual's plugin works, and its page names every stock filter and weigher."""

import re
from importlib.metadata import entry_points
from pathlib import Path

from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.host_cache import HostCache
from schedsvc.compute.request import ComputeRequest, Flavor
from schedsvc.compute.selector import HostSelector
from schedsvc.config import compute
from schedsvc.engine.policy import Policy

DOCS = Path(__file__).parents[2] / "docs"


def test_the_example_filter_works():
    defined = {}
    exec(re.search(r"```python\n(.*?)```", (DOCS / "plugins.md").read_text(), re.DOTALL)[1], defined)
    host_cache = HostCache({})
    for rack in ("r1", "r2"):
        host_cache.put(Host(rack, rack, rack, aggregates=(Aggregate(rack, {"rack": rack}),)))
    planner = HostSelector(
        Policy([("RackFilter", defined["RackFilter"]({"rack_key": "rack"}))], []), host_cache
    )

    def passing(extra_specs):
        return [
            host.name for host in planner.plan(ComputeRequest(Flavor(extra_specs=extra_specs)), ["s"]).passing
        ]

    assert (passing({}), passing({"site:rack": "r2"})) == (["r1", "r2"], ["r2"])


def test_every_compute_plugin_is_in_the_manual():
    text = "".join((DOCS / f"{page}.md").read_text() for page in ("compute-filters", "numa-pci", "classic"))
    names = [*entry_points(group=compute.FILTERS).names, *entry_points(group=compute.WEIGHERS).names]
    assert len(names) > 30
    assert [name for name in names if name not in text] == []

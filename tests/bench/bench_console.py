"""The console's pages on 10,000 hosts, against the same pages on 100."""

import json
import statistics
import time

import pytest

from tests.console.running import Console
from tests.lab.basics import wait_for
from tests.lab.processes import Lab
from tests.planner.random_clouds import RandomCloud

pytestmark = pytest.mark.timeout(3600)

TURNS = 30
PATHS = (
    *("/", "/hosts", "/hosts?order=fullest", "/hosts?state=up&order=fullest", "/hosts/cmp7", "/capacity"),
    *("/what-if", "/search?q=cmp7", "/api/v1/hosts", "/metrics"),
)


def test_pages(tmp_path):
    with Lab(tmp_path / "small") as small_lab, Lab(tmp_path / "large") as large_lab:
        consoles = []
        for lab, hosts in ((small_lab, 100), (large_lab, 10_000)):
            (path := lab.folder / "cloud.json").write_text(
                json.dumps(RandomCloud(1, hosts, 0.75, scale=4).snapshot())
            )
            consoles.append(console := Console(lab, "--snapshot", path, "--refresh", 3600))
            began = time.monotonic()
            wait_for("capacity", lambda: console.request("/capacity").status == 200, 900, 1)
            seconds, mib = time.monotonic() - began, console.process.rss_mib()
            print(f"\n{hosts:,} hosts: ready in {seconds:.0f} s, and the web process has {mib:.0f} MiB")
        for path in PATHS:
            times = ([], [])
            for _ in range(TURNS):
                for console, taken in zip(consoles, times, strict=True):
                    began = time.perf_counter()
                    assert console.request(path).status == 200
                    taken.append(time.perf_counter() - began)
            small, large = (1000 * statistics.median(taken) for taken in times)
            print(f"{path}: {small:.1f} ms and {large:.1f} ms, {large / small:.1f}x")

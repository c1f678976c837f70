"""Packing beside stock's spreading and stacking, on public traces. They are not part of this repository.

Set SCHEDSVC_TEST_TRACES to a folder with the files that docs/operate/packing.md describes.
"""

import csv
import gzip
import json
import math
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

from schedsvc.frontends import case_files, offline
from schedsvc.replay import history_file
from schedsvc.replay.run import Replay, fleet_of
from schedsvc.replay.tuning import Tuner
from schedsvc.snapshot.history import Ask, Membership, Row
from tests.cli.samples import host
from tests.compute.hardware.objects import cell, topology

pytestmark = [
    pytest.mark.timeout(7200),
    pytest.mark.skipif("SCHEDSVC_TEST_TRACES" not in os.environ, reason="SCHEDSVC_TEST_TRACES is not set"),
]

TRACES = Path(os.environ.get("SCHEDSVC_TEST_TRACES", ""))
SETTINGS = {
    "spreading": "",
    "stacking": "[filter_scheduler]\n"
    + "".join(f"{n}_weight_multiplier = -1\n" for n in ("ram", "cpu", "disk")),
    "packing": (Path(__file__).parents[2] / "etc/packing.conf").read_text(),
}
SHAPES = [(40, 112), (32, 128), (24, 128), (64, 192), (96, 384), (48, 96)]
NUMA_FILTERS = "ComputeFilter,ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter,NUMATopologyFilter"


def open_fleet(snapshot, settings):
    with NamedTemporaryFile("w") as file:
        print(SETTINGS[settings], file=file, flush=True)
        sandbox = offline.sandbox(snapshot, [file.name])
    sandbox.assume_inventories()
    return fleet_of(sandbox, {})


def azure_rows():
    return history_file.read(case_files.read_bytes(str(TRACES / "azure-2017.csv.gz")), "compute").rows


def uniform(count, vcpus, memory_gb):
    return {"service": "compute", "hosts": [host(f"h{n}", vcpus, memory_gb * 1024) for n in range(count)]}


def fewest_hosts(shape):
    rows = azure_rows()
    return Tuner(lambda _: open_fleet(uniform(1, *shape), "spreading"), rows, len(rows), 0, 0).fewest_hosts


def replay_azure(job):
    shape, count, settings = job
    return Replay(open_fleet(uniform(count, *shape), settings), azure_rows(), 0, 0).run("")[1]


def test_azure():
    with ProcessPoolExecutor() as pool:
        fewest = dict(zip(SHAPES, pool.map(fewest_hosts, SHAPES), strict=True))
        for share in (1, 0.88):
            counts = {shape: math.ceil(share * count) for shape, count in fewest.items()}
            jobs = [(shape, counts[shape], settings) for shape, settings in product(SHAPES, SETTINGS)]
            results = dict(zip(jobs, pool.map(replay_azure, jobs), strict=True))
            print(f"\nAt {share:.0%} of the fewest hosts: vCPUs refused, empty hosts, most builds at once")
            for shape, count in counts.items():
                each = {settings: results[shape, count, settings] for settings in SETTINGS}
                cells = (
                    f"{name} {r.refused_share:.2%} {r.mean_empty_hosts:.0f} {r.most_builds_at_once}"
                    for name, r in each.items()
                )
                print(f"{count} of {shape[0]} vCPUs and {shape[1]} GB: {'; '.join(cells)}", flush=True)
            sums = {s: sum(r.refused_amount for job, r in results.items() if job[2] == s) for s in SETTINGS}
            print(
                f"in all {sums}: {sums['packing'] / min(sums['spreading'], sums['stacking']):.2f}x the better"
            )


def table(name):
    with gzip.open(TRACES / name, "rt") as file:
        return list(csv.DictReader(file))


def huawei_host(row):
    sizes = [(int(row[f"cell{n}_vcpus"]), 1024 * int(row[f"cell{n}_memory_gb"])) for n in (0, 1)]
    cells = [cell(n, vcpus, memory=memory) for n, (vcpus, memory) in enumerate(sizes)]
    totals = map(sum, zip(*sizes, strict=True))
    return host(row["host"], *totals, numa_topology=topology(*cells))


def huawei_row(row):
    """The data's third policy, `fault_domain`, has no counterpart in Nova and is left out."""
    specs = json.dumps({"hw:numa_nodes": row["numa_nodes"]})
    ask = Ask(vcpus=int(row["vcpus"]), memory_mb=1024 * int(row["memory_gb"]), extra_specs=specs)
    policy = row["policy"] if row["policy"] in ("affinity", "anti-affinity") else None
    return Row(0, math.inf, ask, Membership(f"{policy} {row['group']}", policy) if policy else None)


def replay_huawei(job):
    number, count, settings = job
    hosts = list(map(huawei_host, table("huawei-hosts.csv.gz")[:count]))
    conf = {"filter_scheduler": {"enabled_filters": NUMA_FILTERS}}
    rows = list(map(huawei_row, table(f"huawei-requests-{number}.csv.gz")))
    fleet = open_fleet({"service": "compute", "hosts": hosts, "conf": conf}, settings)
    result = Replay(fleet, rows, 0, 0).run("")[1]
    return result.requested_amount - result.refused_amount


def test_huawei():
    jobs = list(product((1, 2, 3), (300, 600), SETTINGS))
    with ProcessPoolExecutor() as pool:
        placed = dict(zip(jobs, pool.map(replay_huawei, jobs), strict=True))
    print()
    for number, count in dict.fromkeys(job[:2] for job in jobs):
        cells = (f"{settings} {placed[number, count, settings]:,}" for settings in SETTINGS)
        print(f"Requests {number} on {count} hosts, vCPUs placed: {'; '.join(cells)}")

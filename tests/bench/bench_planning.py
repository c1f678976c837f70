"""`capacity` and `plan drain`, from reading the file to printing, against the engine's rate at that size."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.bench import bench_engine
from tests.planner.random_clouds import RandomCloud

pytestmark = pytest.mark.timeout(3600)

SCHEDSVC = Path(sys.executable).with_name("schedsvc")
DRAINED = [f"cmp{number}" for number in range(20)]


def write_snapshot(path, hosts):
    """It is written as a live cloud's would be, with each server's project and allocations."""
    cloud = RandomCloud(1, hosts, 0.75, scale=4)
    snapshot = cloud.snapshot(with_allocations=True)
    path.write_text(json.dumps(snapshot))
    return sum(len(host.servers) for host in cloud.hosts)


def run(folder, *argv):
    """Return the command's output, its CPU seconds and its peak MiB."""
    with (folder / "output.json").open("w+") as output:
        process = subprocess.Popen([SCHEDSVC, *argv, "--json"], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0
        output.seek(0)
        return json.load(output), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def test_planning(tmp_path):
    rate, _ = bench_engine.measure(bench_engine.servers, 1000)
    print(f"\nThe engine makes {rate:.0f} decisions per CPU second on 1,000 hosts")
    seconds = {}
    for hosts in (1000, 10_000):
        # Another process draws the cloud, because a child starts with its parent's peak memory.
        path = str(tmp_path / "cloud.json")
        script = f"from {__name__} import *; print(write_snapshot(Path({path!r}), {hosts}))"
        servers = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
        for name, argv in (("capacity", ["capacity"]), ("drain", ["plan", "drain", *DRAINED])):
            result, seconds[name, hosts], mib = run(tmp_path, *argv, "--snapshot", tmp_path / "cloud.json")
            if name == "drain":
                assert sum(len(wave["emptied"]) for wave in result["waves"]) == len(DRAINED)
            else:
                assert len(result["unsafe_hosts"]) < hosts / 20
            print(
                f"{name}, {hosts:,} hosts and {servers:,} servers: {seconds[name, hosts]:.1f} CPU s, "
                f"as much as {seconds[name, hosts] * rate:,.0f} decisions and "
                f"{seconds[name, hosts] / seconds[name, 1000]:.1f}x that of 1,000 hosts; {mib:,.0f} MiB"
            )

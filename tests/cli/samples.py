"""Small cases and snapshots."""

from pathlib import Path

from tests.lab.cinder.messages import pool

CASES = Path(__file__).parents[1] / "cases"


def volume_case(*pools, size=10, specs=None, **more):
    hosts = [{"host": "node@san", "capabilities": {"pools": list(pools or [pool()])}}]
    request = {"size": size, "volume_type": {"name": "gold", "extra_specs": specs or {}}}
    return {"service": "volume", "hosts": hosts, "request": request, **more}


def host(name, vcpus=8, memory_mb=16384, **more):
    disk = {"local_gb": 1000, "free_disk_gb": 1000}
    sizes = {"vcpus": vcpus, "memory_mb": memory_mb, "free_ram_mb": memory_mb, **disk}
    return {"host": name, **sizes, "cpu_allocation_ratio": 1.0, **more}


def flavor(vcpus=2, memory_mb=1024, **extra_specs):
    return {"name": "small", "vcpus": vcpus, "memory_mb": memory_mb, "root_gb": 1, "extra_specs": extra_specs}


def compute_case(*hosts, request=None, **more):
    return {
        "service": "compute",
        "hosts": list(hosts),
        "request": {"flavor": flavor(), **(request or {})},
        **more,
    }

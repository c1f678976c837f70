"""Test a filter or weigher on sample hosts, with no running service. See docs/extend/plugins.md."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import numpy as np
from oslo_config import cfg

from schedsvc.compute import reading
from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.query import request_spec
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, Accept, Filter, Plugin, Rejection, Weigher
from schedsvc.engine.fleet import Fleet, H, Hosts
from schedsvc.engine.text import quoted
from schedsvc.volume import reports, specs
from schedsvc.volume.pool import Pool, Service
from schedsvc.volume.request import VolumeRequest

__all__ = [
    "BrokenContract",
    "configured",
    "host",
    "pool",
    "server_request",
    "verdicts",
    "volume_request",
    "weights",
]

P = TypeVar("P", bound=Plugin[Any])

_PROJECT = "0" * 32
_RATIOS = {"cpu": 4.0, "ram": 1.0, "disk": 1.0}
_COLUMNS = {
    "vcpus": 32,
    "memory_mb": 131_072,
    "free_ram_mb": 131_072,
    "local_gb": 1000,
    "free_disk_gb": 1000,
    "hypervisor_type": "QEMU",
    "hypervisor_version": 8_002_000,
    "host_ip": "192.0.2.1",
    "cpu_info": {"arch": "x86_64"},
    "supported_instances": [["x86_64", "qemu", "hvm"], ["x86_64", "kvm", "hvm"]],
}
_CAPABILITIES = {
    "total_capacity_gb": 1000,
    "free_capacity_gb": 1000,
    "volume_backend_name": "sample",
    "vendor_name": "Sample",
    "driver_version": "1.0",
    "storage_protocol": "iSCSI",
}


class BrokenContract(Exception):
    """A plugin's method returned a value that the plugin interface does not allow."""


def host(name: str, aggregate: Mapping[str, str] | None = None, **columns: object) -> Host:
    """Return an empty compute host. If `aggregate` is given, it is in an aggregate with that metadata."""
    aggregates = (Aggregate("sample", aggregate),) if aggregate else ()
    return reading.read_host({**_COLUMNS, **columns, "host": name}, _RATIOS, aggregates=aggregates)


def pool(name: str, zone: str = "nova", **capabilities: object) -> Pool:
    """Return an empty pool of 1,000 GB. `name` has the form `node@backend#pool`."""
    backend, _, pool_name = name.partition("#")
    entry = {**_CAPABILITIES, **capabilities, "pool_name": pool_name or "pool"}
    report = reports.Report({"pools": [entry]}, datetime(2026, 1, 1))
    parsed = reports.read(report, Service(1, backend, zone), "20")
    for rejection in parsed.excluded.values():
        raise ValueError(f"{name}: {rejection}")
    return next(iter(parsed.pools.values()))


def server_request(
    extra_specs: Mapping[str, str] | None = None, image: Mapping[str, str] | None = None, **fields: object
) -> ComputeRequest:
    """Return a request for a small flavor. `image` holds image properties; `fields` go in the spec."""
    flavor = {"name": "sample", "vcpus": 2, "memory_mb": 2048, "root_gb": 10, "extra_specs": extra_specs}
    spec = {"flavor": flavor, "image": {"properties": image}, "project_id": _PROJECT, **fields}
    return request_spec.read_request(spec, request_spec.ApiSettings())


def volume_request(
    size: int = 1,
    extra_specs: Mapping[str, str] | None = None,
    hints: Mapping[str, object] | None = None,
    **properties: object,
) -> VolumeRequest:
    """Return a request to create a volume. `properties` are its fields, such as `availability_zone`."""
    volume = {"size": size, "project_id": _PROJECT, "metadata": {}, **properties}
    spec = {
        "volume_properties": volume,
        "resource_properties": volume,
        "volume_type": {"name": "sample", "extra_specs": dict(extra_specs or {})},
    }
    return specs.request("create_volume", spec, {"scheduler_hints": dict(hints or {})})


def configured(plugin: type[P], **values: object) -> P:
    """Return an instance of the plugin with these option values, and defaults for the rest."""
    conf = cfg.ConfigOpts()
    conf.register_opts(list(plugin.options))
    for name, value in values.items():
        conf.set_override(name, value)
    return plugin({option.dest: conf[option.dest] for option in plugin.options})


def _as_fleet(hosts: Iterable[H]) -> Hosts[H]:
    fleet: Fleet[H] = Fleet()
    for candidate in hosts:
        fleet.put(candidate)
    return fleet.hosts()


def verdicts(plugin: Filter[H, Any], hosts: Iterable[H], request: object) -> dict[str, Rejection | None]:
    """Return None or the rejection for each host. Unlike the service, this lets exceptions propagate."""
    fleet, prepared = _as_fleet(hosts), plugin.prepare(request)
    if prepared is SKIP or isinstance(prepared, Rejection):
        return {candidate.name: None if prepared is SKIP else prepared for candidate in fleet}
    screened = plugin.screen(fleet, prepared)
    results: dict[str, Rejection | None] = {}
    for candidate in fleet:
        verdict: object = plugin.check(candidate, prepared)
        if not (verdict is None or isinstance(verdict, Rejection | Accept | bool)):
            raise BrokenContract(f"check() returned {quoted(verdict)}, not None or a Rejection")
        verdict = Rejection("rejected") if verdict is False else verdict
        results[candidate.name] = verdict if isinstance(verdict, Rejection) else None
    if screened is not None and list(map(bool, screened)) != list(map(bool, results.values())):
        raise BrokenContract("screen() and check() reject different hosts")
    return results


def weights(plugin: Weigher[H, Any], hosts: Iterable[H], request: object) -> dict[str, float]:
    """Return the raw weight of each host, or an empty dict if the weigher skips the request."""
    fleet, prepared = _as_fleet(hosts), plugin.prepare(request)
    if prepared is SKIP or isinstance(prepared, Rejection):
        return {}
    results = {}
    for candidate in fleet:
        value: object = plugin.weigh(candidate, prepared)
        if not isinstance(value, int | float | np.number | np.bool_) or math.isnan(value):
            raise BrokenContract(f"weigh() returned {quoted(value)}, not a number")
        results[candidate.name] = float(value)
    for values in (plugin.weigh_all(fleet, prepared), plugin.multipliers(fleet)):
        if values is not None and len(values) != len(fleet):
            raise BrokenContract(
                f"weigh_all() or multipliers() gave {len(values)} values for {len(fleet)} hosts"
            )
    return results

"""Decide a volume case."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import Any

from schedsvc.cinder import specs
from schedsvc.cli.cases import CaseError, configuration, expect, optional
from schedsvc.cli.verdict import Verdict
from schedsvc.config.volume import load_policy
from schedsvc.engine.text import quoted
from schedsvc.volume.catalog import Catalog
from schedsvc.volume.placement import Placer
from schedsvc.volume.pool import Service
from schedsvc.volume.reports import Report
from schedsvc.volume.request import Facts, Home, VolumeRequest

_REPORTED_AT = datetime(2000, 1, 1)


def _catalog(case: dict[str, Any], default_ratio: str) -> Catalog:
    catalog, services = Catalog(default_ratio), dict[str, Service]()
    for index, entry in enumerate(expect(case.get("hosts"), list, "hosts")):
        where = f"hosts[{index}]"
        given = expect(entry, dict, where)
        service = Service(
            index,
            expect(given.get("host"), str, f"{where}.host"),
            optional(given.get("availability_zone"), str, f"{where}.availability_zone") or "nova",
            optional(given.get("cluster_name"), str, f"{where}.cluster_name") or None,
        )
        if services.setdefault(service.host, service) is not service:
            raise CaseError(f"{where}.host: {quoted(service.host)} is listed twice")
        catalog.set_report(service.backend, Report(given.get("capabilities"), _REPORTED_AT))
    catalog.set_services(services.values())
    return catalog


def _facts(case: dict[str, Any], hints: dict[str, Any]) -> Facts:
    homes = {}
    for volume_id, pool in optional(case.get("volumes"), dict, "volumes").items():
        homes[volume_id.lower()] = Home(expect(pool, str, f"volumes.{volume_id}"), pool)
    server_host = optional(case.get("servers"), dict, "servers").get(str(hints.get("local_to_instance")))
    return Facts(homes, Counter(home.host or "" for home in homes.values()), server_host)


def _request(case: dict[str, Any]) -> VolumeRequest:
    given = expect(case.get("request"), dict, "request")
    volume_type = optional(given.get("volume_type"), dict, "request.volume_type")
    hints = optional(given.get("scheduler_hints"), dict, "request.scheduler_hints")
    zone = optional(given.get("availability_zone"), str, "request.availability_zone")
    # In a cloud, cinder-api fills the zones in.
    listed = (specs.extra_specs(volume_type).get("RESKEY:availability_zones") or "").split(",")
    spec = {
        "volume_properties": {**given, "size": specs.size(given.get("size"), "request.size")},
        "volume_type": volume_type,
        "availability_zones": [zone] if zone else [each.strip() for each in listed if each.strip()],
    }
    request = specs.request("create_volume", spec, {"scheduler_hints": hints})
    return replace(request, facts=_facts(case, hints), seed=abs(optional(case.get("seed"), int, "seed")))


def decide(case: dict[str, Any]) -> Verdict:
    with configuration(case) as conf:
        policy = load_policy(conf)
        catalog = _catalog(case, conf.max_over_subscription_ratio)
    decision = Placer(policy, catalog.fleet.hosts()).place(_request(case))
    record = replace(decision.record, absent=catalog.absent())
    return Verdict("pool", sorted(pool.name for pool in decision.passing), record)

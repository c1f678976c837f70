"""Decide a compute case."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from schedsvc.cli.cases import CaseError, configuration, expect, optional
from schedsvc.cli.verdict import Verdict
from schedsvc.compute import reading
from schedsvc.compute.census import Census
from schedsvc.compute.host import ComputeService
from schedsvc.compute.planning import Plan, Planner
from schedsvc.compute.request import ComputeFacts, ComputeRequest
from schedsvc.config import compute
from schedsvc.engine.text import quoted

_NEW_SERVER = "(new server)"


def _service(given: Mapping[str, Any]) -> ComputeService:
    forced_down = bool(given.get("forced_down"))
    return ComputeService(
        disabled=bool(given.get("disabled")),
        disabled_reason=reading.text(given.get("disabled_reason"), "service.disabled_reason"),
        forced_down=forced_down,
        up=bool(given.get("up", True)) and not forced_down,
    )


def _servers(given: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Each entry of `instances` is an id, or an object with `uuid`, `flavor_id` and `image_properties`."""
    entries = [
        {"uuid": entry} if isinstance(entry, str) else reading.mapping(entry, "instances")
        for entry in reading.listed(given.get("instances"), "instances")
    ]
    return {str(entry.get("uuid")): entry for entry in entries}


def populate(
    census: Census, case: dict[str, Any], request: ComputeRequest, ratios: Mapping[str, float]
) -> ComputeFacts:
    whereabouts: dict[str, set[str]] = defaultdict(set)
    residents: dict[str, dict[str, object]] = defaultdict(dict)
    shared: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for index, entry in enumerate(expect(case.get("hosts"), list, "hosts")):
        given = expect(entry, dict, f"hosts[{index}]")
        try:
            service = _service(reading.mapping(given.get("service"), "service"))
            aggregates = reading.read_aggregates(given.get("aggregates"))
            cell = reading.text(given.get("cell"), "cell") or ""
            host = reading.read_host(given, ratios, service, aggregates, cell)
            for server, details in _servers(given).items():
                whereabouts[server].add(host.host)
                residents[host.host][server] = details.get("flavor_id")
                properties = reading.mapping(details.get("image_properties"), "instances.image_properties")
                for key, value in request.image.properties.items():
                    shared[host.host][key] += key in properties and str(properties[key]) == str(value)
        except reading.BadField as error:
            raise CaseError(f"hosts[{index}].{error}") from None
        if host.name in census.reported:
            raise CaseError(f"hosts[{index}].host: {quoted(host.name)} is listed twice")
        census.put(host)
    return ComputeFacts(dict(whereabouts), dict(residents), dict(shared))


def plan(case: dict[str, Any], servers: list[str] | None = None, alternates: int = 0) -> Plan:
    try:
        request = reading.read_request(expect(case.get("request"), dict, "request"))
    except reading.BadField as error:
        raise CaseError(f"request.{error}") from None
    with configuration(case) as conf:
        policy = compute.load_policy(conf)
        census = Census(compute.hardware_settings(conf))
        facts = populate(census, case, request, compute.default_ratios(conf))
        request = replace(request, facts=facts, seed=abs(optional(case.get("seed"), int, "seed")))
        return Planner(policy, census).plan(request, servers or [request.server or _NEW_SERVER], alternates)


def decide(case: dict[str, Any]) -> Verdict:
    made = plan(case)
    return Verdict("host", sorted(host.name for host in made.passing), made.refusal or made.picks[0].record)

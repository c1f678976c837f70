"""Diagnose why a server was refused, also considering the hosts that are out of service."""

from dataclasses import replace

from schedsvc.compute import selector
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.selector import ComputePolicy, HostChoices
from schedsvc.engine.diagnosis import Filters, diagnose
from schedsvc.engine.record import Record
from schedsvc.engine.requirements import Rejected


def diagnosed(
    choices: HostChoices, policy: ComputePolicy, host_cache: HostCache, before: Filters = ()
) -> Record:
    """Return the refusal's record with a diagnosis added, and leave the host cache unchanged.

    `before` holds filters that represent the stages before the policy's own, such as Placement.
    """
    assert choices.refusal is not None
    assert choices.refused is not None
    request, key = replace(choices.refused, terms={}), object()
    assumed: dict[str, list[tuple[object, int]]] = {}
    for index, pick in enumerate(choices.picks):
        assumed.setdefault(pick.chosen.host.name, []).append((key, index))
        host_cache.assume(
            pick.chosen.host.name, (key, index), AssumedUsage.of(pick.request, pick.chosen.candidate)
        )
    try:
        fleets = [host_cache.fleet.hosts(), host_cache.last_seen.hosts()]
        filters = [("", Rejected(host_cache.excluded)), *before]
        for hosts in fleets:
            for stage, allowed, rejection in selector.host_restrictions(request, hosts):
                filters.append((stage, Rejected({host.name: rejection for host in hosts.where(~allowed)})))
        filters += [(name, plugin) for name, plugin in policy.filters if selector.applies(plugin, request)]
        return replace(choices.refusal, diagnosis=diagnose(choices.refusal, fleets, filters, request, "host"))
    finally:
        for name, keys in assumed.items():
            host_cache.forget(name, *keys)

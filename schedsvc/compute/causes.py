"""Find the cause of a server's refusal, among the hosts that are out of service too."""

from dataclasses import replace

from schedsvc.compute import selector
from schedsvc.compute.host_cache import AssumedUsage, HostCache
from schedsvc.compute.selector import ComputePolicy, HostChoices
from schedsvc.engine.diagnosis import Filters, diagnose
from schedsvc.engine.record import Record
from schedsvc.engine.requirements import Rejected


def diagnosed(
    plan: HostChoices, policy: ComputePolicy, host_cache: HostCache, before: Filters = ()
) -> Record:
    """The record of a refused plan, with its diagnosis. The census is left as it was found.

    `before` stands for whatever admitted hosts to the filters, such as Placement.
    """
    assert plan.refusal is not None
    assert plan.refused is not None
    request, key = replace(plan.refused, terms={}), object()
    charged: dict[str, list[tuple[object, int]]] = {}
    for turn, pick in enumerate(plan.picks):
        charged.setdefault(pick.chosen.host.name, []).append((key, turn))
        host_cache.charge(
            pick.chosen.host.name, (key, turn), AssumedUsage.of(pick.request, pick.chosen.candidate)
        )
    try:
        fleets = [host_cache.fleet.hosts(), host_cache.last_seen.hosts()]
        filters = [("", Rejected(host_cache.excluded)), *before]
        for hosts in fleets:
            for stage, wanted, why in selector.named_by(request, hosts):
                filters.append((stage, Rejected({host.name: why for host in hosts.where(~wanted)})))
        filters += [(name, plugin) for name, plugin in policy.filters if selector.applies(plugin, request)]
        return replace(plan.refusal, diagnosis=diagnose(plan.refusal, fleets, filters, request, "host"))
    finally:
        for name, keys in charged.items():
            host_cache.discharge(name, *keys)

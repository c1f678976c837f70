"""Requests that the cloud's own release of Nova places."""

import pytest

from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost
from tests.lab.nova.specs import flavor


def test_a_vtpm_needs_the_traits_for_secrets_only_from_the_release_that_has_them(sim):
    sim.reset(1)
    sim.placement.add(sim.nodes["sim1"], "traits", "COMPUTE_SECURITY_TPM_2_0", "COMPUTE_SECURITY_TPM_TIS")
    sim.update("services", "sim1", version=68)
    sim.start_scheduler({"schedsvc": {"state_max_age": 0}})
    with_tpm = flavor({"hw:tpm_version": "2.0"})
    assert sim.conductor.select(flavor=with_tpm).host == "sim1"
    conductor = {"host": "controller", "binary": "nova-conductor", "report_count": 0, "deleted": 0}
    sim.insert("cell1", "services", {**conductor, "version": 72})
    with pytest.raises(NoValidHost):
        sim.conductor.select(flavor=with_tpm)


def test_a_vtpm_needs_its_model_once_a_compute_of_2024_reports_one(sim):
    sim.reset(2)
    for name in sim.nodes:
        sim.placement.add(sim.nodes[name], "traits", "COMPUTE_SECURITY_TPM_2_0")
        sim.update("services", name, version=67)
    sim.start_scheduler()
    with_crb = flavor({"hw:tpm_version": "2.0", "hw:tpm_model": "tpm-crb"})
    sim.conductor.select(flavor=with_crb)
    sim.placement.add(sim.nodes["sim2"], "traits", "COMPUTE_SECURITY_TPM_TIS")
    with pytest.raises(NoValidHost):
        sim.conductor.select(flavor=with_crb)
    assert sim.conductor.select(flavor=flavor({"hw:tpm_version": "2.0"})).host == "sim2"


def test_placements_limit_does_not_hide_the_host_of_a_group_or_a_hint(sim):
    sim.reset(3)
    for name, devices in {"sim1": 8, "sim2": 8, "sim3": 3}.items():
        for number in range(devices):
            sim.placement.make_provider(f"{name}_{number}", {"VGPU": 4}, sim.nodes[name])
    plugins = {"enabled_filters": "SameHostFilter", "weight_classes": "ServerGroupSoftAffinityWeigher"}
    sim.start_scheduler({"scheduler": {"max_placement_results": 1}, "filter_scheduler": plugins})
    peer = sim.conductor.select(force_hosts=["sim3"])
    sim.land(peer)
    three = flavor({"group_policy": "isolate", **{f"resources{n}:VGPU": "1" for n in "123"}})
    group = specs.group("soft-affinity", members=[peer.server])
    before = sim.lab["placement"].log().count("limit=")
    assert sim.conductor.select(flavor=three, instance_group=group).host == "sim3"
    assert sim.conductor.select(flavor=three, scheduler_hints={"same_host": [peer.server]}).host == "sim3"
    assert sim.lab["placement"].log().count("limit=") == before

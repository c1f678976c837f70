"""What packing learns in a running daemon reaches the next daemon, dry runs and snapshots."""

import json
import signal

from tests.lab.cinder.messages import pool
from tests.lab.cinder.rig import BACKEND
from tests.lab.nova import specs

PACKING = {"schedsvc": {"compute_weighers": "PackingWeigher", "volume_weighers": "PackingWeigher"}}


def test_nova_keeps_scarce_hosts_free_after_a_reload_and_a_restart(sim, schedsvc):
    sim.reset(4)
    sim.placement("PUT", "/traits/CUSTOM_SSD")
    sim.placement.add(sim.nodes["sim1"], "traits", "CUSTOM_SSD")
    sim.placement.make_provider("gpu", {"VGPU": 4}, sim.nodes["sim2"])
    daemon = sim.start_scheduler(PACKING)
    assert sim.conductor.select(flavor=specs.flavor({"trait:CUSTOM_SSD": "required"})).host == "sim1"
    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log("Weighers, from", count=2)
    assert daemon.stop() in (0, None)

    conf = ("--config-file", sim.lab.folder / "scheduler.conf")
    ((kind, _),) = json.loads(schedsvc("snapshot", *conf).out)["plugin_state"]["PackingWeigher"]
    assert kind["traits"] == ["CUSTOM_SSD"]
    assert schedsvc("try", "--vcpus", 1, "--ram", 512, "--json", *conf).json["chosen"] == "sim3"
    sim.start_scheduler(PACKING)
    assert [sim.conductor.select().host for _ in range(3)] == ["sim3"] * 3


def test_cinder_learns_from_refused_volumes_too(cinder_rig):
    rig = cinder_rig
    rig.start(PACKING, free=10)
    for volume in rig.create(5, size=64):
        rig.await_status(volume, "error")
    rig.lab["scheduler"].stop()
    rig.scheduler(PACKING)
    rig.report(BACKEND, pool("a", 64), pool("b", 80))
    rig.await_casts(small := rig.create(size=10))
    assert rig.rows.all("volumes", id=small[0]["id"])[0].host == f"{BACKEND}#b"

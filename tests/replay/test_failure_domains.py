import json
from concurrent.futures import ThreadPoolExecutor

from tests.cli.samples import compute_case, flavor, host
from tests.lab.cinder.messages import pool
from tests.lab.cinder.rig import BACKEND
from tests.lab.nova import specs
from tests.lab.nova.conductor import NoValidHost
from tests.replay.clouds import as_csv, hosts, pools
from tests.replay.test_replay import server

FIRST, SECOND = (f"{n}" * 8 + "-0000-4000-8000-000000000000" for n in "ab")
APART = {"different_failure_domain": ["True"]}
FILTER = {"schedsvc": {"compute_filters": "FailureDomainFilter", "volume_filters": "FailureDomainFilter"}}


def in_rack(name, key="failure_domain", **more):
    return host(name, aggregates=[{"name": name[0], "metadata": {key: name[0]}}], **more)


def member(hints=None, policy="soft-anti-affinity"):
    return server(1, server_group="g", group_policy=policy, hints=json.dumps(hints or {}))


def test_the_filter_applies_only_under_the_hint(replay):
    snapshot = hosts(host("none"), *map(in_rack, ("a1", "a2", "b1")), conf=FILTER)
    result = replay(snapshot, as_csv([member(APART)] * 3))
    assert result.hosts == ["a1", "b1", ""]
    assert "blocked by anti-affinity" in result.text
    for hints in (None, {"different_failure_domain": "false"}):
        assert replay(snapshot, as_csv([member(hints)] * 3)).hosts == ["none", "a1", "a2"]
    alone = [server(1, hints=json.dumps(APART))]
    assert replay(snapshot, as_csv(alone)).hosts == ["none"]


def test_the_weigher_evens_a_group_out_over_any_key(replay):
    conf = {"schedsvc": {"compute_weighers": "FailureDomainWeigher", "failure_domain_key": "row"}}
    snapshot = hosts(*(in_rack(name, "row") for name in ("a1", "a2", "b1")), host("none"), conf=conf)
    assert replay(snapshot, as_csv([member()] * 6)).hosts == ["a1", "b1", "none"] * 2
    assert replay(snapshot, as_csv([member(policy="soft-affinity")] * 2)).hosts == ["a1"] * 2


def test_a_server_on_a_host_that_is_out_of_service_still_takes_its_domain(schedsvc, saved):
    disabled = in_rack("a1", instances=[FIRST], service={"disabled": True})
    request = {"scheduler_hints": {"different_failure_domain": FIRST}}
    case = compute_case(disabled, in_rack("a2"), request=request)
    case["conf"] = {"schedsvc": {"compute_filters": "ComputeFilter,FailureDomainFilter"}}
    text = schedsvc("decide", saved(case)).text
    assert "a2 is in the failure domain a, which already has 1 related server" in text


def test_a_plan_moves_a_member_only_within_its_domain_or_to_a_free_one(schedsvc, saved):
    def holding(name, server_id):
        return in_rack(name, instances=[{"uuid": server_id, "flavor": "small", "scheduler_hints": APART}])

    group = {"uuid": "g", "policy": "soft-anti-affinity", "members": [FIRST, SECOND]}
    entries = holding("a1", FIRST), holding("b1", SECOND), in_rack("b2"), in_rack("a2")
    for count, moves in ((4, ["a2"]), (3, [])):
        case = hosts(*entries[:count], conf=FILTER, flavors={"small": flavor()}, groups=[group])
        plan = schedsvc("plan", "drain", "a1", "--json", "--snapshot", saved(case)).json
        assert [move["to"] for wave in plan["waves"] for move in wave["moves"]] == moves


def test_volumes_under_the_hint(replay):
    entries = [
        pool(name, free, failure_domain=name[0]) for name, free in (("a1", 900), ("a2", 800), ("b1", 100))
    ]

    def volume(volume_id, *apart_from):
        hints = {"different_failure_domain": apart_from} if apart_from else {}
        return {"start": 1, "end": "", "size": 1, "id": volume_id, "hints": json.dumps(hints)}

    history = as_csv([volume(FIRST), volume(SECOND, FIRST), volume("", FIRST, SECOND), volume("", "true")])
    assert replay(pools(*entries, conf=FILTER), history).hosts == ["n@b#a1", "n@b#b1", "", ""]
    weighed = {"schedsvc": {"volume_weighers": "FailureDomainWeigher"}}
    assert replay(pools(*entries, conf=weighed), history).hosts == ["n@b#a1", "n@b#b1", "n@b#a1", "n@b#a1"]


def test_nova_replicas_count_each_others_servers_in_flight(sim):
    sim.reset(6)
    for rack in range(3):
        sim.aggregate([f"sim{2 * rack + 1}", f"sim{2 * rack + 2}"], failure_domain=f"rack{rack}")
    for name in ("scheduler", "scheduler2"):
        sim.start_scheduler(FILTER, name=name)

    def rack_of(group):
        try:
            return (int(sim.conductor.select(instance_group=group, scheduler_hints=APART).host[3:]) - 1) // 2
        except NoValidHost:
            return 9

    for _ in range(3):
        with ThreadPoolExecutor(4) as threads:
            assert sorted(threads.map(rack_of, [specs.group("soft-anti-affinity")] * 4)) == [0, 1, 2, 9]
    chosen = sim.conductor.select_many(
        3, instance_group=specs.group("soft-anti-affinity"), scheduler_hints=APART
    )
    assert sorted((int(each.host[3:]) - 1) // 2 for each in chosen) == [0, 1, 2]


def test_cinder_replicas_count_each_others_volumes_in_flight(cinder_rig):
    rig = cinder_rig
    rig.start(FILTER)
    rig.scheduler(FILTER, name="second")
    rig.report(
        BACKEND, *(pool(name, 900 - n, failure_domain=name[0]) for n, name in enumerate(("a1", "a2", "b1")))
    )
    (first,) = rig.create()
    rig.await_casts([first])
    others = rig.create(2, hints={"different_failure_domain": [first["id"]]})
    rig.await_casts([first, *others])
    placed = [rig.rows.all("volumes", id=each["id"])[0].host for each in (first, *others)]
    assert placed == [f"{BACKEND}#{name}" for name in ("a1", "b1", "b1")]

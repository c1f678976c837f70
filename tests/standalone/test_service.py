"""The life of a request: cast, claim, finish, hand back, redelivery."""

import re
from datetime import timedelta

import pytest

from schedsvc.standalone import cycle, state
from schedsvc.standalone.frontend import expire_claims
from schedsvc.store import decisions
from schedsvc.store.database import utcnow
from tests.lab.databases import sql
from tests.standalone.bench import SMALL, Refused, message, new_id, node, pool

BIG = {"name": "big", "vcpus": 1, "memory_mb": 8192}
NO_OVERCOMMIT = {"ram_allocation_ratio": 1}


@pytest.fixture
def clock(monkeypatch):
    """Moves the deciding thread's time to that many seconds from now."""
    return lambda seconds: monkeypatch.setattr(cycle, "utcnow", lambda: utcnow() + timedelta(seconds=seconds))


def test_each_kind_of_request_is_cast_to_its_topic_and_host(bench):
    b = bench().hosts("volume", v1=pool(volume_backend_name="lvm")).hosts("compute", c1=node())
    b.hosts("network", n1={})
    volume, server, network = b.volume(10, metadata={"for": "db"}), b.server(), b.network()
    assert [(c.queue, c.method, c.args["id"], c.args["attempt"]) for c in b.casts] == [
        ("volume.v1", "create_volume", volume["id"], 1),
        ("compute.c1", "run_instance", server["id"], 1),
        ("network.n1", "set_network_host", network["id"], 1),
    ]
    assert (b.casts[0].args["pool"], b.casts[0].args["size"], b.casts[1].args["node"]) == ("lvm", 10, "c1")
    assert b.casts[0].args["request"]["metadata"] == {"for": "db"}
    assert b.outcome(volume["id"]) == volume
    assert b.outcome("unheard-of") is None


def test_a_refusal_is_a_fault_with_its_cause_and_a_record(bench):
    b = bench().hosts("volume", v1=pool(100))
    refused = b.volume(101)
    assert (refused["state"], refused["fault"]["name"], b.casts) == ("fault", "NoValidHost", [])
    assert (
        "at most 100 GB even when empty, and the request needs 101"
        in b.outcome(refused["id"])["fault"]["message"]
    )
    placed = b.volume(100, id=refused["id"])
    assert placed["host"] == "v1"
    b.frontend.shared.recorder.drain(60)
    with b.engine.begin() as db:
        entries = decisions.about(db, refused["id"], 10)
    assert [(e.cause_code, e.chosen) for e in entries] == [("too_large", None), (None, "v1#_pool0")]


def test_select_destinations_only_answers(bench):
    b = bench().hosts("compute", c1=node(memory_mb=2048), c2=node(memory_mb=1536))
    request = {"ids": ["a", "b"], "flavor": SMALL}
    answer = b.send("select_destinations", {"topic": "compute", "request": request})
    assert [(each["id"], each["host"]) for each in answer] == [("a", "c1"), ("b", "c2")]
    assert (b.casts, b.claims, b.outcome("a")) == ([], 0, None)
    with pytest.raises(Refused, match=r"NoValidHost: too large, can never fit: .*\[RamFilter"):
        b.send("select_destinations", {"topic": "compute", "request": {"id": "a", "flavor": BIG}})


def test_replicas_count_each_others_claims(bench):
    one, two = bench(**NO_OVERCOMMIT), bench(**NO_OVERCOMMIT)
    one.hosts("volume", v1=pool(100)).hosts("compute", c1=node(memory_mb=4096))
    replicas = [one, two] * 6
    assert [r.volume(10)["state"] for r in replicas] == ["placed"] * 10 + ["fault"] * 2
    assert [r.server()["state"] for r in replicas] == ["placed"] * 4 + ["fault"] * 8


def test_a_report_that_does_not_show_the_work_leaves_its_claim(bench):
    b = bench().hosts("volume", v1=pool(100))
    b.volume(100)
    for _ in range(3):
        b.hosts("volume", v1=pool(100))
    assert b.volume(1)["state"] == "fault"


def test_a_report_that_lists_the_work_settles_its_claim(bench):
    b = bench().hosts("volume", v1=pool()).hosts("compute", c1=node()).hosts("network", n1={})
    volume, server, network = b.volume(), b.server(), b.network()
    assert b.claims == 3
    b.hosts("volume", v1=pool(100, 90, volumes=[volume["id"]]))
    b.hosts("compute", c1=node(servers=[{"id": server["id"], "flavor": SMALL}]))
    b.hosts("network", n1={"networks": [network["id"]]})
    assert b.claims == 0
    assert b.state.fleet("compute").get("c1").free_ram_mb == 8192 - 1024


def test_finishing_with_a_report_settles_at_once(bench):
    b = bench().hosts("volume", v1=pool(100))
    volume = b.volume(60)
    b.send("finish_request", {"id": volume["id"], "host": "v1", "capabilities": pool(100, 40)})
    assert (b.claims, b.outcome(volume["id"])["state"]) == (0, "done")
    assert [b.volume(size)["state"] for size in (41, 40)] == ["fault", "placed"]


def test_finishing_alone_settles_at_the_second_report_and_a_refusal_waits_for_it(bench):
    b = bench({"schedsvc": {"claim_settle_timeout": 600}}).hosts("volume", v1=pool(100))
    volume = b.volume(60)
    b.send("finish_request", {"id": volume["id"], "host": "v1"})
    b.hosts("volume", v1=pool(100, 40))
    waiting = b.deliver(message("create_volume", {"request": {"id": "next", "size": 40}}))
    assert (b.step(waiting), b.claims, b.asked) == (False, 1, [("volume", "v1")])
    b.hosts("volume", v1=pool(100, 40))
    assert b.result(waiting)[0]["state"] == "placed"


def test_only_the_chosen_host_can_finish_or_hand_back(bench):
    b = bench().hosts("volume", v1=pool(100), v2=pool(50))
    volume = b.volume()
    with pytest.raises(Refused, match="is not placed on 'v2'"):
        b.send("finish_request", {"id": volume["id"], "host": "v2", "capabilities": pool()})
    assert b.hand_back({**volume, "host": "v2"}) == volume
    assert (b.claims, len(b.casts)) == (1, 1)


def test_work_that_nobody_finishes_counts_as_finished_after_claim_max_age(bench, clock):
    b = bench({"schedsvc": {"claim_max_age": 30}}).hosts("volume", v1=pool())
    b.volume()
    for seconds, unsettled in ((0, 0), (31, 1)):
        clock(seconds)
        b.frontend.queue.transact("expiry of claims", expire_claims)
        b.step(None)
        assert len(b.state.unsettled) == unsettled


@pytest.mark.parametrize(
    ("topic", "capabilities", "place"),
    [("volume", pool(), "volume"), ("compute", node(), "server"), ("network", {}, "network")],
)
class TestEachKind:
    def test_a_silent_host_is_down_until_it_reports(self, bench, clock, topic, capabilities, place):
        b = bench(service_down_time=600).hosts(topic, h1=capabilities)
        clock(500)
        assert getattr(b, place)()["host"] == "h1"
        clock(601)
        assert "service down" in (told := getattr(b, place)()["fault"]["message"])
        assert "(last report 20" in told
        clock(0)
        assert getattr(b.hosts(topic, h1=capabilities), place)()["host"] == "h1"

    def test_a_disabled_host_takes_nothing(self, bench, topic, capabilities, place):
        b = bench().hosts(topic, h1={**capabilities, "disabled": True, "disabled_reason": "new fans"})
        assert re.search(
            r"h1\S* is disabled \(new fans\)|h1: service disabled \(new fans\)",
            getattr(b, place)()["fault"]["message"],
        )

    def test_a_hand_back_goes_elsewhere_until_attempts_are_spent(self, bench, topic, capabilities, place):
        b = bench().hosts(topic, **dict.fromkeys(["h1", "h2", "h3", "h4"], capabilities))
        first = getattr(b, place)()
        third = b.hand_back(b.hand_back(first))
        assert b.hand_back(first) == third, "a repeated hand-back changes nothing"
        assert ([c.args["attempt"] for c in b.casts], b.claims) == ([1, 2, 3], 1)
        assert len({cast.queue for cast in b.casts}) == 3
        spent = b.hand_back(third)
        assert spent["fault"]["message"].startswith("all 3 scheduling attempts have failed")
        assert (len(b.casts), b.claims) == (3, 0)

    def test_a_hand_back_with_nowhere_else_to_go(self, bench, topic, capabilities, place):
        b = bench().hosts(topic, h1=capabilities)
        text = b.hand_back(getattr(b, place)())["fault"]["message"]
        assert "handed it back: broke" in text
        assert "already tried" in text
        assert b.claims == 0


def test_a_redelivery_is_cast_as_decided_and_claims_nothing_more(bench):
    one, two = bench().hosts("volume", v1=pool(100), v2=pool(95)), bench()
    args = {"request": {"id": "vol", "size": 50}}
    one.send("create_volume", args, message_id="m1")
    two.send("create_volume", args, message_id="m1", again=True)
    assert (two.casts, two.claims) == (one.casts, 1)
    back = {"id": "vol", "host": "v1", "attempt": 1}
    one.send("hand_back", back, message_id="m2")
    two.send("hand_back", back, message_id="m2", again=True)
    assert (two.casts, two.claims, two.casts[1].queue) == (one.casts, 1, "volume.v2")


def test_a_hand_back_that_cannot_be_carried_out_still_ends_the_request(bench):
    b = bench().hosts("volume", v1=pool(), v2=pool())
    volume = b.volume()
    b.send("hand_back", {"id": volume["id"], "host": volume["host"], "attempt": 1, "reason": 7}, call=False)
    assert ("reason must be text" in b.outcome(volume["id"])["fault"]["message"], b.claims) == (True, 0)


def test_a_request_that_killed_three_processes_is_a_fault(bench):
    b = bench().hosts("volume", v1=pool())
    b.frontend.redeliveries._set_crashes(["m1"], 3)
    b.send("create_volume", {"request": {"id": "vol", "size": 1}}, call=False, message_id="m1", again=True)
    assert ("crashed the scheduler 3 times" in b.outcome("vol")["fault"]["message"], b.casts) == (True, [])


def test_an_id_is_placed_once(bench):
    b = bench().hosts("volume", v1=pool())
    first = b.volume(10, id="vol")
    assert (b.volume(10, id="vol"), len(b.casts)) == (first, 1)
    with pytest.raises(Refused, match="InvalidRequest: id 'vol' is in use"):
        b.volume(20, id="vol")
    b.send("create_volume", {"request": {"id": "vol", "size": "lots"}}, call=False)
    assert b.outcome("vol") == first
    assert "request.size" in b.outcome("req-1")["fault"]["message"]


def test_a_set_is_placed_whole_or_not_at_all(bench):
    b = bench(**NO_OVERCOMMIT).hosts("volume", v1=pool(100), v2=pool(60)).hosts("compute", c1=node())
    refused = b.volumes(50, 50, 50, 50) + b.place("run_instance", ids=["a", "b"], flavor=BIG)
    assert {each["state"] for each in refused} == {"fault"}
    assert refused[0]["fault"]["message"].startswith("only 3 of 4 fit")
    assert (b.casts, b.claims) == ([], 0)
    assert [each["host"] for each in b.volumes(50, 50, 50)] == ["v1", "v2", "v1"]


def test_groups_and_hints_count_reported_servers_and_work_in_flight(bench):
    b = bench({"schedsvc": {"compute_filters": "ServerGroupAntiAffinityFilter,SameHostFilter"}})
    old = {"id": "old", "flavor": SMALL, "group": "web"}
    b.hosts("compute", c1=node(memory_mb=99999, servers=[old]), c2=node(), c3=node())
    apart = [b.server(instance_group={"uuid": "web", "policy": "anti-affinity"}) for _ in range(3)]
    assert {each["host"] for each in apart} == {"c2", "c3", None}
    assert b.server(scheduler_hints={"same_host": apart[0]["id"]})["host"] == apart[0]["host"]


def test_volume_hints_counts_and_locality_have_their_facts(bench):
    filters = "SameBackendFilter,DifferentBackendFilter,InstanceLocalityFilter"
    b = bench(scheduler_default_filters=filters, scheduler_default_weighers="VolumeNumberWeigher")
    old, server = new_id(), new_id()
    b.hosts("volume", **{"c1@lvm": pool(volumes=[old, new_id()]), "c2@lvm": pool()})
    b.hosts("compute", c1=node(servers=[{"id": server, "flavor": SMALL}]))
    first = b.volume()
    assert first["host"] == "c2@lvm"
    for hints in ({"same_host": [old]}, {"different_host": [first["id"]]}, {"local_to_instance": server}):
        assert b.volume(scheduler_hints=hints)["host"] == "c1@lvm"


def test_default_zone_and_type(bench):
    types = {"volume_type:fast": {"extra_spec": ["tier=ssd", "iops=>= 100"]}, "volume_type:any": {}}
    b = bench(types, default_availability_zone="east", default_volume_type="fast")
    b.hosts("volume", slow=pool(900, tier="hdd"), fast=pool(50, tier="ssd", iops=100))
    b.hosts("volume", far=pool(999, tier="ssd", iops=100, availability_zone="west"))
    b.hosts("compute", unzoned=node(), zoned=node(memory_mb=99999, availability_zone="west"))
    assert b.volume()["host"] == "fast"
    assert b.volume(volume_type="any")["host"] == "slow"
    assert b.volume(availability_zone="west")["host"] == "far"
    assert (b.server(availability_zone="east")["host"], b.server()["host"]) == ("unzoned", "zoned")


def test_a_restart_and_a_reader_see_stored_reports_and_claims(bench):
    first = bench().hosts("volume", v1=pool(100))
    first.volume(70)
    assert state.load(first.conf, first.engine).pool_cache.fleet.get("v1#_pool0").free_capacity_gb == 30
    restarted = bench()
    assert [restarted.volume(size)["state"] for size in (31, 30)] == ["fault", "placed"]


def test_a_refusal_waits_out_the_startup_grace(bench):
    b = bench({"schedsvc": {"startup_grace": 600}})
    waiting = b.deliver(message("create_volume", {"request": {"id": "early", "size": 1}}))
    assert not b.step(waiting)
    assert b.hosts("volume", v1=pool()).result(waiting)[0]["host"] == "v1"


def test_a_refusal_waits_for_reports_that_are_still_in_line(bench):
    b = bench({"schedsvc": {"batch_size": 1}})
    for host, free in (("full", 0), ("roomy", 100)):
        args = {"service_name": "volume", "host": host, "capabilities": pool(100, free)}
        b.scheduler.loop.receive(message("update_service_capabilities", args, call=False), None)
    assert b.volume()["host"] == "roomy"


def test_reload_takes_a_good_file_and_keeps_the_old_policy_after_a_bad_one(bench):
    b = bench().hosts("volume", large=pool(900), small=pool(100))
    b.rewrite({"DEFAULT": {"capacity_weight_multiplier": -1}})
    b.scheduler.reload()
    assert b.volume()["host"] == "small"
    b.rewrite({"DEFAULT": {"scheduler_default_filters": "NoSuchFilter"}})
    b.scheduler.reload()
    assert b.volume()["host"] == "small"


def test_no_token_is_stored(bench, tmp_path):
    b = bench().hosts("volume", v1=pool())
    b.hand_back(b.volume())
    b.frontend.shared.recorder.drain(60)
    assert sql(b.conf.database.connection, "SELECT id FROM schedsvc_requests")
    assert b"secret-token" not in (tmp_path / "schedsvc.db").read_bytes()

"""A parent and its child zones."""

from concurrent.futures import Future

import oslo_messaging
import pytest

from schedsvc.client import Client, NoValidHost
from tests.lab.basics import wait_for
from tests.standalone.bench import SMALL, Bench, Refused, message, node, pool
from tests.standalone.daemons import backends, jobs, serve, summary, volume_host, wait_for_hosts

PARENT = {"DEFAULT": {"scheduler_driver": "ChildZoneScheduler"}}


class Wire:
    """In place of a zone's RPC client and its threads: each call goes straight to a bench."""

    def __init__(self, child):
        self.child, self.silent, self.before_placing, self.queued = child, False, lambda: None, []

    def submit(self, work):
        future = Future()
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        return future

    def call(self, context, method, **args):
        if method in ("create_volume", "create_volumes", "run_instance"):
            self.before_placing()
        if self.silent:
            raise oslo_messaging.MessagingTimeout("no reply")
        try:
            return self.child.send(method, args, admin=context.get("is_admin"))
        except Refused as error:
            raise oslo_messaging.RemoteError(*str(error).split(": ", 1)) from None

    def cast(self, context, method, **args):
        self.queued.append((method, args))


@pytest.fixture
def zone(tmp_path):
    def make(name, *layers, **children):
        (tmp_path / name).mkdir(exist_ok=True)
        sections = {f"zone:{child}": {"scheduler_topic": child} for child in children}
        made = Bench(tmp_path / name, PARENT if children else {}, sections, *layers)
        made.zones = made.frontend.shared.zones
        made.wires = {child: Wire(bench) for child, bench in children.items()}
        for child, wire in made.wires.items():
            made.zones[child]._rpc = made.zones[child]._calls = made.zones[child]._polls = wire
        return made

    return make


def where(parent, outcome):
    found = parent.outcome(outcome["id"])
    return found["zone"], found["host"]


def test_the_best_hosts_of_all_zones_are_weighed_on_the_parents_scale(zone):
    # By its own weigher and scale, each child's best host scores the same.
    east = zone("east").hosts("volume", e1=pool(300), e2=pool(10))
    west = zone("west", {"DEFAULT": {"capacity_weight_multiplier": 1000}}).hosts(
        "volume", w1=pool(250), w2=pool(1)
    )
    parent = zone("parent", east=east, west=west).hosts("volume", p1=pool(220))
    places = [where(parent, parent.volume(100)) for _ in range(4)]
    assert places == [("east", "e1"), ("west", "w1"), (None, "p1"), ("east", "e1")]
    assert [(len(b.casts), b.claims) for b in (east, west, parent)] == [(2, 2), (1, 1), (1, 1)]


def test_servers_networks_and_questions_reach_a_grandchild(zone):
    leaf = zone("leaf").hosts("compute", big=node(memory_mb=99999)).hosts("network", idle={})
    middle = zone("middle", leaf=leaf).hosts("compute", medium=node(memory_mb=9999))
    parent = (
        zone("parent", middle=middle).hosts("compute", small=node()).hosts("network", busy={"networks": 1})
    )
    [answer] = parent.send(
        "select_destinations", {"topic": "compute", "request": {"id": "q", "flavor": SMALL}}
    )
    assert (answer["zone"], answer["host"], leaf.claims) == ("middle!leaf", "big", 0)
    servers = parent.place("run_instance", ids=["a", "b"], flavor=SMALL)
    assert [where(parent, each) for each in servers] == [("middle!leaf", "big")] * 2
    assert where(parent, parent.network()) == ("middle!leaf", "idle")


def test_an_affinity_group_is_not_split_over_zones(zone):
    parent = zone("parent", east=zone("east").hosts("compute", e1=node(memory_mb=8000)))
    parent.hosts("compute", p1=node())
    together = [parent.server(instance_group={"uuid": "g", "policy": "affinity"}) for _ in range(2)]
    assert [where(parent, each) for each in together] == [(None, "p1")] * 2
    assert where(parent, parent.server()) == ("east", "e1")


def test_a_zone_is_offline_after_three_failed_polls_in_a_row(zone):
    parent = zone("parent", east=zone("east").hosts("volume", e1=pool()))
    east, wire, seen = parent.zones["east"], parent.wires["east"], []
    for wire.silent in (True, True, False, True, True, True):
        east.poll()
        seen.append(east.online)
    assert seen == [True] * 5 + [False]
    wire.silent = False
    assert "zone east: zone offline" in parent.volume()["fault"]["message"]
    east.poll()
    assert where(parent, parent.volume()) == ("east", "e1")


def test_a_zone_that_filled_up_since_its_offer_declines_and_the_next_takes_it(zone):
    east, west = zone("east").hosts("volume", e1=pool(100)), zone("west").hosts("volume", w1=pool(60))
    parent = zone("parent", east=east, west=west)
    parent.wires["east"].before_placing = lambda: east.volume(100)
    assert where(parent, parent.volume(50)) == ("west", "w1")
    assert "zone west: zone has no host (full for now" in parent.volume(50)["fault"]["message"]


def test_a_zone_that_may_have_the_request_keeps_it(zone):
    east = zone("east").hosts("volume", e1=pool(100))
    parent = zone("parent", east=east).hosts("volume", p1=pool(50))
    wire = parent.wires["east"]
    wire.before_placing = lambda: setattr(wire, "silent", True)
    volume = parent.volume()
    assert (parent.outcome(volume["id"])["state"], parent.casts) == ("delegated", [])
    for _ in range(2):
        east.send(*wire.queued[0], call=False)
    wire.silent = False
    assert (where(parent, volume), len(east.casts)) == (("east", "e1"), 1)


def test_a_parent_that_crashes_in_mid_handover_goes_back_to_the_same_zone(zone):
    east, args = zone("east").hosts("volume", e1=pool(100)), {"request": {"id": "vol", "size": 90}}
    crashed = zone("parent", east=east).hosts("volume", p1=pool(95))
    receipt = crashed.deliver(message("create_volume", args, message_id="m1"))
    assert not crashed.step(receipt)
    east.send("create_volume", {**args, "depth": 1})
    restarted = zone("parent", east=east)
    restarted.send("create_volume", args, message_id="m1", again=True)
    assert (where(restarted, {"id": "vol"}), len(east.casts), restarted.casts) == (("east", "e1"), 1, [])


@pytest.mark.xdist_group("standalone")
def test_a_real_parent_with_two_child_zones_of_which_one_stops(lab, rabbitmq):
    home, away = rabbitmq.create("standalone"), rabbitmq.create("standalone")

    def start(name, url, *layers):
        return serve(lab, name, url, f"sqlite:///{lab.folder}/{name}.db", *layers)

    zones = {
        "zone:east": {"scheduler_topic": "east"},
        "zone:west": {"transport_url": away},
        "schedsvc": {"zone_poll_interval": 0.2, "zone_timeout": 3, "startup_grace": 0},
    }
    children = [start("east", home, {"DEFAULT": {"scheduler_topic": "east"}}), start("west", away)]
    stores = [
        backends(lab, "east-store", home, volume_host("e1", 300), topic="east"),
        backends(lab, "west-store", away, volume_host("w1", 250)),
        backends(lab, "own-store", home, volume_host("p1", 120)),
    ]
    for child in children:
        child.wait_for_log("Ready")
    parent = start("parent", home, PARENT, zones)
    parent.wait_for_log("Ready")
    for url, topic in ((home, "east"), (away, "schedsvc"), (home, "schedsvc")):
        with Client(url, topic=topic) as client:
            wait_for_hosts(client, 1, parent, *children, *stores)
    with Client(home) as client:

        def place():
            outcome = client.wait(client.create_volume({"size": 100}), done=True)
            return outcome.zone, outcome.host

        assert [place(), place()] == [("east", "e1"), ("west", "w1")]
        children[0].kill()
        parent.wait_for_log("Zone east is offline after 3 failed polls")
        assert summary(client)["zones"] == {"east": "offline", "west": "online"}
        assert [place(), place()] == [("west", "w1"), (None, "p1")]
        with pytest.raises(NoValidHost, match="zone east: zone offline"):
            client.select_destinations("volume", {"size": 100})
        children[0].start()
        wait_for("east's return", lambda: summary(client)["zones"]["east"] == "online", alive=[parent])
        assert place() == ("east", "e1")
    assert [len(jobs(store)) for store in stores] == [2, 2, 1]

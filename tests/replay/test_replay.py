import json
import random
from collections import Counter

import pytest

from tests.cli.samples import host
from tests.compute.hardware import objects
from tests.lab.basics import write_ini
from tests.lab.cinder.messages import pool
from tests.replay.clouds import PACKING, as_csv, hosts, pools, random_rows, uniform

HARDWARE = {"filter_scheduler": {"enabled_filters": "NUMATopologyFilter,PciPassthroughFilter"}}
ALIAS = {"pci": {"alias": [{"name": "gpu", "vendor_id": "8086", "product_id": "1520"}]}}


def server(start, end="", vcpus=1, memory_mb=512, specs=None, **more):
    extra = {"extra_specs": json.dumps(specs)} if specs else {}
    return {"start": start, "end": end, "vcpus": vcpus, "memory_mb": memory_mb, **extra, **more}


def test_what_ends_at_or_before_a_start_is_gone_by_then(replay):
    rows = [server(0, 10, 8), server(9, 20, 8), server(10, 10, 8), server(10, "", 8), server(99, "", 8)]
    result = replay(hosts(host("a")), as_csv(rows), "--json")
    assert result.hosts == ["a", "", "a", "a", ""]
    (run,) = result.json["runs"]
    assert (run["placed"], run["refused"], run["first_refusal"]) == (3, 2, 2)
    assert run["causes"] == {"full for now (not enough room): VCPU": 2}
    assert (run["history"]["requested_amount"], run["history"]["refused_amount"]) == (40, 16)
    assert run["history"]["flavors"] == [{"flavor": "8 vCPU, 512 MB", "requested": 5, "refused": 2}]


@pytest.mark.parametrize("options", [(), PACKING], ids=["default", "packing"])
def test_no_decision_depends_on_a_later_row_or_on_an_end(replay, options):
    rows, dice = random_rows(1, 300), random.Random(2)
    whole = replay(uniform(8), as_csv(rows), *options).hosts
    assert 0 < whole.count("") < 100
    for known in (40, 150):
        now = rows[known - 1]["start"]
        # Every end that is still to come changes, and so does every later row.
        earlier = [{**row, "end": now + dice.randint(1, 99)} if row["end"] > now else row for row in rows]
        later = [server(now + 1 + n, "", 16, 1024) for n in range(200)]
        changed = replay(uniform(8), as_csv(earlier[:known] + later), *options).hosts
        assert changed[:known] == whole[:known]


@pytest.mark.parametrize("options", [(), PACKING], ids=["default", "packing"])
def test_no_host_is_overfilled_and_no_request_is_refused_while_one_has_room(replay, options):
    rows, running = random_rows(3, 400), []
    for row, chosen in zip(rows, replay(uniform(8), as_csv(rows), *options).hosts, strict=True):
        running = [(other, on) for other, on in running if other["end"] > row["start"]]
        free = {f"h{n}": Counter(vcpus=16, memory_mb=49152) for n in range(8)}
        for other, on in running:
            free[on].subtract(vcpus=other["vcpus"], memory_mb=other["memory_mb"])
        with_room = [name for name, room in free.items() if all(room[key] >= row[key] for key in room)]
        assert chosen in (with_room or [""])
        running += [(row, chosen)] * bool(chosen)


def test_a_delete_frees_the_very_cell_and_device_that_the_server_had(replay):
    cells = objects.topology(objects.cell(0, dedicated=4), objects.cell(1, dedicated=4))
    snapshot = hosts(
        host("a", numa_topology=cells, pci_stats=objects.pools(objects.pool(1))), conf=HARDWARE | ALIAS
    )
    pinned, gpu = {"hw:cpu_policy": "dedicated"}, {"pci_passthrough:alias": "gpu:1"}
    rows = [
        *(server(0, end, 2, specs=pinned) for end in (5, 9, 9, 5)),
        # Each cell now has two free CPUs, and servers are never fitted again.
        server(6, "", 4, specs=pinned),
        server(9, "", 4, specs=pinned),
        server(10, 20, 1, specs=gpu),
        server(11, "", 1, specs=gpu),
        server(20, "", 1, specs=gpu),
    ]
    assert replay(snapshot, as_csv(rows)).hosts == ["a"] * 4 + ["", "a", "a", "", "a"]


def test_groups_and_hints_follow_their_live_members(replay):
    def member(start, end, group, policy):
        return server(start, end, server_group=group, group_policy=policy)

    apart = [member(start, end, "g", "Anti affinity") for start, end in ((0, 5), (1, 9), (2, 9), (5, 9))]
    assert replay(uniform(2), as_csv(apart)).hosts == ["h0", "h1", "", "h0"]
    assert replay(uniform(2), as_csv([member(0, 9, "g", "affinity")] * 3)).hosts == ["h0"] * 3
    first = "aaaaaaaa-0000-4000-8000-000000000000"
    rows = [server(0, 5, id=first), *(server(at, hints=json.dumps({"same_host": first})) for at in (1, 5))]
    conf = {"filter_scheduler": {"enabled_filters": "SameHostFilter"}}
    assert replay({**uniform(2), "conf": conf}, as_csv(rows)).hosts == ["h0", "h0", ""]


def test_a_flavor_comes_from_the_snapshot_unless_the_row_is_complete(replay):
    snapshot = hosts(host("a"), flavors={"m1.Big": {"vcpus": 8, "memory_mb": 512}})
    assert replay(snapshot, "start,end,flavor\n1,,m1.big\n2,,m1.Big\n").hosts == ["a", ""]
    assert replay(snapshot, as_csv([server(1, flavor="deleted")] * 2)).hosts == ["a", "a"]
    failed = replay(snapshot, "start,end,flavor\n1,,m1.Big\n2,,m1.Bog\n")
    assert failed.status == 2
    assert "history.csv: line 3: no flavor is named 'm1.Bog'; did you mean m1.Big?" in failed.err


def test_volumes(replay):
    types = {"gold": {"extra_specs": {"tier": "ssd"}}}
    snapshot = pools(pool("ssd", tier="ssd"), pool("hdd", 500), volume_types=types)
    history = "start,end,size,volume_type\n1,5,60,gold\n2,,60,gold\n3,,60,\n5,,100,gold\n"
    result = replay(snapshot, history)
    assert result.hosts == ["n@b#ssd", "", "n@b#hdd", "n@b#ssd"]
    assert "Share of GB refused 21.43%" in result.text
    assert "Refused, by type Requested A gold 3 1" in result.text


def test_an_exported_history_begins_on_empty_hosts(replay):
    usage = {"VCPU": {"capacity": 6, "used": 6}, "MEMORY_MB": {"capacity": 16384, "used": 512}}
    full = hosts(host("a", vcpus_used=8, placement={"resources": usage}, stats={"num_instances": 1}))
    typed, exported = as_csv([server(1, vcpus=3)] * 3), as_csv([server(1, vcpus=3, outcome="placed")] * 3)
    assert replay(full, typed).hosts == replay(full, exported, "--start", "snapshot").hosts == [""] * 3
    assert replay(full, typed, "--start", "empty").hosts == ["a", "a", ""]
    assert (result := replay(full, exported)).hosts == ["a", "a", ""]
    assert "Note: The hosts began empty" in result.text
    volumes = "start,end,size,outcome\n1,,100,placed\n"
    assert replay(pools(pool("p", 1, provisioned_capacity_gb=99)), volumes).hosts == ["n@b#p"]


def test_builds_count_as_operations_for_as_long_as_asked(replay, tmp_path):
    options = {"filter_scheduler": {"enabled_filters": "IoOpsFilter", "max_io_ops_per_host": 2}}
    argv = (hosts(host("a")), as_csv([server(at) for at in (0, 1, 2, 30)]), "--json", "--config-file")
    instant = replay(*argv, conf := write_ini(tmp_path / "ops.conf", options))
    assert (instant.hosts, instant.json["runs"][0]["history"]["most_builds_at_once"]) == (["a"] * 4, 4)
    assert replay(*argv, conf, "--build-seconds", 30).hosts == ["a", "a", "", "a"]


def test_the_timeline_and_its_plots(replay, tmp_path):
    rows = [server(0, 7200, 6), server(3600, 7200, 6), server(7200, "", 2), server(14400, "", 9)]
    page, snapshot = tmp_path / "page.html", hosts(host("a"), host("b"))
    points = replay(snapshot, as_csv(rows), "--json", "--html", page).json["runs"][0]["history"]["timeline"]
    assert [(p["at"], p["refused"], p["utilisation"], p["empty_hosts"]) for p in points] == [
        (0, 0, 6 / 16, 1),
        (3600, 0, 12 / 16, 0),
        (7200, 0, 2 / 16, 1),
        (14400, 1, 2 / 16, 1),
    ]
    # Two vCPUs are free on each host, and 21 of the 23 requested ones come in larger requests.
    assert points[1]["stranded"] == pytest.approx(4 * 21 / 23 / 16, abs=1e-6)
    html = page.read_text()
    for title in ("Requests refused", "Utilisation", "Stranded room", "Empty hosts"):
        assert f'aria-label="{title}"' in html
    assert "Hours since the first request" in html


def test_options_for_a_history_are_refused_without_one(schedsvc, saved, tmp_path):
    result = schedsvc("simulate", saved(uniform(1)), "--vcpus", 1, "--ram", 1, "--placements", tmp_path / "p")
    assert (result.status, "need a history" in result.err) == (2, True)

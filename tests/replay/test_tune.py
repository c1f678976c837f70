import pytest

from schedsvc.replay.tuning import Refusals, Result, Trial, verdict
from tests.cli.samples import host
from tests.lab.cinder.messages import pool
from tests.replay.clouds import as_csv, hosts, pools, uniform
from tests.replay.test_replay import server


@pytest.fixture
def tune(schedsvc, saved, tmp_path):
    def run(snapshot, rows, *argv):
        (path := tmp_path / "tuned.csv").write_text(as_csv(rows))
        return schedsvc("tune", saved(snapshot), path, *argv)

    return run


def rounds(small, large, count=6):
    """In each round, small requests come first. Spread out, they leave no host for the large ones."""
    return [
        {**row, "start": 10 * number, "end": 10 * number + 5}
        for number in range(count)
        for row in (*[small] * 8, *[large] * 2)
    ]


SERVERS = rounds(server(0, vcpus=2, memory_mb=4096), server(0, vcpus=8, memory_mb=16384))


def test_the_recommended_lines_do_what_the_table_says(tune, replay, tmp_path):
    snapshot = uniform(4, 8, 16384)
    view = tune(snapshot, SERVERS, "--json").json
    today, *others = view["results"]
    assert (view["first_part"], view["fewest_hosts"], view["recommended"]) == (30, 4, "stacking")
    assert today["rest"]["refused"] == {"requests": 6, "amount": 48, "requested_amount": 96}
    needed = {each["name"]: each["hosts_needed"] for each in (today, *others)}
    assert (needed["today"], needed["stacking"], needed["packing"]) == (10, 4, 4)
    assert "" in replay(uniform(9, 8, 16384), as_csv(SERVERS)).hosts
    assert "" not in replay(uniform(10, 8, 16384), as_csv(SERVERS)).hosts

    result = tune(snapshot, SERVERS)
    assert "Done 21 of 21" in result.err
    assert "Its cost is up to 12 builds at once on one host, where today has 6." in result.text
    (lines := tmp_path / "lines.conf").write_text(result.out[result.out.index("\n[") :])
    assert lines.read_text().split("\n")[1:-1] == view["lines"]
    assert "" not in replay(snapshot, as_csv(SERVERS), "--config-file", lines).hosts


def test_it_says_when_nothing_beats_todays_settings(tune):
    result = tune(uniform(4), [server(n, n + 20, vcpus=2) for n in range(40)])
    assert (result.status, "Nothing clearly beats today's settings" in result.text) == (0, True)
    assert "[" not in result.out


def test_the_choice_is_made_on_the_first_part_alone(tune):
    calm = [server(-100 + n, -100 + n) for n in range(len(SERVERS))]
    view = tune(uniform(4, 8, 16384), calm + SERVERS, "--json").json
    assert (view["chosen"], view["recommended"], view["lines"]) == ("today", None, [])


def test_a_choice_that_fails_on_the_rest_is_not_recommended():
    def result(name, *amounts):
        trials = (Trial(*[Refusals(1, amount, 1000)] * 2, 0, 0, 0) for amount in amounts)
        return Result(name, {}, *trials, 1)

    chosen = verdict([result("today", 50, 50), result("a", 10, 49), result("b", 20, 0)])
    assert (chosen.chosen, chosen.recommended) == ("a", None)


def test_every_kind_of_host_is_kept_and_hopeless_requests_are_set_apart(tune):
    west = {"aggregates": [{"name": "west", "metadata": {"availability_zone": "west"}}]}
    snapshot = hosts(*(host(f"h{n}") for n in range(9)), host("far", **west))
    rows = [server(0, vcpus=8), server(1, vcpus=99), server(2, vcpus=8, availability_zone="west")]
    snapshot["conf"] = {"schedsvc": {"compute_weighers": "PackingWeigher,BuildFailureWeigher"}}
    view = tune(snapshot, rows, "--json").json
    assert view["results"][0]["hosts_needed"] == 2
    assert "No host would take 1 request even if empty" in view["caveats"][-1]
    listed = view["results"][1]["conf"]["schedsvc"]["compute_weighers"]
    assert listed == "RAMWeigher, CPUWeigher, DiskWeigher, BuildFailureWeigher"


def test_volumes_in_several_processes(tune):
    rows = rounds({"size": 25}, {"size": 100}, count=100)
    view = tune(pools(*(pool(name) for name in "abcd")), rows, "--jobs", 2, "--json").json
    assert (view["unit"], view["lines"]) == ("GB", ["[DEFAULT]", "capacity_weight_multiplier = -1"])
    assert [each["hosts_needed"] for each in view["results"][:4]] == [10, 10, 4, 4]


def test_too_short_a_history_is_refused(tune):
    assert "has too few rows to be split in two" in tune(uniform(1), [server(0)]).err

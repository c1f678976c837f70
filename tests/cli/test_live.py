"""The `fleet`, `try` and `snapshot` commands on a scheduler's database."""

import json
import random
from collections import Counter

import pytest

from tests.lab.cinder import messages
from tests.lab.cinder.messages import pool

THIN = {"thin_provisioning_support": True, "max_over_subscription_ratio": 4}


@pytest.fixture
def site(site):
    site.backend(
        "a@san",
        pool("fast", 50, tier="ssd"),
        pool("slow", 200, tier="hdd", provisioned_capacity_gb=600, **THIN),
    )
    site.backend("b@ceph", pool("rbd", 70, tier="ssd"), cluster_name="both@ceph")
    site.backend("c@nfs", pool("share", 90), availability_zone="az2")
    site.volume_type("gold", tier="ssd", **{"vendor:password": "hunter2"})
    return site


def test_fleet_shows_capacity_claims_ages_and_excluded_hosts(site):
    site.backend(
        "d@odd",
        {"pool_name": "bad", "free_capacity_gb": "lots"},
        {"pool_name": "vast", "free_capacity_gb": "infinite"},
    )
    site.backend("e@off", disabled=True, disabled_reason="moving")
    volume = site.create(30, specs={"tier": "ssd"})
    shown = site("fleet").text
    for words in (
        "5 pools",
        "a@san#slow [########..] 75% 200 800 x4",
        "both@ceph#rbd [###+++....] 60% 40 100",
        "d@odd#bad is excluded: bad report (free_capacity_gb): wanted",
        "e@off is disabled (moving)",
        f"create {volume}: 30 GB on both@ceph#rbd, in progress",
    ):
        assert words in shown
    fleet = site("fleet", "--json").json["volume"]
    (ceph,) = [host for host in fleet["hosts"] if host["name"] == "both@ceph#rbd"]
    assert ceph["resources"] == [{"resource": "GB", "capacity": 100, "used": 30, "in_flight": 30, "free": 40}]
    assert 0 <= ceph["report_age"] < 120
    assert {each["host"]: each["code"] for each in fleet["unusable"]} == {
        "d@odd#bad": "bad_report",
        "e@off": "service_disabled",
    }


def test_long_names_stay_whole(site):
    name = "controller-01.region-one.example.org@netapp-iscsi-gold"
    site.backend(name, pool("aggr_0123456789"))
    assert f"{name}#aggr_0123456789" in site("fleet").out


def test_try_and_a_snapshot_agree_with_the_scheduler_to_the_last_gigabyte(site, schedsvc, tmp_path):
    rng, outcomes = random.Random(1), Counter()
    for _ in range(12):
        asked = ("--size", size := rng.randint(5, 40), "--type", "gold")
        site("snapshot", *asked, "-o", tmp_path / "now.json")
        predicted = {
            site("try", *asked, "--json").json["chosen"],
            schedsvc("decide", "--json", tmp_path / "now.json").json["chosen"],
        }
        volume = site.create(size, specs={"tier": "ssd"}, availability_zones=["az1"])
        row = site.rows.one("volumes", id=volume)
        assert predicted == {row.cluster_name or row.host}
        outcomes[row.host] += 1
    assert set(outcomes) == {"a@san#fast", "b@ceph#rbd", None}


def test_count_says_how_many_more_fit_and_writes_nothing(site):
    before = site.rows.our_tables_as_text()
    tried = site("try", "--size", 20, "--type", "gold", "--count", 100, "--json")
    assert (tried.status, tried.json["by_host"]) == (1, {"both@ceph#rbd": 3, "a@san#fast": 2})
    assert (
        "5 of 100 fit. 3 on both@ceph#rbd 2 on a@san#fast"
        in site("try", "--size", 20, "--type", "gold", "--count", 100).text
    )
    assert site("try", "--size", 20, "--type", "gold", "--count", 5).status == 0
    for command in ("fleet", "snapshot", "explain"):
        assert site(command).status == 0
    assert site.rows.our_tables_as_text() == before
    assert sum(bool(site.scheduler.create(20, specs={"tier": "ssd"})) for _ in range(7)) == 5


def test_try_fills_in_the_type_and_zone_as_the_api_would(site):
    site.configure(default_volume_type="gold")
    assert site("try", "--size", 1, "--json").json["passing"] == ["a@san#fast", "both@ceph#rbd"]
    site.volume_type("far", **{"RESKEY:availability_zones": "az2, az3,"})
    assert site("try", "--size", 1, "--type", "far", "--json").json["passing"] == ["c@nfs#share"]
    assert "there are some in 'az1' and 'az2'" in site("try", "--size", 1, "--zone", "az7").text


@pytest.mark.parametrize(
    ("argv", "problem"),
    [
        ((), "say what to place"),
        (("--type", "gold"), "needs --size"),
        (("--size", 1, "--type", "glod"), "no volume type is named 'glod'; did you mean gold?"),
        (("--flavor", "tiny"), "a cinder service does not place servers"),
        (("--size", 1, "--flavor", "tiny"), "not both"),
        (("--size", "1.5"), "not a whole number"),
        (("--size", 1, "--count", 10**6), "from 1 to 100,000"),
        (("--size", 1, "--spec", "tier"), "not KEY=VALUE"),
    ],
)
def test_try_names_what_is_wrong_with_its_arguments(site, argv, problem):
    tried = site("try", *argv)
    assert tried.status == 2
    assert problem in tried.err


def test_a_snapshot_has_the_options_and_no_secret(site):
    leaky = {
        "san_password": "hunter2",
        "login": {"api_key": "hunter2"},
        "location_info": "https://root:hunter2@array/x",
    }
    site.scheduler.send(
        messages.report(
            "c@nfs", pool("share", 90, password_support=True, mount="user=a,password=hunter2", **leaky)
        )
    )
    site.configure(capacity_weight_multiplier=-1, transport_url="rabbit://u:hunter2@127.0.0.1/")
    exported = site("snapshot").out
    assert "hunter2" not in exported
    assert site.url not in exported
    snapshot = json.loads(exported)
    assert snapshot["conf"] == {"DEFAULT": {"capacity_weight_multiplier": -1}}
    assert snapshot["volume_types"]["gold"]["extra_specs"] == {"tier": "ssd"}
    assert snapshot["hosts"][-1]["capabilities"]["pools"][0]["password_support"] is True
    assert "cannot write" in site("snapshot", "-o", site.conf / "nowhere").err

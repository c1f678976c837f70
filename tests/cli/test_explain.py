from datetime import datetime, timedelta
from pathlib import Path

import pytest

from schedsvc.store.database import utcnow
from tests.lab.cinder import messages
from tests.lab.cinder.messages import pool

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def site(site):
    site.backend("a@san", pool("fast", 50, tier="ssd", dedup=True, iops=5000), pool("slow", 900, tier="hdd"))
    return site


def test_a_placement_shows_the_filters_the_scores_and_the_deciding_weigher(site):
    site.create(60)
    site.backend("b@lvm", pool("main", 400))
    volume = site.create(60)
    shown = site("explain", volume)
    assert shown.status == 0
    for words in (
        f"create_volume of {volume}",
        "Wanted: 60 GB, type a-type",
        "Chosen: a@san#slow",
        "3 before filtering",
        "2 CapacityFilter -1 not enough space (GB): wanted 60, found 50 (on a@san#fast)",
        "CapacityWeigher 1 1.000 (840) 0.000 (400)",
        "CapacityWeigher decided: it scored the winner 1.000 above b@lvm#main.",
    ):
        assert words in shown.text
    assert site("explain", volume, "--json").json["attempts"][0]["decided_by"] == "CapacityWeigher"


def test_any_id_or_unique_prefix_finds_it(site):
    volume = site.create()
    request = site("explain", volume, "--json").json["attempts"][0]["request_id"]
    for typed in (volume[:8], volume.upper(), f" {volume}\r"):
        assert site("explain", typed, "--json").json["id"] == volume
    for typed in (request, request[:12], request.removeprefix("req-")):
        assert site("explain", typed, "--json").json["id"] == request


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("req-", "more than one id"),
        *((text, "no decision is recorded") for text in ("zz", "%", "_", "", "' OR 1=1 --", "\u2603")),
    ],
)
def test_an_id_that_matches_nothing_or_several_is_an_error(site, typed, problem):
    site.create(), site.create()
    shown = site("explain", typed)
    assert (shown.status, shown.out) == (1, "")
    assert problem in shown.err


def test_a_mistyped_value_gets_its_near_match(site):
    assert site.hints(specs={"tier": "sdd"})[0].endswith("pools offer 'ssd' and 'hdd'. Did you mean 'ssd'?")


@pytest.mark.parametrize(
    ("specs", "hint"),
    [
        ({"teir": "ssd"}, "No pool has the key 'teir'. Did you mean 'tier'?"),
        ({"tier": "SSD "}, "Did you mean 'ssd'?"),
        ({"dedup": "True"}, "Write dedup='<is> True' in place of dedup='True'"),
        ({"capabilities:dedup": "<is>True"}, "Write dedup='<is> True'"),
        ({"iops": "5000"}, "Write iops='== 5000'"),
        ({"iops": ">=4000"}, "Write iops='>= 4000'"),
    ],
)
def test_a_spec_that_is_nearly_right_gets_a_correction(site, specs, hint):
    assert hint in " ".join(site.hints(specs=specs))


@pytest.mark.parametrize(
    "specs", [{"tier": "tape"}, {"dedup": "False"}, {"iops": ">= 9000"}, {"colour": "red"}]
)
def test_no_correction_is_offered_without_evidence(site, specs):
    hints = " ".join(site.hints(specs=specs))
    assert hints
    assert "Did you mean" not in hints
    assert "Write" not in hints


def refusal(site, size=1, **details):
    (attempt,) = site("explain", "--json", site.create(size, **details)).json["attempts"]
    return attempt


def test_a_full_pool_is_the_cause_though_another_pool_is_rejected_last(site):
    full = refusal(site, 80, specs={"tier": "ssd"})
    assert full["record"]["stages"][-1]["reasons"][0]["code"] == "capability_mismatch"
    assert (full["code"], full["cause"]) == (
        "not_enough_space",
        "full for now (not enough space): a@san#fast has room for 50 GB, and the request needs 80 GB "
        "[CapacityFilter]; the other pool does not suit the request",
    )
    assert "Did you mean" not in " ".join(full["hints"])
    never = refusal(site, 101, specs={"tier": "ssd"})
    assert never["code"] == "too_large"
    assert "can never fit: a@san#fast can give at most 100 GB even when empty" in never["cause"]


def test_the_pool_that_meets_the_most_specs_is_the_one_that_was_meant(site):
    site.backend("b@lvm", *(pool(f"p{n}", tier="hdd") for n in range(3)))
    found = refusal(site, specs={"tier": "ssd", "dedup": "<is> True", "iops": ">= 9000"})
    assert "a@san#fast: capability mismatch (iops): wanted '>= 9000', found 5000" in found["cause"]


def test_a_backend_that_is_long_gone_is_not_blamed(site):
    site.rows.service("old@lvm", updated_at=datetime(2020, 1, 1))
    assert refusal(site, 80, specs={"tier": "ssd"})["code"] == "not_enough_space"
    assert refusal(site, 5000)["code"] == "too_large"
    mistyped = refusal(site, specs={"tier": "sdd"})
    assert mistyped["code"] == "capability_mismatch"
    assert "not considered: old@lvm: service down" in mistyped["cause"]


def test_a_disabled_backend_is_the_cause_only_in_its_own_zone(site):
    site.backend("b@lvm", pool(tier="gold"), availability_zone="az2")
    site.rows.change("services", {"host": "b@lvm"}, disabled=True)
    assert refusal(site, specs={"tier": "gold"}, availability_zones=["az2"])["code"] == "service_disabled"
    assert refusal(site, specs={"tier": "gold"}, availability_zones=["az1"])["code"] == "wrong_zone"


def test_a_placement_runs_no_diagnosis(site, monkeypatch):
    monkeypatch.setattr("schedsvc.cinder.scheduling.diagnosed", lambda *_: pytest.fail("it was diagnosed"))
    assert site.scheduler.create(60) == "a@san#slow"


def test_a_volume_is_found_by_its_name_before_any_id_that_begins_so(site):
    first, second = site.create(), site.create(5000)
    with site.rows.engine.begin() as db:
        db.exec_driver_sql("ALTER TABLE volumes ADD display_name TEXT")
        rename = "UPDATE volumes SET display_name = ? WHERE id = ?"
        db.exec_driver_sql(rename, (first[:2], second))
    assert site("explain", first[:2], "--json").json["id"] == second
    with site.rows.engine.begin() as db:
        db.exec_driver_sql(rename, (first[:2], first))
    shown = site("explain", first[:2])
    assert shown.status == 1
    assert all(words in shown.err for words in ("2 resources have the name", first, second))


def test_the_first_releases_records_still_explain(site):
    volume = site.create(80, specs={"tier": "ssd"})
    site.rows.change("schedsvc_decisions", {}, record=(RELEASED / "volume-refusal.json").read_text())
    shown = site("explain", volume)
    assert "NoValidHost: CapabilitiesFilter removed the last 1 of 2" in shown.text
    assert "the cause would be: full for now (not enough space): a@san#fast has room for 50 GB" in shown.text
    assert site("explain", "--json").json["causes"][0]["code"] == "capability_mismatch"


def test_the_largest_size_is_one_that_would_really_fit(site):
    site.create(20, specs={"tier": "ssd"})
    (hint,) = site.hints(2000, specs={"tier": "ssd"})
    assert hint.endswith("has room for 30 GB: a@san#fast, with 20 GB in flight.")
    assert site.scheduler.create(31, specs={"tier": "ssd"}) is None
    assert site.scheduler.create(30, specs={"tier": "ssd"}) == "a@san#fast"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"updated_at": datetime(2020, 5, 4, 3, 2, 1)}, "is down (last heartbeat 2020-05-04 03:02:01 UTC)"),
        ({"disabled": True, "disabled_reason": "new disks"}, "is disabled (new disks)"),
        ({"frozen": True}, "is frozen"),
    ],
)
def test_an_absent_backend_is_not_mistaken_for_a_mistyped_name(site, change, words):
    site.backend("b@san2")
    site.rows.change("services", {"host": "b@san2"}, **change)
    found = refusal(site, specs={"volume_backend_name": "san2"})
    assert (f"b@san2#main {words}; the other 2 pools" in found["cause"], found["hints"]) == (True, [])


def test_a_backend_that_went_down_afterwards_is_not_blamed(site):
    volume = site.create(80, specs={"tier": "ssd"})
    site.rows.change("services", {}, updated_at=None)
    then, _, today = site("explain", volume).text.partition("On the current state the cause would be")
    assert ("a@san#fast" in then, "is down" in then, "a@san#fast is down" in today) == (True, False, True)


def test_a_silent_backend_is_named_and_no_near_match_is_suggested(site):
    site.rows.service("b@san2")
    found = refusal(site, specs={"volume_backend_name": "san2"})
    assert "b@san2 is up but has sent no report" in found["cause"]
    assert found["hints"] == ["`schedsvc refresh` asks every backend for a report."]


def test_a_refusal_that_would_not_recur_says_so(site):
    volume = site.create(5000)
    site.backend("b@big", pool("main", 9000))
    assert "On the current state the same request would go to b@big#main." in site("explain", volume).text


def test_the_record_is_enough_when_the_current_state_cannot_be_read(site, caplog):
    volume = site.create(specs={"dedup": "True"})
    site.configure(scheduler_default_filters="UninstalledFilter")
    assert "Write dedup='<is> True'" in site("explain", volume).text
    assert "using only the record" in caplog.text


def test_why_not_there_says_whether_it_used_the_record_or_a_replay(site):
    site.backend(
        "b@many", *(pool(f"p{n}", 100 + n) for n in range(5)), *(pool(f"tiny{n}", n) for n in range(6))
    )
    volume = site.create(10)

    def verdict(host):
        (found,) = site("explain", volume, "--host", host, "--json").json["hosts"]
        return found["source"], found["outcome"], found["reason"]

    assert verdict("a@san#slow")[:2] == ("record", "chosen")
    assert verdict("b@many#p4")[:2] == ("record", "outscored")
    assert verdict("b@many#tiny5") == (
        "record",
        "rejected",
        "CapacityFilter: not enough space (GB): wanted 10, found 5",
    )
    assert verdict("b@many#tiny1") == (
        "today",
        "rejected",
        "CapacityFilter: not enough space (GB): wanted 10, found 1",
    )
    assert verdict("b@many#p0")[:2] == ("today", "outscored")
    assert "replayed on the current state" in site("explain", volume, "--host", "b@many#p0").text
    assert "replayed" not in site("explain", volume, "--host", "b@many#p4").text
    assert len(site("explain", volume, "--host", "a", "--json").json["hosts"]) == 2
    unknown = site("explain", volume, "--host", "b@mnay")
    assert (unknown.status, unknown.err) == (1, "schedsvc: no pool is named 'b@mnay'; did you mean b@many?\n")


def test_why_not_there_for_a_backend_that_was_down_and_is_back(site):
    site.backend("b@lvm", updated_at=datetime(2020, 1, 1))
    volume = site.create()
    site.rows.change("services", {"host": "b@lvm"}, updated_at=utcnow() + timedelta(hours=1))
    assert "At the time: it is down" in site("explain", volume, "--host", "b@lvm#main").text


def test_without_an_id_refusals_are_grouped_by_cause(site):
    site.create()
    for size in (5000, 6000, 7000):
        latest = site.create(size)
    site.create(specs={"tier": "sdd"})
    site.create(retry={"num_attempts": 3, "backends": ["a@san#slow"]})
    listed = site("explain", "--json").json
    assert (listed["placed"], listed["refused"]) == (1, 5)
    assert [(cause["count"], cause["title"]) for cause in listed["causes"]] == [
        (3, "too large, can never fit: GB"),
        (1, "CapabilitiesFilter: capability mismatch (tier): wanted 'sdd'"),
        (1, "attempts spent"),
    ]
    assert f"3 too large, can never fit: GB Latest: {latest}" in site("explain").text
    site.rows.change("schedsvc_decisions", {}, created_at=utcnow() - timedelta(hours=2))
    assert site("explain", "--since", "1h").text == "In the last 1h: 0 placed, 0 refused"


def test_a_long_history_is_cut_short_in_text_and_whole_in_json(site):
    volume = site.rows.volume(1, "extending", host="a@san#fast")
    for size in range(2, 10):
        site.send(messages.on_volume("extend_volume", volume, new_size=size, reservations=[]))
    assert "3 earlier decisions" in site("explain", volume["id"]).text
    assert len(site("explain", volume["id"], "--json").json["attempts"]) == 8


def test_a_tenants_text_stays_text(site):
    volume = site.create(specs={"tier": "\x1b[2J[bold]\nChosen: forged"}, hints={"\x07": "x"})
    shown = site("explain", volume)
    assert r"\x1b[2J[bold]\nChosen:" in shown.out
    assert not [line for line in shown.out.splitlines() if line.startswith("Chosen")]
    assert site("explain").status == 0


@pytest.mark.parametrize("record", ["", "[]", '{"format": 99}', '{"format": 1}'])
def test_a_record_that_cannot_be_read_is_reported(site, record):
    volume = site.create(5000)
    site.rows.change("schedsvc_decisions", {}, record=record)
    assert "damaged, or from a newer release" in site("explain", volume).text


def test_fleet_and_a_snapshot_keep_a_disabled_backends_pools(site, schedsvc, tmp_path):
    site.backend("b@lvm", pool("gold", 700, tier="gold"), availability_zone="az2")
    site.rows.change("services", {"host": "b@lvm"}, disabled=True, disabled_reason="new disks")
    shown = site("fleet").text
    assert "b@lvm is disabled (new disks) Their 1 pool, as last reported Zone az2" in shown
    assert "b@lvm#gold [..........] 0% 700 700" in shown
    site.volume_type("gold", tier="gold")
    asked = ("--size", 1, "--type", "gold", "--zone", "az2")
    assert site("try", *asked, "--json").json["code"] == "service_disabled"
    site("snapshot", *asked, "-o", case := tmp_path / "now.json")
    assert schedsvc("decide", "--json", case).json["code"] == "service_disabled"

"""The commands on a real Cinder, with requests made through its API."""

import pytest

from tests.lab.basics import wait_for
from tests.lab.cinder.api import TOKEN, host
from tests.lab.cinder.cloud import FAST, SLOW, THICK, TINY


@pytest.fixture
def api(cinder_cloud):
    return cinder_cloud.api


@pytest.fixture
def ask(schedsvc, cinder_cloud):
    conf = cinder_cloud.conf("tools")
    return lambda command, *argv: schedsvc(command, "--config-file", conf, *argv)


@pytest.fixture
def explain(ask):
    def explained(resource, attempts=1):
        """Return the latest attempt as JSON, and the text output for all attempts."""

        def recorded():
            return ask("explain", resource["id"], "--json").json.get("attempts", [])[attempts - 1 :]

        return wait_for("the record", recorded, step=0.2)[-1], ask("explain", resource["id"][:13]).text

    return explained


def test_a_mistyped_extra_spec(api, explain):
    attempt, text = explain(api.volume(volume_type=api.volume_type(tier="sdd")))
    assert attempt["code"] == "capability_mismatch"
    assert "capability mismatch (tier): wanted 'sdd', found 'ssd'" in text
    assert "Did you mean 'ssd'?" in text


def test_no_space(api, ask, explain):
    attempt, text = explain(volume := api.volume(101, availability_zone="az2", name="too large"))
    assert ask("explain", "too large", "--json").json["id"] == volume["id"]
    assert f"Project: {attempt['request']['project_id'] or 'missing'}" in text
    (tiny,) = [each for each in ask("fleet", "--json").json["volume"]["hosts"] if each["name"] == TINY]
    assert attempt["code"] == "too_large"
    assert f"has room for {tiny['resources'][0]['free']:.0f} GB: {TINY}" in text


def test_a_wrong_zone(api, explain):
    _, text = explain(api.volume(volume_type=api.volume_type(tier="ssd"), availability_zone="az2"))
    assert f"NoValidHost: wrong zone: {FAST} is in zone az1, and the request is for az2" in text
    assert "Did you mean" not in text


def test_a_dead_backend(api, ask, explain, cinder_cloud):
    # Another test may have left a dead cluster with the same pool, and a cause names only one such pool.
    cinder_cloud.rows.change("services", {"cluster_name": "pair@shared"}, deleted=True)
    member = cinder_cloud.volume_service("doomed", host="doomed", enabled_backends="shared")
    try:
        cinder_cloud.await_pools("doomed@shared#main")
        kind = api.volume_type(tier="shared")
        member.kill()
        # Backdate the heartbeat instead of waiting for service_down_time.
        (row,) = cinder_cloud.rows.all("services", host="doomed@shared")
        cinder_cloud.rows.change(
            "services", {"id": row.id}, updated_at=(last := row.updated_at.replace(year=2020))
        )
        _, text = explain(api.volume(volume_type=kind))
        # The zone is the cause, because restarting the backend would not be enough.
        assert (
            "NoValidHost: wrong zone: doomed@shared#main is in zone az3, and the request is for az1" in text
        )
        assert f"doomed@shared is down (last heartbeat {last} UTC)" in text
        assert "doomed@shared is down" in ask("fleet").text
    finally:
        member.kill()
        cinder_cloud.rows.remove("services", host="doomed@shared")


def test_spent_retries(api, explain):
    attempt, text = explain(api.volume(metadata={"fail_on": "all"}), attempts=4)
    assert attempt["code"] == "attempts_spent"
    assert all(f"Chosen: {pool}" in text for pool in (THICK, FAST, SLOW))
    assert "all 3 scheduling attempts have failed" in text
    assert "this backend was told to fail" in text


def test_a_refused_retype(api, explain):
    volume = api.volume(volume_type=api.volume_type(volume_backend_name="thick"))
    api.act(
        volume, "os-retype", new_type=api.volume_type(volume_backend_name="thin"), migration_policy="never"
    )
    attempt, text = explain(volume, attempts=2)
    assert (attempt["operation"], attempt["code"]) == ("retype", "capability_mismatch")
    assert "the migration policy is never" in text
    assert f"is met by {FAST} and {SLOW}" in text
    assert (
        f"could only use {THICK}. A retype with the migration policy on-demand can migrate the volume."
        in text
    )


def test_a_snapshot_is_found_by_its_own_id(api, explain):
    volume = api.volume()
    attempt, _ = explain(api.make("snapshot", volume_id=volume["id"]))
    assert (attempt["operation"], attempt["chosen"]) == ("create_snapshot", host(volume))


def test_try_and_decide_agree_with_the_daemon(api, ask, schedsvc, cinder_cloud, tmp_path):
    ssd, made = api.volume_type(tier="ssd"), []
    for size, fields in ((7, {}), (5, {"volume_type": ssd}), (9, {"availability_zone": "az2"}), (10**5, {})):
        flags = {"volume_type": "--type", "availability_zone": "--zone"}
        asked = ["--size", size, *(word for name in fields for word in (flags[name], fields[name]))]
        ask("snapshot", *asked, "-o", tmp_path / "now.json")
        predicted = (
            ask("try", *asked, "--json").json,
            schedsvc("decide", "--json", tmp_path / "now.json").json,
        )
        made.append(api.volume(size, **fields))
        assert {each["chosen"] for each in predicted} == {host(made[-1])}
    assert list(map(host, made)) == [SLOW, FAST, TINY, None]
    exported = (tmp_path / "now.json").read_text()
    assert not [secret for secret in (TOKEN, "rabbit://", "mysql") if secret in exported]
    cinder_cloud.delete(made[:3])


def test_refresh_brings_every_report_and_check_passes(ask):
    refreshed = ask("refresh", "--wait", 120, "--json")
    assert refreshed.status == 0
    assert {"lab@thick", "lab@thin", "lab@tiny"} <= set(refreshed.json["reported"])
    checked = ask("check")
    assert checked.status == 0
    assert "the queue cinder-scheduler has 1 listening" in checked.text


def test_with_the_daemon_stopped_explain_works_and_refresh_says_so(api, ask, explain, cinder_cloud):
    explain(volume := api.volume())
    cinder_cloud.lab["scheduler"].stop()
    try:
        assert explain(volume)[0]["chosen"] == host(volume)
        no_reports = ask("refresh", "--wait", 1)
        assert (no_reports.status, "Is it up?" in no_reports.text) == (1, True)
    finally:
        cinder_cloud.scheduler()

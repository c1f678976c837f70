"""Plans made from a real Cinder, and carried out through its API."""

import contextlib
import json

import pytest

from tests.executor.applying import Apply
from tests.lab.basics import wait_for
from tests.lab.cinder.api import TOKEN, host, outcome
from tests.lab.cinder.cloud import THICK, Cloud

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def cloud(lab, cinder_env, mariadb, rabbitmq):
    """A cloud of its own, because other tests leave volumes on the shared one that cannot move."""
    return Cloud(lab, cinder_env, mariadb.create("cinder"), rabbitmq.create("cinder")).up(backup=False)


@contextlib.contextmanager
def full(cloud, backend):
    """Make the backend report no room, which only the scheduler sees."""
    path = cloud.lab.folder / "backends.json"
    before = path.read_text()

    def report(text, is_full):
        path.write_text(text)
        cloud.ask_for_reports()
        pools = lambda: [each for name, each in cloud.api.pools().items() if f"@{backend}#" in name]  # noqa: E731
        wait_for(
            "the report", lambda: all((each["reserved_percentage"] == 100) == is_full for each in pools())
        )

    changed = json.loads(before)
    for pool in changed[backend]["pools"].values():
        pool["reserved_percentage"] = 100
    report(json.dumps(changed), True)
    yield
    report(before, False)


def test_a_backend_is_emptied_through_a_kill_and_a_failed_migration(cloud, schedsvc, tmp_path):
    api, plan, conf = cloud.api, tmp_path / "plan.json", ("--config-file", cloud.conf("tools"))
    credentials = {"auth_type": "admin_token", "token": TOKEN, "endpoint": api.root}
    pinned = api.volume(10, volume_type=api.volume_type(volume_backend_name="thick"))
    volumes = [api.volume(size, hints={"same_host": [pinned["id"]]}) for size in (10, 20, 30, 40, 50)]
    snapshot = api.make("snapshot", volume_id=volumes[0]["id"])
    assert {host(volume) for volume in volumes} == {THICK}

    result = schedsvc("plan", "drain", "lab@thick", *conf, "--json")
    stuck = {each["id"]: each["code"] for each in result.json["stuck"]}
    assert stuck == {pinned["id"]: "capability_mismatch", volumes[0]["id"]: "has_snapshots"}
    assert schedsvc("capacity", *conf, "--json").json["unsafe_hosts"] == ["lab@thick"]
    path = tmp_path / "cloud.json"
    assert schedsvc("snapshot", *conf, "-o", path).status == 0
    assert schedsvc("plan", "drain", "lab@thick", "--snapshot", path, "--json").json == result.json

    cloud.delete([pinned])
    api("DELETE", f"snapshots/{snapshot['id']}")
    wait_for("a plan", lambda: schedsvc("plan", "drain", "lab@thick", *conf, "-o", plan).status == 0, step=1)

    with full(cloud, "thin"):
        status, output = Apply(plan, credentials, "--yes", "--max-failures", 0).finish()
    assert (status, "0 moved, 1 failed." in output, "More moves failed than" in output) == (1, True, True)

    killed = Apply(plan, credentials, "--yes").until(": moved").until(": started")
    killed.kill()
    killed.finish()
    with Apply(plan, credentials, "--yes") as resumed:
        arrivals = [api.volume() for _ in range(3)]
        status, output = resumed.finish()
    assert (status, "Left disabled: lab@thick" in output, TOKEN in output) == (0, True, False)

    planned = {
        move["id"]: move["to"] for wave in json.loads(plan.read_text())["waves"] for move in wave["moves"]
    }
    for volume in volumes:
        assert outcome(api.settle("volume", volume)) == ("available", planned[volume["id"]])
    assert [volume["status"] for volume in arrivals] == ["available"] * 3
    assert THICK not in map(host, arrivals)
    assert cloud.lab["volume"].log().count("Migrate volume completed successfully") == len(volumes)

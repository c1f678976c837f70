from datetime import timedelta

import pytest

from schedsvc.store.database import utcnow
from tests.lab.basics import write_ini


@pytest.fixture
def two_claims(site):
    site.backend("a@lvm")
    old, young = site.create(60), site.create(40)
    site.rows.change("schedsvc_claims", {"resource_id": old}, created_at=utcnow() - timedelta(hours=5))
    return old, young


def test_claims_are_listed_with_their_age_oldest_first(site, two_claims):
    old, young = two_claims
    listed = site("claims", "--json").json["claims"]
    assert [(each["resource_id"], each["amounts"]) for each in listed] == [
        (old, {"gb": 60}),
        (young, {"gb": 40}),
    ]
    assert listed[0]["age"] >= 5 * 3600 > listed[1]["age"]
    assert site("claims", "list", "--older-than", 3600).text == (
        f"1 claim 5 h {listed[0]['id']}: create {old}, 60 GB on a@lvm#main, in flight"
    )


@pytest.mark.parametrize("key", ["id", "resource_id"])
def test_a_running_scheduler_can_use_what_was_released(site, two_claims, key):
    old, young = two_claims
    assert site.scheduler.create(60) is None
    claim = site("claims", "--json").json["claims"][0]
    assert site("claims", "release", claim[key]).text.startswith("1 claim released")
    assert [claim.resource_id for claim in site.rows.all("schedsvc_claims")] == [young]
    assert site.rows.state({"id": old}) == ("creating", "a@lvm#main")
    assert site.scheduler.create(60) == "a@lvm#main"


@pytest.mark.parametrize(
    ("argv", "problem"),
    [
        (["release"], "takes the id of one claim"),
        (["release", "nonsense"], "no claim has the id 'nonsense'"),
        (["release", "", "--older-than", 5], "no --older-than"),
        (["list", "anything"], "takes no id"),
    ],
)
@pytest.mark.usefixtures("two_claims")
def test_a_mistake_releases_nothing(site, argv, problem):
    result = site("claims", *argv)
    assert (result.status, problem in result.err, site.scheduler.claimed()) == (2, True, 100)


def test_a_servers_claim_is_not_released_by_hand(site, schedsvc, tmp_path):
    conf = write_ini(tmp_path / "nova.conf", {"api_database": {"connection": site.url}})
    assert "cannot be released by hand" in schedsvc("claims", "release", "x", "--config-file", conf).err


def test_the_age_of_the_oldest_claim(site):
    assert site.scheduler.state.ledger.claims.oldest_age() == 0
    site.backend("a@lvm")
    old, _ = site.create(), site.create()
    site.rows.change("schedsvc_claims", {"resource_id": old}, created_at=utcnow() - timedelta(hours=5))
    site.scheduler.restart()
    assert 5 * 3600 <= site.scheduler.state.ledger.claims.oldest_age() < 6 * 3600

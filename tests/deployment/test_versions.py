"""Our service row follows the cloud; a newer release gets a warning, and an incompatible one a refusal."""

import pytest

from tests.lab.basics import wait_for, write_ini
from tests.lab.cinder.rig import BACKEND
from tests.lab.nova.services import OURS

OFTEN = {"DEFAULT": {"report_interval": 1}}
NOVA_ROW = "SELECT version FROM services WHERE host = 'scheduler'"


def test_the_cinder_row_follows_an_upgrade_and_a_newer_release_is_warned_of_once(cinder_rig):
    rows = cinder_rig.rows

    def upgrade_to(version):
        rows.change("services", {"host": BACKEND}, object_current_version=version)

    def own():
        return rows.one("services", binary="cinder-scheduler")

    upgrade_to("1.38")
    scheduler = cinder_rig.start(OFTEN)
    assert (own().object_current_version, "newer Cinder" in scheduler.log()) == ("1.38", False)
    upgrade_to("1.41")
    wait_for("the row to follow", lambda: own().object_current_version == "1.41")
    beats = own().report_count
    cinder_rig.await_casts(cinder_rig.create())
    wait_for("another beat", lambda: own().report_count > beats)
    assert scheduler.log().count("object version '1.41': that is a newer Cinder") == 1


@pytest.mark.parametrize(
    ("column", "version", "verdict"),
    [("rpc_current_version", "4.0", "too new"), ("object_current_version", "1.37", "too old")],
)
def test_an_incompatible_cinder_is_refused_and_gets_no_row(cinder_rig, column, version, verdict):
    cinder_rig.rows.change("services", {"host": BACKEND}, **{column: version})
    scheduler = cinder_rig.scheduler(wait=False)
    assert scheduler.wait() == 1
    assert all(part in scheduler.log().splitlines()[-1] for part in (BACKEND, version, verdict))
    assert not cinder_rig.rows.all("services", binary="cinder-scheduler")


def conductor(sim, version):
    row = {
        "host": f"v{version}",
        "binary": "nova-conductor",
        "version": version,
        "report_count": 1,
        "deleted": 0,
    }
    sim.insert("cell0", "services", row)


def test_the_nova_row_falls_back_on_the_computes_and_a_newer_release_is_warned_of(sim):
    sim.reset(1)
    sim.update("services", "sim1", version=68)
    scheduler = sim.start_scheduler(OFTEN)
    assert (sim.sql("cell0", NOVA_ROW), "--shadow" in scheduler.log()) == ([(68,)], False)
    conductor(sim, 80)
    scheduler.wait_for_log("version 80: that is a newer Nova")
    wait_for("the row to follow", lambda: sim.sql("cell0", NOVA_ROW) == [(80,)])
    assert sim.conductor.select().host == "sim1"


def said_by_check_and_at_start(lab, scheduler, text):
    """The verdict of `check` and the level of the log's line that both have this text."""
    scheduler.wait_for_log(text)
    argv = [OURS.with_name("schedsvc"), "check", "--config-file", scheduler.argv[-1]]
    (checking := lab.spawn("check", argv)).wait()
    logged, checked = (
        " ".join(each.log().split()).partition(text)[0].split() for each in (scheduler, checking)
    )
    assert text in " ".join(checking.log().split())
    level = next(word for word in reversed(logged) if word in ("INFO", "WARNING"))
    return next(word for word in map(str.lower, reversed(checked)) if word in ("ok", "warn")), level


@pytest.mark.deployment
@pytest.mark.parametrize(
    ("version", "release", "said"),
    [
        (66, "older than OpenStack 2024.1, and is untested", ("warn", "WARNING")),
        (67, "OpenStack 2024.1 or 2024.2", ("ok", "INFO")),
        (71, "a development version before OpenStack 2026.1, and is untested", ("warn", "WARNING")),
    ],
)
def test_novas_release_is_named(sim, version, release, said):
    sim.reset(1)
    conductor(sim, version)
    assert said_by_check_and_at_start(sim.lab, sim.start_scheduler(), f"that is {release}") == said


@pytest.mark.deployment
@pytest.mark.parametrize(
    ("version", "release", "said"),
    [
        ("3.18", "older than OpenStack 2024.1, and is untested", ("warn", "WARNING")),
        ("3.19", "OpenStack 2024.1 or 2024.2", ("ok", "INFO")),
    ],
)
def test_cinders_release_is_named(lab, cinder_rig, version, release, said):
    cinder_rig.rows.change("services", {"host": BACKEND}, rpc_current_version=version)
    assert said_by_check_and_at_start(lab, cinder_rig.start(), f"that is {release}") == said


def test_an_incompatible_nova_or_placement_is_refused_and_gets_no_row(sim):
    sim.reset(1)
    conductor(sim, 37)
    conf = write_ini(sim.lab.folder / "refused.conf", sim.options())
    # The real Placement refuses a version that it does not have, whichever that is.
    asking_too_much = (
        "import sys; from schedsvc.nova import wire; wire.PLACEMENT_VERSION = '1.999';"
        "from schedsvc.nova.main import main; sys.exit(main())"
    )
    for argv, cause in (
        ([OURS], "version 37, which is too old"),
        ([OURS.with_name("python"), "-c", asking_too_much], "Placement does not serve version 1.999"),
    ):
        process = sim.lab.spawn("refused", [*argv, "--config-file", conf])
        assert (process.wait(), cause in process.log().splitlines()[-1]) == (1, True)
    assert sim.sql("cell0", NOVA_ROW) == []

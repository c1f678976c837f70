import sqlalchemy as sa

from schedsvc.store import daemons, schema
from schedsvc.store.database import utcnow
from tests.lab.basics import wait_for, write_ini
from tests.lab.cinder.rows import Rows
from tests.lab.databases import sql


def test_the_tables_are_created_and_dropped_and_cinders_are_left_alone(schedsvc, database_url, tmp_path):
    rows = Rows(database_url).create_tables()
    rows.volume()
    cinders = sa.inspect(rows.engine).get_table_names()
    conf = write_ini(tmp_path / "any.conf", {"database": {"connection": database_url}})

    def db(*argv):
        return schedsvc("db", *argv, "--config-file", conf)

    assert (db("status").status, db("status", "--json").json["state"]) == (1, "absent")
    assert "has no schedsvc tables" in schedsvc("explain", "--config-file", conf).err
    assert [db("upgrade").status, db("upgrade").status, db("status").status] == [0, 0, 0]
    assert "schedsvc_ledger 1" in db("status").text
    unconfirmed = db("drop")
    assert (unconfirmed.status, db("status").status) == (2, 0)
    assert "repeat with --yes" in unconfirmed.err
    assert [db("drop", "--yes").status, db("drop", "--yes").status] == [0, 0]
    assert sorted(sa.inspect(rows.engine).get_table_names()) == sorted(cinders)
    assert len(rows.all("volumes")) == 1
    rows.engine.dispose()


def test_tables_from_a_newer_release_are_not_touched(site):
    sql(site.url, "UPDATE schedsvc_version SET version_num = '9999'")
    assert [site("db", *argv).status for argv in (["upgrade"], ["drop", "--yes"])] == [2, 2]
    assert site("db", "status", "--json").json["state"] == "newer"


def test_a_missing_table_is_noticed_and_can_be_repaired(site):
    sql(site.url, "DROP TABLE schedsvc_claims")
    assert site("db", "status", "--json").json["state"] == "damaged"
    assert [
        site("db", *argv).status for argv in (["upgrade"], ["drop", "--yes"], ["upgrade"], ["status"])
    ] == [2, 0, 0, 0]


def test_another_services_database_is_refused_and_no_file_is_created(schedsvc, tmp_path):
    url = f"sqlite:///{tmp_path}/other.db"
    conf = write_ini(tmp_path / "cinder.conf", {"database": {"connection": url}})
    for argv in (["fleet"], ["explain"], ["db", "upgrade"]):
        assert "there is no database at" in schedsvc(*argv, "--config-file", conf).err
    assert not (tmp_path / "other.db").exists()
    sql(url, "CREATE TABLE images (id INT)")
    assert "is not cinder's database" in schedsvc("db", "upgrade", "--config-file", conf).err


def test_the_tables_are_not_dropped_under_a_live_daemon(schedsvc, cinder_rig):
    rig = cinder_rig
    scheduler, conf = rig.scheduler(), rig.conf("command")
    wait_for("the heartbeat", lambda: rig.rows.all("schedsvc_journal"))
    refused = schedsvc("db", "drop", "--yes", "--config-file", conf)
    assert (refused.status, schedsvc("db", "status", "--config-file", conf).status) == (2, 0)
    assert "a schedsvc daemon is still running on" in refused.err
    scheduler.stop()
    assert schedsvc("db", "drop", "--yes", "--json", "--config-file", conf).json["state"] == "absent"


def test_a_daemon_that_was_killed_holds_the_tables_only_until_its_heartbeat_is_old(site):
    daemons.Heartbeat(site.rows.engine, "ctl1").beat()
    assert "running on ctl1" in site("db", "drop", "--yes").err
    with site.rows.engine.begin() as db:
        db.execute(schema.journal.update().values(created_at=utcnow() - daemons.DOWN_AFTER))
    assert site("db", "drop", "--yes").status == 0

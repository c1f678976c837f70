"""One job that the database will not take, or one stuck client, must not stop the rest."""

import random
import signal

import pytest
import sqlalchemy as sa

from schedsvc.store import database, migrate, report_text, schema
from tests.lab.basics import HOST, free_port, wait_for
from tests.lab.cinder import messages
from tests.lab.cinder.rig import Rig, ids
from tests.lab.databases import sql
from tests.lab.faults import STRUCK, Fault
from tests.lab.monitoring import await_ready, await_unready, scrape

LARGE = "far@large"


def engine_on(url):
    return database.create_engine(sa.make_url(url))


@pytest.fixture
def small_packets(mariadb):
    [(usual,)] = sql(mariadb.admin_url, "SELECT @@GLOBAL.max_allowed_packet")
    sql(mariadb.admin_url, f"SET GLOBAL max_allowed_packet = {4 << 20}")
    yield
    sql(mariadb.admin_url, f"SET GLOBAL max_allowed_packet = {usual}")


def pools_of_5_mb(count):
    return [messages.pool(f"p{n}", free=0, location_info="x" * (5_000_000 // count)) for n in range(count)]


def test_a_report_over_the_packet_limit_is_stored_and_used(rig, small_packets):
    rig.rows.service(LARGE)
    scheduler = rig.start()
    rig.report(LARGE, *pools_of_5_mb(100), messages.pool("roomy", free=9000))
    scheduler.stop()

    scheduler = rig.scheduler()
    scheduler.wait_for_log("Ready, with 102 pools from stored reports")
    (volume,) = rig.create(size=5000)
    wait_for("its placement", lambda: rig.rows.state(volume) == ("creating", f"{LARGE}#roomy"))

    rig.report(LARGE, messages.pool(noise=random.Random(1).randbytes(3_500_000).hex()))
    scheduler.wait_for_log(f"Excluding backend {LARGE} until its report can be stored")
    rig.await_casts(rig.create())


def test_a_report_that_looks_compressed_is_not_taken_for_it():
    with sa.create_engine("sqlite://").connect() as db:
        odd = report_text._COMPRESSED[1:] + "nonsense"
        assert report_text.decode(report_text.encode(db, "b", odd)[1]) == odd


@pytest.mark.drill
def test_a_large_job_that_always_loses_its_connection_costs_no_memory_and_stops_nothing(rig, small_packets):
    scheduler = rig.start(faults=[Fault("schedsvc.store.sessions:packet_limit", action="skip", once=False)])
    memory = []
    for count in range(1, 5):
        rig.fanout(messages.report(LARGE, *pools_of_5_mb(1000)))
        rig.await_casts(rig.create())
        scheduler.wait_for_log("Request update_service_capabilities failed", count)
        memory.append(scheduler.rss_mib())
    # The last two reports were tried 16 times, and each try makes several copies of 5 MB.
    assert memory[3] - memory[1] < 50


@pytest.mark.drill
def test_a_request_that_always_loses_its_connection_fails_alone(rig):
    scheduler = rig.start()
    sql(
        rig.database_url,
        "CREATE TRIGGER fatal BEFORE UPDATE ON volumes FOR EACH ROW "
        "IF NEW.size = 13 AND NEW.host IS NOT NULL THEN KILL CONNECTION_ID(); END IF",
    )
    good, bad = rig.rows.new_volumes(6), rig.rows.new_volume(13)
    rig.publish(map(messages.create_volume, [*good[:3], bad, *good[3:]]))
    rig.await_casts(good)
    rig.await_status(bad, "error")
    assert (rig.casts(), rig.rows.told(bad)) == (ids(good), ["VOLUME_VOLUME_001_001"])
    assert "Retrying create_volume in" in scheduler.log()


@pytest.mark.parametrize("server", ["mariadb", pytest.param("postgresql", marks=pytest.mark.drill)])
def test_a_locked_row_holds_up_only_its_own_request(lab, rabbitmq, request, server):
    rig = Rig(lab, request.getfixturevalue(server).create(), rabbitmq.create())
    scheduler, locked = rig.start(), rig.rows.new_volume()
    with rig.rows.engine.begin() as db:
        db.execute(sa.text("SELECT 1 FROM volumes WHERE id = :id FOR UPDATE"), {"id": locked["id"]})
        rig.publish([messages.create_volume(locked)])
        scheduler.wait_for_log("Retrying create_volume in 2.0 s, while other requests go on")
        rig.await_casts(others := rig.create())
    rig.await_casts([locked])
    assert rig.casts() == ids([locked, *others])


@pytest.mark.parametrize(
    "server",
    [
        pytest.param("mysql", marks=pytest.mark.deployment),
        pytest.param("mariadb", marks=pytest.mark.drill),
        pytest.param("postgresql", marks=pytest.mark.drill),
    ],
)
def test_a_replica_frozen_in_its_transaction_is_reported_and_then_left_behind(lab, rabbitmq, request, server):
    rig, port = Rig(lab, request.getfixturevalue(server).create(), rabbitmq.create()), free_port()
    healthy = rig.start({"schedsvc": {"metrics_port": port}})
    pause = Fault("schedsvc.cinder.scheduling:decide", "after", "pause")
    frozen = rig.scheduler(name="frozen", faults=[pause])
    rig.publish([messages.create_volume(bait := rig.rows.new_volume())], key="cinder-scheduler.frozen")
    frozen.wait_for_log(STRUCK)

    rig.publish([messages.create_volume(mine := rig.rows.new_volume())], key="cinder-scheduler.lab")
    healthy.wait_for_log("schedsvc_ledger is locked; look for a replica that is frozen")
    await_unready(port, "database")
    assert scrape(port)["schedsvc_blocked_seconds", "database"] >= 5
    rig.await_casts([mine])
    await_ready(port)

    frozen.signal(signal.SIGCONT)
    rig.await_casts([bait])
    assert rig.casts() == ids([bait, mine])


@pytest.mark.deployment
def test_on_mysql_only_a_session_that_holds_locks_has_the_short_timeout(mysql):
    def session(db):
        return db.exec_driver_sql("SELECT CONNECTION_ID(), @@wait_timeout").one()

    migrate.upgrade(engine := engine_on(mysql.create()))
    with engine.begin() as db:
        number, usual = session(db)
    for statement in (schema.ledger.update().values(version=5), schema.ledger.select().with_for_update()):
        with engine.begin() as db:
            db.execute(statement)
            assert session(db) == (number, 20)
        with engine.begin() as db:
            assert session(db) == (number, usual) != (number, 20)


@pytest.mark.deployment
def test_a_galera_node_that_answers_1047_is_waited_for(lab, rabbitmq, galera):
    node, port = galera.nodes[1], free_port()
    rig = Rig(lab, node.in_place_of_proxy(galera.create()), rabbitmq.create())
    scheduler, volumes = rig.start({"schedsvc": {"metrics_port": port}}), rig.rows.new_volumes(5)
    engine = engine_on(rig.database_url)
    engine.connect().close()
    # The node will reject even the rollback that `sql` ends with.
    administrator = sa.create_engine(node.admin_url).raw_connection()
    administrator.cursor().execute("SET GLOBAL wsrep_reject_queries = 'ALL'")
    try:
        with pytest.raises(sa.exc.DBAPIError, match="1047") as caught, engine.begin() as db:
            db.execute(schema.ledger.select())
        assert database.is_disconnect(caught.value)
        rig.publish(map(messages.create_volume, volumes))
        scheduler.wait_for_log("Requests have been held up by the database")
        await_unready(port, "database")
    finally:
        administrator.cursor().execute("SET GLOBAL wsrep_reject_queries = 'NONE'")
    rig.await_casts(volumes)
    await_ready(port)
    assert (rig.casts(), rig.rows.all("messages")) == (ids(volumes), [])


@pytest.mark.parametrize(
    ("server", "method"),
    [
        pytest.param("mysql", "WITH caching_sha2_password BY 'secret'", marks=pytest.mark.deployment),
        ("mariadb", "VIA ed25519 USING PASSWORD('secret')"),
    ],
)
def test_a_first_login_without_tls(request, server, method):
    url = sa.make_url(request.getfixturevalue(server).create())
    if server == "mariadb":
        sql(url, "INSTALL SONAME 'auth_ed25519'")
    sql(url, f"CREATE USER {url.database}@'{HOST}' IDENTIFIED {method}")
    sql(url, f"GRANT ALL ON {url.database}.* TO {url.database}@'{HOST}'")
    migrate.upgrade(engine := engine_on(url.set(username=url.database, password="secret")))
    with engine.begin() as db:
        assert db.scalar(sa.select(sa.func.current_user())) == f"{url.database}@{HOST}"


def test_proxysqls_errors_as_mariadb_can_imitate_them(mariadb, caplog):
    def idle_limit_after(code):
        with pytest.raises(sa.exc.DBAPIError) as caught, engine.begin() as db:
            db.exec_driver_sql(f"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {code}")
        assert database.is_disconnect(caught.value)
        with engine.begin() as db:
            return db.scalar(sa.text("SELECT @@idle_transaction_timeout"))

    engine = engine_on(mariadb.create())
    assert (idle_limit_after(9001), idle_limit_after(9006)) == (20, 0)
    assert "Set mysql-max_transaction_idle_time to 20000" in caplog.text


def test_a_statement_that_times_out_counts_as_blocked_and_not_as_at_fault(mariadb):
    engine = engine_on(mariadb.create() + "&read_timeout=1")
    with pytest.raises(sa.exc.DBAPIError) as caught, engine.begin() as db:
        db.exec_driver_sql("SELECT SLEEP(5)")
    assert database.is_blocked(caught.value)

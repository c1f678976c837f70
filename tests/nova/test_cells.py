"""A cell that is slow or fails is unknown, not empty."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from tests.lab.basics import HOST, wait_for
from tests.lab.databases import sql
from tests.lab.nova import specs
from tests.lab.nova.cloud import FILTERS
from tests.lab.nova.conductor import NoValidHost
from tests.lab.nova.sim import instance_row
from tests.lab.relay import Relay
from tests.nova.queries import record

STACKING = {"filter_scheduler": {"weight_classes": "RAMWeigher", "ram_weight_multiplier": -1}}
IMPATIENT = {"schedsvc": {"cell_timeout": 4}}


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(64)
    yield pool.submit
    pool.shutdown(wait=False)


def point_cell1_at(sim, url):
    sim.sql("api", "UPDATE cell_mappings SET database_connection = :url WHERE name = 'cell1'", url=url)


@contextmanager
def relay_to_cell1(sim):
    with Relay(sim.mariadb.host, sim.mariadb.port) as relay:
        point_cell1_at(sim, relay.in_place_of_target(sim.db["cell1"]))
        yield relay


def servers_on_sim1(sim, count):
    servers = sim.announce(count, cell=1)
    sim.insert("cell1", "instances", *(instance_row(each, "sim1") for each in servers))
    return servers


def test_a_locked_table_breaks_no_group_however_small_the_pool(sim, background):
    sim.reset(2, slots=64)
    peers = servers_on_sim1(sim, 24)
    sim.start_scheduler(STACKING, {"database": {"max_pool_size": 1, "max_overflow": 3, "pool_timeout": 1}})
    assert sim.conductor.select().host == "sim1"
    waiting = (
        "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE '%lock'"
    )
    with sa.create_engine(sim.db["cell1"], poolclass=sa.NullPool).connect() as db:
        db.exec_driver_sql("LOCK TABLES instances WRITE")
        groups = [specs.group("anti-affinity", members=[peer]) for peer in peers]
        calls = [background(sim.conductor.select, instance_group=group) for group in groups]
        wait_for("the pool to fill", lambda: sim.sql("cell1", waiting) == [(4,)])
        time.sleep(4)
        assert sim.sql("cell1", waiting) == [(4,)]
    assert Counter(call.result(60).host for call in calls) == {"sim2": 24}


@pytest.mark.parametrize("mode", ["hang", "drop"])
def test_calls_wait_for_the_only_cell(sim, background, mode):
    sim.reset(2)
    with relay_to_cell1(sim) as relay:
        scheduler = sim.start_scheduler()
        sim.conductor.select()
        relay.mode = mode
        calls = [background(sim.conductor.select)]
        scheduler.wait_for_log("Cannot read the database of cell cell1")
        calls.append(background(sim.conductor.select))
        time.sleep(1)
        relay.mode = "pass"
        assert {call.result(60).host for call in calls} <= {"sim1", "sim2"}


def test_a_silent_cell_is_skipped_only_by_calls_that_do_not_depend_on_it(sim, background):
    sim.reset(2, cells=2)
    (peer,) = servers_on_sim1(sim, 1)
    with relay_to_cell1(sim) as relay:
        scheduler = sim.start_scheduler(STACKING, {"filter_scheduler": {"weight_classes": None}})
        relay.mode = "hang"
        assert (
            sim.conductor.select(instance_group=specs.group("anti-affinity", members=[peer])).host == "sim2"
        )
        depending = [
            {"instance_group": specs.group("affinity", members=[peer])},
            {"instance_group": specs.group("soft-affinity", members=[peer])},
            {"scheduler_hints": {"same_host": [peer]}},
            {"force_hosts": ["sim1"]},
            {"scheduler_hints": {"different_host": [sim.conductor.select(*sim.announce()).server]}},
        ]
        calls = [background(sim.conductor.select, *sim.announce(), **fields) for fields in depending]
        time.sleep(2)
        assert not any(call.done() for call in calls)
        relay.mode = "pass"
        assert [call.result(60).host for call in calls] == ["sim1"] * len(calls)
        scheduler.wait_for_log("The database of cell cell1 is available again")


@pytest.mark.parametrize("mode", [pytest.param("hang", marks=pytest.mark.drill), "drop"])
def test_after_the_timeout_a_call_that_needs_the_cell_is_refused_and_says_why(sim, mode):
    sim.reset(2, cells=2)
    (peer,) = servers_on_sim1(sim, 1)
    with relay_to_cell1(sim) as relay:
        sim.start_scheduler(STACKING, IMPATIENT)
        relay.mode = mode
        assert sim.conductor.select().host == "sim2"
        with pytest.raises(NoValidHost):
            sim.conductor.select(forced := specs.new_id(), force_hosts=["sim1"])
        assert record(sim, forced)["stages"][0]["reasons"][0]["code"] == "cell_unreachable"
        with pytest.raises(NoValidHost):
            sim.conductor.select(
                member := specs.new_id(), instance_group=specs.group("affinity", members=[peer])
            )
        assert f"the cell of member {peer} does not answer" in record(sim, member)["cause"]
        relay.mode = "pass"
        wait_for("the cell", lambda: sim.conductor.select(force_hosts=["sim1"]), ignore=NoValidHost)


def test_hosts_whose_servers_cannot_be_read_do_not_pass_for_empty(sim):
    sim.reset(2, cells=2)
    sim.insert("cell1", "instances", instance_row(specs.new_id(), "sim1", instance_type_id=7))
    sim.start_scheduler(STACKING, {"filter_scheduler": {"enabled_filters": f"{FILTERS},TypeAffinityFilter"}})
    sim.sql("cell1", "RENAME TABLE instances TO instances_away")
    try:
        assert sim.conductor.select().host == "sim2"
    finally:
        sim.sql("cell1", "RENAME TABLE instances_away TO instances")


@pytest.mark.drill
def test_the_healthy_cell_serves_in_under_five_seconds_while_the_other_hangs(sim):
    sim.reset(20, cells=2)
    with relay_to_cell1(sim) as relay:
        sim.start_scheduler()
        relay.mode = "hang"
        for fields in ({}, {"instance_group": specs.group("anti-affinity")}, {}):
            assert sim.cell_of[sim.conductor.select(options={"timeout": 5}, **fields).host] == "cell2"


def test_a_cell_whose_password_has_a_brace_is_read(sim):
    sim.reset(1)
    url, user = sa.make_url(sim.db["cell1"]), f"braces@'{HOST}'"
    sql(sim.mariadb.admin_url, f"GRANT ALL ON {url.database}.* TO {user} IDENTIFIED BY 'a{{b}}c{{'")
    try:
        point_cell1_at(sim, sim.db["cell1"].replace(f"{url.username}:{url.password}@", "braces:a{b}c{@"))
        sim.start_scheduler()
        assert sim.conductor.select().host == "sim1"
    finally:
        sql(sim.mariadb.admin_url, f"DROP USER {user}")

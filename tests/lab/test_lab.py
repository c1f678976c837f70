"""The lab's own promises: nothing outlives the tests, and servers come back with their data."""

import subprocess
import sys
from pathlib import Path

import amqp
import pytest
import sqlalchemy as sa

from tests.lab.basics import unavailable, wait_for
from tests.lab.broker import connect, queue_state
from tests.lab.databases import sql

OWNER = """
import sys, time
from tests.lab.processes import Lab
lab = Lab(sys.argv[1])
print(lab.spawn("sleeper", ["sleep", "600"]).pid, lab.scratch(), flush=True)
time.sleep(600)
"""


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_processes_and_data_go_when_their_owner_is_killed(tmp_path):
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], stdout=subprocess.PIPE, cwd=root) as owner:
        pid, scratch = owner.stdout.readline().decode().split()
        assert not has_ended(pid)
        owner.kill()
    wait_for("the clean-up", lambda: has_ended(pid) and not Path(scratch).exists())


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_service_fails_only_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome, match="no broker"):
        unavailable("no broker")


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("mariadb", marks=pytest.mark.drill),
        pytest.param("postgresql", marks=pytest.mark.drill),
        pytest.param("mysql", marks=pytest.mark.deployment),
    ],
)
def test_a_database_server_comes_back_with_its_data(request, kind):
    server = request.getfixturevalue(kind)
    url = server.create()
    sql(url, "CREATE TABLE kept AS SELECT 7 AS n")
    with server.away():
        assert not server.process.running
    assert sql(url, "SELECT n FROM kept") == [(7,)]


@pytest.mark.drill
def test_the_broker_comes_back_with_its_durable_queues(rabbitmq):
    url = rabbitmq.create()
    with connect(url) as connection:
        channel = connection.channel()
        channel.queue_declare("kept", durable=True, auto_delete=False)
        channel.basic_publish_confirm(amqp.Message("x", delivery_mode=2), routing_key="kept")
    with rabbitmq.away():
        assert not rabbitmq.process.running
    assert queue_state(url, "kept") == (1, 0)


@pytest.mark.deployment
def test_galera_serves_without_its_active_node_and_takes_it_back(galera):
    url = galera.create()
    sql(url, "CREATE TABLE kept (n INT PRIMARY KEY)")
    first = galera.nodes[0]
    assert sql(url, "SELECT @@wsrep_node_name") == [(first.name,)]
    first.process.kill()
    wait_for("another node", lambda: sql(url, "REPLACE INTO kept VALUES (7)") == [], ignore=sa.exc.DBAPIError)
    galera.restore()
    assert sql(first.in_place_of_proxy(url), "SELECT n FROM kept") == [(7,)]
    assert first.status("wsrep_cluster_size") == "3"

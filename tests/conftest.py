"""Markers, and the fixtures that every part of the tests shares."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, settings

from tests.lab.broker import Broker, RabbitMQ
from tests.lab.cinder.cloud import Cloud
from tests.lab.cinder.rig import Rig
from tests.lab.databases import DatabaseServer, MariaDB, MySQL, PostgreSQL
from tests.lab.environments import environment
from tests.lab.galera import Galera
from tests.lab.processes import Lab, open_labs

pytest_plugins = ["tests.lab.nova.fixtures"]

RELEASE = Path(__file__).parent / "lab" / os.environ.get("SCHEDSVC_TEST_RELEASE", "")
ON_REQUEST = {
    "drill": "a long failure drill or a slow test on real computes, run by tox -e drills",
    "long": "a differential run of 20,000 cases, run by tox -e differential",
    "deployment": "a check of one way in which clouds are set up, run by tox -e deployments",
}
LOG_TAIL_BYTES = 6000

# Hundreds of processes start in a run, and without cached bytecode each compiles all its imports anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@sa.event.listens_for(sa.Engine, "connect")
def _do_not_wait_for_the_disk(connection, _record):
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")


def pytest_configure(config):
    for name, meaning in ON_REQUEST.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    config.addinivalue_line("markers", "xdist_group(name): tests that share a worker")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.option.markexpr:
        left_out = [item for item in items if any(map(item.get_closest_marker, ON_REQUEST))]
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=left_out)
    # A cloud is slow to start, so all the tests on it go to one worker.
    for item in items:
        for fixture in ("cinder_cloud", "nova_cloud", "nova_sim"):
            if fixture in item.fixturenames and not item.get_closest_marker("xdist_group"):
                item.add_marker(pytest.mark.xdist_group(fixture))


def _log_sizes():
    return {p.log_path: p.log_path.stat().st_size for lab in open_labs for p in lab.processes.values()}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Show, with a failure, what each process logged during the test."""
    before = _log_sizes()
    try:
        return (yield)
    except BaseException:
        for path, size in _log_sizes().items():
            with path.open("rb") as log:
                log.seek(max(before.get(path, 0), size - LOG_TAIL_BYTES))
                item.add_report_section("call", str(path), log.read().decode(errors="replace"))
        raise


@pytest.fixture
def lab(tmp_path):
    """Processes that end with the test."""
    with Lab(tmp_path / "lab") as made:
        yield made


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("servers")) as made:
        yield made


@pytest.fixture(scope="session")
def mariadb(servers):
    url = os.environ.get("SCHEDSVC_TEST_MARIADB")
    with contextlib.closing(DatabaseServer(url) if url else MariaDB(servers)) as server:
        yield server


@pytest.fixture(scope="session")
def mysql(servers):
    """It comes from conda-forge, so only tests marked `deployment` may use it."""
    return MySQL(servers)


@pytest.fixture(scope="module")
def galera(tmp_path_factory):
    """For tests marked `deployment`. A test that stops a node calls `restore` afterwards."""
    with Lab(tmp_path_factory.mktemp("galera")) as made:
        yield Galera(made)


@pytest.fixture(scope="session")
def postgresql(servers):
    url = os.environ.get("SCHEDSVC_TEST_POSTGRESQL")
    with contextlib.closing(DatabaseServer(url) if url else PostgreSQL(servers)) as server:
        yield server


@pytest.fixture(scope="session")
def rabbitmq(servers):
    url, api_url = os.environ.get("SCHEDSVC_TEST_RABBITMQ"), os.environ.get("SCHEDSVC_TEST_RABBITMQ_API")
    with contextlib.closing(Broker(url, api_url) if url else RabbitMQ(servers)) as server:
        yield server


@pytest.fixture(params=["sqlite", "mariadb", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue(request.param).create()


@pytest.fixture(scope="session")
def cinder_env():
    return environment(RELEASE / "cinder-requirements.txt")


@pytest.fixture(scope="session")
def nova_env():
    return environment(RELEASE / "nova-requirements.txt")


@pytest.fixture(scope="session")
def cinder_cloud(tmp_path_factory, cinder_env, mariadb, rabbitmq):
    notifying = {"oslo_messaging_notifications": {"driver": "messagingv2"}}
    with Lab(tmp_path_factory.mktemp("cinder")) as made:
        yield Cloud(made, cinder_env, mariadb.create("cinder"), rabbitmq.create("cinder"), notifying).up()


@pytest.fixture
def cinder_rig(lab, mariadb, rabbitmq):
    transport_url = rabbitmq.create("rig")
    rig = Rig(lab, mariadb.create("rig"), transport_url)
    yield rig
    lab.close()
    rig.rows.engine.dispose()
    rabbitmq.drop(transport_url)

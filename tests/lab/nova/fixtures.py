"""The fixtures of the Nova lab."""

import contextlib

import pytest

from tests.lab.nova.cloud import NovaCloud
from tests.lab.nova.sim import Sim
from tests.lab.nova.tenant import Tenant
from tests.lab.processes import Lab


@pytest.fixture(scope="session")
def nova_cloud(tmp_path_factory, nova_env, mariadb, rabbitmq):
    with (
        Lab(tmp_path_factory.mktemp("nova")) as lab,
        contextlib.closing(NovaCloud(lab, nova_env, mariadb, rabbitmq)) as cloud,
    ):
        yield cloud


@pytest.fixture
def tenant(nova_cloud):
    """The real cloud, with our scheduler on its usual options."""
    nova_cloud.restore_scheduler()
    with Tenant(nova_cloud) as made:
        yield made


@pytest.fixture(scope="session")
def nova_sim(tmp_path_factory, nova_env, mariadb, rabbitmq):
    with (
        Lab(tmp_path_factory.mktemp("sim")) as lab,
        contextlib.closing(Sim(lab, nova_env, mariadb, rabbitmq)) as made,
    ):
        yield made


@pytest.fixture
def sim(nova_sim):
    """Begin with `sim.reset` and `sim.start_scheduler`."""
    yield nova_sim
    nova_sim.stop_schedulers()

import pytest

from tests.cinder.in_process import InProcessScheduler
from tests.lab.cinder.rows import Rows


@pytest.fixture
def rows(tmp_path):
    made = Rows(f"sqlite:///{tmp_path}/cinder.db").create_tables()
    yield made
    made.engine.dispose()


@pytest.fixture
def scheduler(rows):
    return InProcessScheduler(rows)


@pytest.fixture
def rig(cinder_rig):
    return cinder_rig


@pytest.fixture
def api(cinder_cloud):
    return cinder_cloud.api


@pytest.fixture
def cloud(cinder_cloud):
    """For a test that stops or replaces schedulers. Afterwards the usual one alone is running."""
    yield cinder_cloud
    for name, process in cinder_cloud.lab.processes.items():
        if name.startswith("scheduler"):
            process.kill()
    cinder_cloud.scheduler()

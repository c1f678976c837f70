import contextlib

import pytest

from tests.cli.conftest import saved, schedsvc  # noqa: F401
from tests.console.running import Console
from tests.lab.browser import Browser
from tests.lab.processes import Lab


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("console")) as lab:
        yield Console(lab, "--demo").await_fleets()


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("downloads"))) as made:
        yield made


@pytest.fixture
def browser(chromium):
    chromium.show_as(1360, "light")
    yield chromium
    assert [error for error in chromium.errors() if "responded with a status of" not in error] == []

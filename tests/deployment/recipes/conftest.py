import os
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.deployment.recipes.containers import Container, Images, run
from tests.lab.basics import unavailable
from tests.lab.environments import cache_folder, create, install

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def checkout():
    """Returns the folder of one of the deployment tools' repositories."""

    def find(name):
        folder = Path(os.environ.get("SCHEDSVC_TEST_CHECKOUTS") or "/nonexistent") / name
        return folder if folder.is_dir() else unavailable(f"$SCHEDSVC_TEST_CHECKOUTS has no clone of {name}")

    return find


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    yield (made := Images(tmp_path_factory.mktemp("images")))
    made.close()


@pytest.fixture(scope="session")
def build(images):
    """Builds one of our Containerfiles. The builds get their packages from a folder, and not the network."""
    create(env := images.folder / "pip", Path(sys.executable).resolve())
    install(env, "pip")
    (wheels := cache_folder() / "wheels").mkdir(exist_ok=True)

    def of(name, containerfile, base, *constraints, **arguments):
        wanted = [f"{ROOT}[console,postgresql]", "setuptools"]
        run(env / "bin/pip", "wheel", "--wheel-dir", wheels, "--find-links", wheels, *constraints, *wanted)
        arguments |= {"BASE": base, "PIP_OPTIONS": "--no-index --find-links /wheels"}
        path = ROOT / "etc/container" / containerfile
        return images.build(name, ROOT, path, f"--volume={wheels}:/wheels:ro", **arguments)

    return of


@pytest.fixture(scope="session")
def container_of(images, build, nova_env, cinder_env):
    """Returns a container of our image on top of a stand-in for the site's image of that service."""

    @cache
    def of(service):
        site = images.of_a_site(service, {"nova": nova_env, "cinder": cinder_env}[service])
        pins = ROOT / f"tests/lab/{service}-requirements.txt"
        return Container(images, build(service, "Containerfile", site, "--constraint", pins))

    return of

"""Environments for the OpenStack services and for servers, kept apart from ours and cached between runs."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab.basics import unavailable


def cache_folder():
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "schedsvc-tests"
    return Path(os.environ.get("SCHEDSVC_TEST_CACHE") or usual).absolute()


def cached(name, program, build):
    """A folder in the cache that has `program`. Only one process builds it, and only once."""
    folder = cache_folder() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((folder / "complete").exists() and (folder / "bin" / program).exists()):
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            (folder / "complete").touch()
    return folder


def environment(requirements):
    """The folder of an environment that holds what a requirements file pins. Built on first use."""

    def build(folder):
        create(folder)
        install(folder, "-r", requirements)

    digest = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    return cached(f"{requirements.stem.removesuffix('-requirements')}-{digest}", "python", build)


def conda_forge(package, version, program):
    """The folder of an environment with a server that Debian lacks. Built on first use."""

    def build(folder):
        micromamba = shutil.which("micromamba") or unavailable(
            f"micromamba is not on the path, and is needed to install {package} {version} from conda-forge"
        )
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run(micromamba, "create", "--yes", "--prefix", folder, *channel, f"{package}={version}")

    return cached(f"{package}-{version}", program, build)


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, cwd="/")
    if done.returncode:
        unavailable(f"could not run {' '.join(map(str, command))}: {done.stderr.strip()[-500:]}")


def create(folder, python=None):
    # The interpreter behind our own environment, which may be deleted while the cache stays.
    python, uv = python or Path(sys.executable).resolve(), shutil.which("uv")
    _run(*([uv, "venv", "-p", python] if uv else [python, "-m", "venv"]), folder)


def install(folder, *what):
    uv = shutil.which("uv")
    _run(*([uv, "pip", "install", "-p", folder] if uv else [folder / "bin/pip", "install"]), *what)

"""Virtual environments for the OpenStack services, kept apart from ours and cached between runs."""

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


def environment(requirements):
    """The folder of an environment that holds what a requirements file pins. Built on first use."""
    digest = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    name = requirements.stem.removesuffix("-requirements")
    folder = cache_folder() / f"{name}-{digest}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ((folder / "complete").exists() and (folder / "bin/python").exists()):
            shutil.rmtree(folder, ignore_errors=True)
            create(folder)
            install(folder, "-r", requirements)
            (folder / "complete").touch()
    return folder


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

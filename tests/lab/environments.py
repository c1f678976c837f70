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
            _build(folder, requirements)
            (folder / "complete").touch()
    return folder


def _build(folder, requirements):
    # The interpreter behind our own environment, which may be deleted while the cache stays.
    python = Path(sys.executable).resolve()
    if uv := shutil.which("uv"):
        steps = [[uv, "venv", "-p", python, folder], [uv, "pip", "install", "-p", folder, "-r", requirements]]
    else:
        steps = [[python, "-m", "venv", folder], [folder / "bin/pip", "install", "-r", requirements]]
    for step in steps:
        done = subprocess.run(step, capture_output=True, text=True, cwd=folder.parent)
        if done.returncode:
            unavailable(f"could not install {requirements.name}: {done.stderr.strip()[-500:]}")

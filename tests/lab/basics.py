"""Waiting, ports, configuration files, and what happens when a service is not to be had."""

import os
import random
import shutil
import socket
import time

import pytest

HOST = "127.0.0.1"
# Below the kernel's ephemeral range, so that no outgoing connection takes a stopped server's port.
PORTS = range(23000, 32000, 2)  # Galera also listens on the port after its own.

_reservations = []


def wait_for(what, probe, timeout=120, step=0.1, ignore=(), alive=()):
    """The first true result of `probe`. Fails at once if one of the processes in `alive` exits."""
    deadline = time.monotonic() + timeout
    while True:
        for process in alive:
            if not process.running:
                raise RuntimeError(f"{process.name} exited before {what}:\n{process.log()[-4000:]}")
        try:
            if last := probe():
                return last
        except ignore as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}; last result: {last!r}")
        time.sleep(step)


def free_port():
    """A loopback port that no other lab on this machine takes while this process lives."""
    for port in random.SystemRandom().sample(PORTS, 500):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0schedsvc-lab-port-{port}")
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port
    raise RuntimeError("found no free loopback port")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def write_ini(path, *layers):
    """Write {section: {option: value}} layers. Later ones win, None removes, a list repeats the option."""
    merged = {}
    for layer in layers:
        for section, options in layer.items():
            merged.setdefault(section, {}).update(options)
    lines = []
    for section, options in merged.items():
        lines.append(f"[{section}]")
        for name, given in options.items():
            values = given if isinstance(given, list) else [given]
            lines += [f"{name} = {value}" for value in values if value is not None]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def unavailable(reason):
    """Leave the test out, except in CI, where every test must run."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name, package, *folders):
    """The path of a server's program, looked for in `folders` first."""
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", ""), "/usr/sbin"])
    return shutil.which(name, path=path) or unavailable(
        f"{name} is not installed (Debian package {package}); see docs/internals/testing.md"
    )

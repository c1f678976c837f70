"""`schedsvc demo`: run the real scheduler on a small simulated cloud."""

import argparse
import logging
import shlex
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from textwrap import fill

from oslo_config import cfg

from schedsvc.cli.main import main
from schedsvc.client import Client, Flavor, Outcome, Reporter, ServerSpec, VolumeSpec
from schedsvc.config.loading import ConfigError
from schedsvc.service.runner import Runner
from schedsvc.standalone.frontend import StandaloneFrontend
from schedsvc.standalone.process import serve_process
from schedsvc.standalone.simulated_backends import ComputeBackend, Simulated, VolumeBackend

_TIMEOUT = 30
_CONF = """\
[DEFAULT]
host = demo
transport_url = {url}
scheduler_topic = {topic}
default_volume_type = standard

[database]
connection = sqlite:///{folder}/schedsvc.db

[schedsvc]
startup_grace = 0

[volume_type:standard]
extra_spec = tier=hdd

[volume_type:fast]
extra_spec = tier=ssd
"""
_SMALL: Flavor = {"name": "small", "vcpus": 2, "memory_mb": 4096, "root_gb": 20}
_LARGE: Flavor = {"name": "large", "vcpus": 8, "memory_mb": 32768, "root_gb": 80}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = "Run the real scheduler with simulated LVM, Ceph and compute hosts in two zones."
    parser.add_argument(
        "--transport-url",
        default="fake:/",
        metavar="URL",
        help="a rabbit:// URL, to run on RabbitMQ; give it a virtual host of its own (default: in process)",
    )
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="DIR",
        help="keep the configuration and the database here, for `schedsvc explain`",
    )


def _backends() -> list[Simulated]:
    def lvm(host: str, zone: str, gigabytes: int) -> Simulated:
        pools = {"vg0": {"total_capacity_gb": gigabytes, "tier": "ssd"}}
        return VolumeBackend(host, availability_zone=zone, storage_protocol="iSCSI", pools=pools)

    def ceph(host: str, zone: str) -> Simulated:
        thin = {"thin_provisioning_support": True, "max_over_subscription_ratio": 2}
        pools = {"rbd": {"total_capacity_gb": 4000, "tier": "hdd", **thin}}
        return VolumeBackend(host, availability_zone=zone, storage_protocol="ceph", pools=pools)

    def compute(host: str, zone: str, gibibytes: int) -> Simulated:
        aggregates = [{"name": zone, "metadata": {"availability_zone": zone}}]
        return ComputeBackend(host, aggregates=aggregates, vcpus=32, memory_mb=gibibytes * 1024, local_gb=500)

    return [
        lvm("east1@lvm", "east", 500),
        lvm("west1@lvm", "west", 400),
        ceph("east2@ceph", "east"),
        ceph("west2@ceph", "west"),
        compute("east3", "east", 128),
        compute("east4", "east", 96),
        compute("east5", "east", 48),
        compute("west3", "west", 64),
    ]


@contextmanager
def _serving(conf_file: Path) -> Iterator[None]:
    process = serve_process(["--config-file", str(conf_file)])
    scheduler = Runner(process, StandaloneFrontend(process.read_options(cfg.ConfigOpts())))
    thread = threading.Thread(target=scheduler.run, name="scheduler", daemon=True)
    thread.start()
    try:
        deadline = time.monotonic() + _TIMEOUT
        while not scheduler.listening:
            if time.monotonic() > deadline or not thread.is_alive():
                raise TimeoutError("the scheduler did not start; is the broker's URL right?")
            time.sleep(0.01)
        yield
    finally:
        process.stopping.set()
        thread.join(_TIMEOUT)


def _show(label: str, outcome: Outcome) -> None:
    if outcome.fault:
        print(f"  {label:<44} {outcome.fault['name']}")
        print(fill(outcome.fault["message"], 79, initial_indent=" " * 6, subsequent_indent=" " * 6))
    else:
        retried = f" (attempt {outcome.attempts})" if outcome.attempts > 1 else ""
        print(f"  {label:<44} -> {'#'.join(filter(None, (outcome.host, outcome.pool)))}{retried}")


def _send_requests(client: Client, backends: Sequence[Simulated]) -> None:
    def volume(label: str, spec: VolumeSpec) -> None:
        _show(f"{spec['id']}: {label}", client.wait(client.create_volume(spec), done=True, timeout=_TIMEOUT))

    def servers(label: str, spec: ServerSpec) -> None:
        for server in client.run_instance(spec):
            _show(f"{server}: {label}", client.wait(server, done=True, timeout=_TIMEOUT))

    print("\nVolumes")
    volume("1000 GB, standard, in west", {"id": "archive", "size": 1000, "availability_zone": "west"})
    volume("300 GB, fast", {"id": "db-1", "size": 300, "volume_type": "fast"})
    volume("300 GB, fast", {"id": "db-2", "size": 300, "volume_type": "fast"})
    print("\nServers")
    group = {"uuid": "web", "policy": "anti-affinity"}
    servers(
        "small, anti-affinity",
        {"ids": ["web-1", "web-2", "web-3"], "flavor": _SMALL, "instance_group": group},
    )
    broken = next(backend for backend in backends if backend.host == "east3")
    broken.broken = "the hypervisor is not answering"
    servers("large, in east; east3 fails", {"id": "batch", "flavor": _LARGE, "availability_zone": "east"})
    print("\nA volume that does not fit")
    volume("300 GB, fast", {"id": "db-3", "size": 300, "volume_type": "fast"})


def _run_in(folder: Path, url: str) -> None:
    # A unique topic keeps the demo from consuming a real scheduler's requests on the same broker.
    conf_file, topic = folder / "schedsvc.conf", f"schedsvc-demo-{uuid.uuid4().hex[:8]}"
    values = {"url": url, "topic": topic, "folder": str(folder)}
    conf_file.touch(0o600)
    conf_file.write_text(_CONF.format(**{key: value.replace("$", "$$") for key, value in values.items()}))
    backends = _backends()
    with _serving(conf_file), Client(url, topic=topic, timeout=_TIMEOUT) as client, ExitStack() as stack:
        reporters = [Reporter(client, b.topic, b.host, b.capabilities, b.handle).start() for b in backends]
        stack.callback(_stop_all, reporters)
        print("Hosts")
        for backend in backends:
            client.update_service_capabilities(backend.topic, backend.host, backend.capabilities(), wait=True)
            print(f"  {backend.host:<12} {_describe(backend)}")
        _send_requests(client, backends)
        for backend in backends:
            client.update_service_capabilities(backend.topic, backend.host, backend.capabilities(), wait=True)


def _stop_all(reporters: Sequence[Reporter]) -> None:
    with ThreadPoolExecutor(len(reporters)) as threads:
        list(threads.map(Reporter.stop, reporters))


def _describe(backend: Simulated) -> str:
    fixed = backend.fixed
    if backend.topic == "compute":
        [zone] = fixed["aggregates"]
        return f"{zone['name']}  {fixed['vcpus']} vCPUs, {fixed['memory_mb'] // 1024} GB of RAM"
    [pool] = fixed["pools"].values()
    kind = "thin" if pool.get("thin_provisioning_support") else "thick"
    return f"{fixed['availability_zone']}  {pool['total_capacity_gb']} GB of {pool['tier']}, {kind}"


def _show_next_steps(kept: Path | None) -> None:
    conf = shlex.quote(str((kept or Path("demo")) / "schedsvc.conf"))
    steps = {
        "Why did a server go where it did?": f"schedsvc explain --config-file {conf} batch",
        "How much room is left?": f"schedsvc capacity --config-file {conf} --kind compute",
        "What has been refused, by cause?": f"schedsvc explain --config-file {conf}",
        "Would it run on your cloud? (read-only)": "schedsvc check --config-file /etc/cinder/cinder.conf",
        "Compare it with your scheduler (or use schedsvc-nova)": (
            "schedsvc-cinder --shadow --config-file /etc/cinder/cinder.conf"
        ),
    }
    if kept is None:
        steps = {"Run this again, and keep its records": "schedsvc demo --keep demo", **steps}
    print("\nWhat to try next")
    for purpose, command in steps.items():
        print(f"  # {purpose}\n  {command}")


def run(args: argparse.Namespace) -> int:
    logging.basicConfig(format="schedsvc demo: %(message)s", level=logging.ERROR)
    try:
        with tempfile.TemporaryDirectory(prefix="schedsvc-demo-") as scratch:
            folder = (args.keep or Path(scratch)).resolve()
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.glob("schedsvc.*")):
                raise ConfigError(f"{folder} already has a demo in it; choose another directory")
            _run_in(folder, args.transport_url)
            print("\nWhy was it refused?\n  $ schedsvc explain db-3\n")
            main(["explain", "--config-file", str(folder / "schedsvc.conf"), "db-3"])
            print("\nHow would east4 be emptied?\n  $ schedsvc plan drain east4 --kind compute\n")
            main(["plan", "drain", "east4", "--kind=compute", f"--config-file={folder / 'schedsvc.conf'}"])
    except BrokenPipeError:
        raise
    except (ConfigError, OSError) as error:
        print(f"schedsvc demo: {error}", file=sys.stderr)
        return 1
    _show_next_steps(args.keep)
    return 0

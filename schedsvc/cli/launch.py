"""`schedsvc-launch`: start the stock scheduler, a shadow or schedsvc, as the configuration file says.

Deployment tools fix the scheduler's command line but let operators set any option. With this in the
command's place, the shadow, the switch and the way back are each a change of one option.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg

from schedsvc.config import launch, loading
from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import plain

_SERVICES = {"cinder-scheduler": "cinder", "nova-scheduler": "nova"}


def _stock(text: str) -> Path:
    if (path := Path(text)).name not in _SERVICES or not path.is_absolute():
        raise argparse.ArgumentTypeError("it must be the full path of nova-scheduler or cinder-scheduler")
    return path


def _parse(argv: Sequence[str]) -> tuple[Path, list[str]]:
    """Return the stock scheduler, and those of its arguments that name configuration files, in order."""
    parser = argparse.ArgumentParser(
        prog="schedsvc-launch",
        description="Start the stock scheduler, a shadow or schedsvc, as [schedsvc] launch says.",
        epilog="Example: schedsvc-launch /usr/bin/nova-scheduler --config-file /etc/nova/nova.conf",
    )
    parser.add_argument("stock", type=_stock, help="the full path of the stock scheduler")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the scheduler's own arguments")
    args, files = parser.parse_args(argv), argparse.ArgumentParser(prog=parser.prog, add_help=False)
    for flag in ("--config-file", "--config-dir"):
        files.add_argument(flag, dest="flags", action="append", default=[], type=(flag + "={}").format)
    return args.stock, files.parse_known_args(args.arguments)[0].flags


def _read_options(stock: Path, files: Sequence[str]) -> cfg.ConfigOpts:
    conf, service = cfg.ConfigOpts(), _SERVICES[stock.name]
    conf.register_opts(launch.OPTIONS, launch.GROUP)
    loading.parse(conf, files, project=service, prog=stock.name)
    loading.validate(conf)
    return conf


def _ours(command: str) -> list[str]:
    return [str(Path(sys.argv[0]).resolve().with_name(command))]


def _start_beside(command: Sequence[str]) -> None:
    """It ends with the container or the systemd unit. The scheduler starts even if this cannot."""
    environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    try:
        subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment)
    except OSError as error:
        print(f"schedsvc-launch: starting without {plain(command[0])}: {error.strerror}", file=sys.stderr)


def main() -> int:
    stock, files = _parse(sys.argv[1:])
    service, arguments = _SERVICES[stock.name], sys.argv[2:]
    try:
        options = _read_options(stock, files)[launch.GROUP]
    except ConfigError as error:
        print(f"schedsvc-launch: {error}", file=sys.stderr)
        return 1
    daemon = _ours(f"schedsvc-{service}")
    if options.launch == launch.SHADOW:
        _start_beside([*daemon, "--shadow", *files])
    if port := options.launch_console_port:
        _start_beside([*_ours("schedsvc"), "console", "--service", service, "--port", str(port), *files])
    command = [*(daemon if options.launch == launch.SCHEDSVC else [str(stock)]), *arguments]
    try:
        os.execv(command[0], command)
    except OSError as error:
        print(f"schedsvc-launch: cannot run {plain(command[0])}: {error.strerror}", file=sys.stderr)
    return 1

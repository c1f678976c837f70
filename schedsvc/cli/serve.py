"""`schedsvc serve`: the standalone scheduler."""

import argparse

from schedsvc.service.runner import Runner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run a standalone scheduler for volume, compute and network hosts. SIGHUP reloads its drivers, "
        "filters and weighers. See docs/operate/standalone.md."
    )
    parser.add_argument(
        "--config-file",
        action="append",
        default=[],
        metavar="PATH",
        help="a configuration file; later ones win (default: /etc/schedsvc/schedsvc.conf)",
    )
    parser.add_argument(
        "--config-dir", action="append", default=[], metavar="DIR", help="a directory of *.conf, read last"
    )
    parser.add_argument("--debug", action="store_true", help="log every filter's result for every host")


def run(args: argparse.Namespace) -> int:
    from schedsvc.standalone.frontend import StandaloneFrontend
    from schedsvc.standalone.process import serve_process

    argv = [f"--config-file={path}" for path in args.config_file]
    argv += [f"--config-dir={path}" for path in args.config_dir]
    process = serve_process([*argv, "--debug"] if args.debug else argv)
    return process.run_service(lambda conf: Runner(process, StandaloneFrontend(conf)).run())

"""`schedsvc console`: serve a read-only web view of a cloud, a snapshot or a simulated cloud."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from schedsvc.cli import common
from schedsvc.console import demo
from schedsvc.console.sources import FileSource, LiveSource, Source
from schedsvc.console.state import Options, State
from schedsvc.engine.options import FAILURE_DOMAIN_KEY
from schedsvc.frontends import case_files, detection
from schedsvc.planner.volumes import DEFAULT_SIZE
from schedsvc.snapshot import cases

_DEFAULT_PORT = 9475
_THREADS = 12
_MAX_REQUEST_BYTES = 32 << 10


def _url(text: str) -> SplitResult:
    url = urlsplit(text.strip())
    if url.scheme not in ("http", "https") or not url.hostname or url.username:
        raise argparse.ArgumentTypeError("it must be an http or https address, without a login")
    return url


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Serve a web view of the hosts, the room that is left and the scheduler's decisions, with the same "
        "data as JSON and as Prometheus metrics. It never changes the cloud."
    )
    parser.epilog = (
        "Example: schedsvc console --config-file /etc/nova/nova.conf --config-file /etc/cinder/cinder.conf"
    )
    common.add_cloud(parser, with_json=False)
    source = parser.add_mutually_exclusive_group()
    snapshot_help = "show this file; give it twice for a compute and a volume snapshot"
    source.add_argument("--snapshot", action="append", default=[], metavar="FILE", help=snapshot_help)
    source.add_argument("--demo", action="store_true", help="show a simulated cloud with a day of history")

    server = parser.add_argument_group("the web server").add_argument
    port_help = f"0 takes any free port (default: {_DEFAULT_PORT})"
    server("--port", type=common.whole(0, 65535), default=_DEFAULT_PORT, help=port_help)
    listen_help = (
        "any but a loopback address needs --password-file or --proxy-authenticates (default: 127.0.0.1)"
    )
    server("--listen", "--host", default="127.0.0.1", metavar="ADDRESS", help=listen_help)
    server("--password-file", metavar="FILE", help="require a login from this file, made by `htpasswd -B`")
    proxy_help = "state that only a proxy that authenticates users can reach the address"
    server("--proxy-authenticates", action="store_true", help=proxy_help)
    allowed_help = "also answer to this name in the Host header; may be repeated"
    server("--allowed-host", action="append", default=[], metavar="NAME", help=allowed_help)
    url_help = "the address at which a proxy serves the console, such as https://ops.example.org/schedsvc"
    server("--public-url", type=_url, default=urlsplit(""), metavar="URL", help=url_help)

    figures = parser.add_argument_group("the figures").add_argument
    refresh_help = "the pause between two readings of the cloud (default: 300)"
    figures("--refresh", type=common.whole(1, 86400), default=300, metavar="SECONDS", help=refresh_help)
    size_help = f"the size of the volumes that are counted (default: {DEFAULT_SIZE})"
    figures("--size", type=common.whole(1, 2**31 - 1), default=DEFAULT_SIZE, metavar="GB", help=size_help)
    domain_help = "the aggregate key whose groups of hosts are checked for N+1 (default: failure_domain)"
    figures("--failure-domain", default=FAILURE_DOMAIN_KEY.default, metavar="KEY", help=domain_help)


def _file_source(path: str, files: tuple[str, ...]) -> Source:
    with common.errors_in(path):
        case = cases.parse(case_files.load(path, "the snapshot"))
    title = "Standalone" if case.is_standalone else "Nova" if case.kind == "compute" else "Cinder"
    return FileSource(title, (case.kind,), path, files)


def _sources(args: argparse.Namespace, folder: Path) -> list[Source]:
    if args.demo:
        if args.conf or args.service:
            raise common.UsageError("--demo simulates its own cloud, so it takes no configuration")
        return demo.build(folder)
    sources: list[Source]
    if args.snapshot:
        files = tuple(flag.partition("=")[2] for flag in args.conf)
        sources = [_file_source(path, files) for path in args.snapshot]
    else:
        groups = [args.conf] if args.service else detection.split_by_service(args.conf)
        sources = [LiveSource.of(argv, args.service) for argv in groups]
    kinds = [kind for source in sources for kind in source.kinds]
    if len(set(kinds)) < len(kinds):
        raise common.UsageError("a console shows at most one compute and one volume service")
    return sources


@common.reporting
def run(args: argparse.Namespace) -> int:
    try:
        from waitress.server import create_server

        from schedsvc.console import access, app
    except ModuleNotFoundError as error:
        raise common.UsageError(
            f"the console needs {error.name}; install schedsvc with its extra, as in pip install '.[console]'"
        ) from None
    listen = args.listen.strip("[] ")
    if not (access.is_loopback(listen) or args.password_file or args.proxy_authenticates):
        raise common.UsageError(
            f"anyone who can reach {listen or 'this machine'} could read the console; give --password-file, "
            "or --proxy-authenticates if only a proxy that authenticates users can reach it"
        )
    passwords = access.PasswordFile(args.password_file) if args.password_file else None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(prefix="schedsvc-console-") as name:
        options = Options(args.refresh, args.size, args.failure_domain)
        state = State(_sources(args, Path(name)), options, Path(name))
        public, prefix = args.public_url, args.public_url.path.rstrip("/")
        host_check = access.HostCheck(listen, [*args.allowed_host, public.hostname or ""])
        origin = f"{public.scheme}://{public.netloc}" if public.netloc else ""
        application = app.create(state, host_check, passwords, origin)
        try:
            server = create_server(
                application,
                host=listen,
                port=args.port,
                threads=_THREADS,
                url_prefix=prefix,
                ident="schedsvc",
                max_request_header_size=_MAX_REQUEST_BYTES,
                max_request_body_size=_MAX_REQUEST_BYTES,
            )
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", None) or error
            raise common.UsageError(f"cannot listen on port {args.port} of {listen}: {why}") from None
        port = getattr(server, "effective_port", args.port)
        print(
            f"The console is at http://{f'[{listen}]' if ':' in listen else listen}:{port}{prefix}/",
            flush=True,
        )
        state.start()
        try:
            server.run()
        finally:
            state.stop()
    return 0

"""Run every check on a configuration, in order."""

import errno
import socket
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import sqlalchemy as sa

from schedsvc.config.loading import ConfigError, option_label
from schedsvc.engine.text import describe, plain
from schedsvc.insight import hints, tables
from schedsvc.insight.check import conf_lines, functions
from schedsvc.insight.check import plugins as plugin_checks
from schedsvc.insight.check.findings import Finding, as_warnings
from schedsvc.insight.inspector import Inspector, Unavailable, database_label, with_timeout
from schedsvc.rpc import rabbit, sending
from schedsvc.service import logs
from schedsvc.service.options import GROUP
from schedsvc.store import database

_BROKER_TIMEOUT = 20
_MAX_LISTED_HOSTS = 10
_FIX_OPTION = "correct the option; the daemon would not start on it"
_TABLES = {
    "absent": ("ok", "the schedsvc tables will be created at start, which needs the CREATE privilege", ""),
    "behind": ("ok", "the schedsvc tables will be upgraded at start", ""),
    "current": ("ok", "the schedsvc tables are current", ""),
    "newer": ("fail", "the schedsvc tables are from a newer release", "upgrade schedsvc on this host"),
    "damaged": ("fail", "some schedsvc tables are missing", "stop the daemons, and run `schedsvc db drop`"),
}


def _guarded(topic: str, check: Callable[[], Iterable[Finding]], fix: str = _FIX_OPTION) -> list[Finding]:
    """Run one check, and turn its error into a failure after the findings that it has yielded."""
    findings: list[Finding] = []
    try:
        findings.extend(check())
    except (ConfigError, Unavailable) as error:
        findings.append(Finding(topic, "fail", str(error), fix))
    except sa.exc.SQLAlchemyError as error:
        findings.append(Finding(topic, "fail", database.brief(error), fix))
    return findings


def _failed(findings: list[Finding]) -> bool:
    return any(finding.verdict == "fail" for finding in findings)


def _plugins(inspector: Inspector) -> Iterator[Finding]:
    for kind, policy in inspector.policies.items():
        for role, plugins in (("filters", policy.filters), ("weighers", policy.weighers)):
            names = ", ".join(name for name, _ in plugins)
            yield Finding("plugins", "ok", f"{kind} {role}: {names or 'none'}")


def _addresses(inspector: Inspector) -> Iterator[Finding]:
    database_label(inspector.engine)  # Creating the engine validates the URL.
    if inspector.transport is not None:
        sending.Notifier(inspector.conf)
    yield Finding("options", "ok", "every value is valid")


def _logging(inspector: Inspector) -> Iterator[Finding]:
    return (Finding("logging", "warn", message) for message in logs.check(inspector.conf))


def _enabled(inspector: Inspector) -> set[str]:
    return {name for policy in inspector.policies.values() for name, _ in (*policy.filters, *policy.weighers)}


def _option_lines(inspector: Inspector) -> Iterator[Finding]:
    lines = conf_lines.read(conf_lines.files_of(inspector.conf))
    yield from as_warnings("options", inspector.option_checker().problems(lines))
    if "volume" in inspector.kinds:
        yield from as_warnings("expressions", functions.in_files(lines, _enabled(inspector)))


def _broker(inspector: Inspector) -> Iterator[Finding]:
    problems, consumers, topic = {}, None, inspector.topic
    addresses = rabbit.addresses(inspector.transport)
    for index, address in enumerate(addresses):
        count_consumers = partial(rabbit.count_consumers, inspector.transport, index, topic)
        try:
            consumers = with_timeout(_BROKER_TIMEOUT, count_consumers)
        except Exception as error:
            problems[address] = describe(error)
    working = [address for address in addresses if address not in problems]
    fix = f"check the address, login, virtual host and TLS options of {option_label('transport_url')}"
    for address, problem in problems.items():
        yield Finding("broker", "warn" if working else "fail", f"{address}: {problem}", fix)
    if working:
        queue = "does not exist yet" if consumers is None else f"has {consumers} listening"
        yield Finding("broker", "ok", f"logged in to {', '.join(working)}; the queue {topic} {queue}")


def _database(inspector: Inspector) -> Iterator[Finding]:
    status = tables.status(inspector)
    verdict, detail, fix = _TABLES[status.state]
    yield Finding("database", "ok" if verdict == "ok" else "fail", f"{status.database}: {detail}", fix)


def _metrics_port(inspector: Inspector) -> Iterator[Finding]:
    options = inspector.conf[GROUP]
    host, port = options.metrics_host.strip("[] ") or "127.0.0.1", options.metrics_port
    if not port:
        return
    address = f"port {port} of {plain(host)}"
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, TypeError, UnicodeError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            label, why = option_label("metrics_port", GROUP), getattr(error, "strerror", None) or error
            raise ConfigError(f"{label}: cannot listen on {address}: {why}") from None
    else:
        yield Finding("metrics", "ok", f"{address} is free")
        return
    if inspector.conf.host in tables.running_daemons(inspector):
        yield Finding("metrics", "ok", f"{address} is in use, and a schedsvc daemon is running on this host")
    else:
        yield Finding(
            "metrics",
            "warn",
            f"{address} is in use, perhaps by a shadow. A daemon started now would schedule, but until the "
            "port is free its metrics are lost, and probes reach the other process",
            "stop the shadow before you switch, or give it a metrics_port of its own",
        )


def _fleet(inspector: Inspector) -> Iterator[Finding]:
    never_ran = tables.status(inspector).state == "absent"
    for kind in inspector.kinds:
        if never_ran and inspector.receives_reports:
            yield Finding("fleet", "skip", f"no {kind} reports are stored until the daemon has run")
            yield from plugin_checks.run(kind, inspector.policies[kind], [])
            continue
        sandbox = inspector.sandbox(kind)
        views = sandbox.host_views()
        problems = {**sandbox.excluded(), **{view.name: view.problem for view in views if view.problem}}
        working = sum(not view.problem for view in views)
        detail = f"{sandbox.noun}s that can take work: {working:,}"
        yield Finding("fleet", "ok" if working else "warn", detail)
        for name, why in list(problems.items())[:_MAX_LISTED_HOSTS]:
            yield Finding("fleet", "warn", f"{name} {hints.standing(why)}", "`schedsvc fleet` lists them all")
        if kind == "volume":
            in_reports = functions.in_reports(sandbox.capabilities(), _enabled(inspector))
            yield from as_warnings("expressions", in_reports)
        for warning in inspector.prepare_plugins(sandbox):
            yield Finding("plugins", "warn", warning, "check the plugin's options in [schedsvc]")
        yield from plugin_checks.run(kind, inspector.policies[kind], sandbox.hosts())


def run(inspector: Inspector, online: bool, detected: bool) -> list[Finding]:
    """Run the checks, stopping where a failure blocks the rest. `detected` means --service was not given."""
    read = ", ".join(map(str, conf_lines.files_of(inspector.conf))) or "no file"
    guessed = "; if that is wrong, give --service" * (detected and not online and inspector.name != "nova")
    findings = [Finding("files", "ok", f"read {read}, for {inspector.name}{guessed}")]
    findings += _guarded("plugins", partial(_plugins, inspector))
    if not _failed(findings):
        findings += _guarded("options", partial(_addresses, inspector))
        findings += _guarded("logging", partial(_logging, inspector))
        findings += [] if _failed(findings) else _guarded("options", inspector.check_files)
        # This runs even after a failure, because a misspelt line may be its cause.
        findings += _option_lines(inspector)
    if not (online or _failed(findings)):
        for kind, policy in inspector.policies.items():
            findings += plugin_checks.run(kind, policy, None)
    if not online or _failed(findings):
        why = "--offline" if not online else "the files must be corrected first"
        return [*findings, Finding("servers", "skip", f"not contacted: {why}")]
    if inspector.transport is not None:
        findings += _broker(inspector)
    fix = f"check {option_label('connection', inspector.database_group)}, and that the server is up"
    findings += (database_findings := _guarded("database", partial(_database, inspector), fix))
    if not _failed(database_findings):
        findings += _guarded("metrics", partial(_metrics_port, inspector))
        findings += _guarded("cloud", inspector.check_servers, "")
        findings += _guarded("fleet", partial(_fleet, inspector), "")
    return findings

"""Is this configuration safe to run?"""

import errno
import socket
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import sqlalchemy as sa

from schedsvc.config.loading import ConfigError, option_label
from schedsvc.engine.text import describe, plain
from schedsvc.frontends import detection
from schedsvc.insight import hints, tables
from schedsvc.insight.check import conf_lines, functions
from schedsvc.insight.check import plugins as plugin_checks
from schedsvc.insight.inspector import Finding, Inspector, Unavailable, warnings, whereabouts, within
from schedsvc.rpc import rabbit, sending
from schedsvc.service import logs
from schedsvc.service.options import GROUP
from schedsvc.store import database

_PATIENCE = 20
_MOST_OF_A_KIND = 10
_MEND = "correct the option; the daemon would not start on it"
_TABLES = {
    "absent": ("ok", "the schedsvc tables will be created at start, which needs the CREATE privilege", ""),
    "behind": ("ok", "the schedsvc tables will be upgraded at start", ""),
    "current": ("ok", "the schedsvc tables are current", ""),
    "newer": ("fail", "the schedsvc tables are from a newer release", "upgrade schedsvc on this host"),
    "damaged": ("fail", "some schedsvc tables are missing", "stop the daemons, and run `schedsvc db drop`"),
}


def _guarded(topic: str, check: Callable[[], Iterator[Finding]], fix: str = _MEND) -> list[Finding]:
    found: list[Finding] = []
    try:
        found.extend(check())
    except (ConfigError, Unavailable) as error:
        found.append(Finding(topic, "fail", str(error), fix))
    except sa.exc.SQLAlchemyError as error:
        found.append(Finding(topic, "fail", database.brief(error), fix))
    return found


def _failed(findings: list[Finding]) -> bool:
    return any(each.verdict == "fail" for each in findings)


def _plugins(cloud: Inspector) -> Iterator[Finding]:
    for kind, policy in cloud.policies.items():
        for role, plugins in (("filters", policy.filters), ("weighers", policy.weighers)):
            yield Finding(
                "plugins", "ok", f"{kind} {role}: {', '.join(name for name, _ in plugins) or 'none'}"
            )


def _addresses(cloud: Inspector) -> Iterator[Finding]:
    whereabouts(cloud.engine)
    if cloud.transport is not None:
        sending.Notifier(cloud.conf)
    yield Finding("options", "ok", "every value is valid")


def _logging(cloud: Inspector) -> Iterator[Finding]:
    return (Finding("logging", "warn", each) for each in logs.check(cloud.conf))


def _enabled(cloud: Inspector) -> set[str]:
    return {name for policy in cloud.policies.values() for name, _ in (*policy.filters, *policy.weighers)}


def _lines(cloud: Inspector) -> Iterator[Finding]:
    lines = conf_lines.read(conf_lines.files_of(cloud.conf))
    yield from warnings("options", cloud.reader().mistakes(lines))
    if "volume" in cloud.kinds:
        yield from warnings("expressions", functions.in_files(lines, _enabled(cloud)))


def _sample_runs(cloud: Inspector) -> Iterator[Finding]:
    for kind, policy in cloud.policies.items():
        yield from plugin_checks.run(kind, policy, None)


def _broker(cloud: Inspector) -> Iterator[Finding]:
    troubles, listeners = {}, None
    addresses = rabbit.addresses(cloud.transport)
    for index, address in enumerate(addresses):
        try:
            listeners = within(
                _PATIENCE, partial(rabbit.count_consumers, cloud.transport, index, cloud.topic)
            )
        except Exception as error:
            troubles[address] = describe(error)
    fix = f"check the address, login, virtual host and TLS options of {option_label('transport_url')}"
    for address, trouble in troubles.items():
        yield Finding(
            "broker", "fail" if len(troubles) == len(addresses) else "warn", f"{address}: {trouble}", fix
        )
    if working := [address for address in addresses if address not in troubles]:
        queue = "does not exist yet" if listeners is None else f"has {listeners} listening"
        yield Finding("broker", "ok", f"logged in to {', '.join(working)}; the queue {cloud.topic} {queue}")


def _database(cloud: Inspector) -> Iterator[Finding]:
    status = tables.status(cloud)
    verdict, detail, fix = _TABLES[status.state]
    yield Finding("database", "ok" if verdict == "ok" else "fail", f"{status.database}: {detail}", fix)


def _metrics_port(cloud: Inspector) -> Iterator[Finding]:
    host, port = cloud.conf[GROUP].metrics_host.strip("[] ") or "127.0.0.1", cloud.conf[GROUP].metrics_port
    if not port:
        return
    address = f"port {port} of {plain(host)}"
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, TypeError, UnicodeError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            why = getattr(error, "strerror", None) or error
            raise ConfigError(
                f"{option_label('metrics_port', GROUP)}: cannot listen on {address}: {why}"
            ) from None
    else:
        yield Finding("metrics", "ok", f"{address} is free")
        return
    if cloud.conf.host in tables.running_daemons(cloud):
        yield Finding("metrics", "ok", f"{address} is in use, and a schedsvc daemon is running on this host")
    else:
        yield Finding(
            "metrics",
            "warn",
            f"{address} is in use, perhaps by a shadow. A daemon started now would schedule, but until the "
            "port is free its metrics are lost, and probes reach the other process",
            "stop the shadow before you switch, or give it a metrics_port of its own",
        )


def _fleet(cloud: Inspector) -> Iterator[Finding]:
    never_ran = tables.status(cloud).state == "absent"
    for kind in cloud.kinds:
        if never_ran and cloud.hears_reports:
            yield Finding("fleet", "skip", f"no {kind} reports are stored until the daemon has run")
            yield from plugin_checks.run(kind, cloud.policies[kind], [])
            continue
        sandbox = cloud.sandbox(kind)
        members = sandbox.members()
        troubles = {**sandbox.absences(), **{m.name: m.trouble for m in members if m.trouble}}
        working = sum(not member.trouble for member in members)
        yield Finding(
            "fleet", "ok" if working else "warn", f"{sandbox.noun}s that can take work: {working:,}"
        )
        for name, why in list(troubles.items())[:_MOST_OF_A_KIND]:
            yield Finding("fleet", "warn", f"{name} {hints.standing(why)}", "`schedsvc fleet` lists them all")
        if kind == "volume":
            yield from warnings("expressions", functions.in_reports(sandbox.traits(), _enabled(cloud)))
        yield from plugin_checks.run(kind, cloud.policies[kind], sandbox.hosts())


def run(argv: Sequence[str], service: str | None, online: bool) -> tuple[str | None, list[Finding]]:
    """The service that the files are for, and the findings."""
    try:
        cloud = detection.open_inspector(argv, service, online)
    except ConfigError as error:
        return service, [
            Finding("files", "fail", str(error), "correct the file; the daemon would not start on it")
        ]
    read = ", ".join(map(str, conf_lines.files_of(cloud.conf))) or "no file"
    guessed = "" if service or online or cloud.name == "nova" else "; if that is wrong, give --service"
    found = [Finding("files", "ok", f"read {read}, for {cloud.name}{guessed}")]
    found += _guarded("plugins", partial(_plugins, cloud))
    if not _failed(found):
        found += _guarded("options", partial(_addresses, cloud)) + _guarded(
            "logging", partial(_logging, cloud)
        )
        found += [] if _failed(found) else _guarded("options", cloud.remarks)
        # Even after a failure, of which a misspelt line may be the cause.
        found += _lines(cloud)
    if not (online or _failed(found)):
        found += _sample_runs(cloud)
    if not online or _failed(found):
        why = "--offline" if not online else "the files must be corrected first"
        return cloud.name, [*found, Finding("servers", "skip", f"not contacted: {why}")]
    if cloud.transport is not None:
        found += _broker(cloud)
    fix = f"check {option_label('connection', cloud.database_group)}, and that the server is up"
    found += (stored := _guarded("database", partial(_database, cloud), fix))
    if not _failed(stored):
        found += _guarded("metrics", partial(_metrics_port, cloud))
        found += _guarded("cloud", cloud.probes, "") + _guarded("fleet", partial(_fleet, cloud), "")
    return cloud.name, found

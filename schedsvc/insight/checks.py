"""Is this configuration safe to run?"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import sqlalchemy as sa

from schedsvc.config.loading import ConfigError, option_label
from schedsvc.engine.text import describe
from schedsvc.insight import hints, idle_options, tables
from schedsvc.insight.clouds import finding
from schedsvc.insight.clouds.base import Cloud, Finding, Unavailable, whereabouts, within
from schedsvc.rpc import rabbit, sending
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


def _plugins(cloud: Cloud) -> Iterator[Finding]:
    for kind, policy in cloud.policies.items():
        for role, plugins in (("filters", policy.filters), ("weighers", policy.weighers)):
            yield Finding(
                "plugins", "ok", f"{kind} {role}: {', '.join(name for name, _ in plugins) or 'none'}"
            )


def _addresses(cloud: Cloud) -> Iterator[Finding]:
    whereabouts(cloud.engine)
    if cloud.transport is not None:
        sending.Notifier(cloud.conf)
    yield Finding("options", "ok", "every value is valid")


def _enabled(cloud: Cloud) -> set[str]:
    return {name for policy in cloud.policies.values() for name, _ in (*policy.filters, *policy.weighers)}


def _files(cloud: Cloud) -> Iterator[Finding]:
    yield from cloud.remarks()
    written = finding.as_written(cloud.conf)
    yield from idle_options.without_effect(cloud, written)
    for section, options in written.items() if "volume" in cloud.kinds else ():
        values = {name: given[-1] for name, given in options.items()}
        yield from idle_options.of_functions(f"[{section}]", values, _enabled(cloud))


def _broker(cloud: Cloud) -> Iterator[Finding]:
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


def _database(cloud: Cloud) -> Iterator[Finding]:
    status = tables.status(cloud)
    verdict, detail, fix = _TABLES[status.state]
    yield Finding("database", "ok" if verdict == "ok" else "fail", f"{status.database}: {detail}", fix)


def _fleet(cloud: Cloud) -> Iterator[Finding]:
    never_ran = tables.status(cloud).state == "absent"
    for kind in cloud.kinds:
        if never_ran and cloud.hears_reports:
            yield Finding("fleet", "skip", f"no {kind} reports are stored until the daemon has run")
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
        # One pool speaks for all that have the same functions.
        alike = {
            repr([t.get(key) for key in idle_options.FUNCTIONS]): (n, t) for n, t in sandbox.traits().items()
        }
        for name, traits in list(alike.values())[:_MOST_OF_A_KIND] if kind == "volume" else ():
            yield from idle_options.of_functions(name, traits, _enabled(cloud))


def run(argv: Sequence[str], service: str | None, online: bool) -> tuple[str | None, list[Finding]]:
    """The service that the files are for, and the findings."""
    try:
        cloud = finding.open_cloud(argv, service, online)
    except ConfigError as error:
        return service, [
            Finding("files", "fail", str(error), "correct the file; the daemon would not start on it")
        ]
    read = ", ".join(map(str, finding.files_of(cloud.conf))) or "no file"
    guessed = "" if service or online or cloud.name == "nova" else "; if that is wrong, give --service"
    found = [Finding("files", "ok", f"read {read}, for {cloud.name}{guessed}")]
    for topic, check in (("plugins", _plugins), ("options", _addresses), ("options", _files)):
        found += [] if _failed(found) else _guarded(topic, partial(check, cloud))
    if not online or _failed(found):
        why = "--offline" if not online else "the files must be corrected first"
        return cloud.name, [*found, Finding("servers", "skip", f"not contacted: {why}")]
    if cloud.transport is not None:
        found += _broker(cloud)
    fix = f"check {option_label('connection', cloud.database_group)}, and that the server is up"
    found += (stored := _guarded("database", partial(_database, cloud), fix))
    if not _failed(stored):
        found += _guarded("cloud", cloud.probes, "") + _guarded("fleet", partial(_fleet, cloud), "")
    return cloud.name, found

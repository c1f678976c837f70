"""Make a sandbox of a case or a snapshot."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg

from schedsvc.cinder import options as cinder_options
from schedsvc.compute.host_cache import HostCache
from schedsvc.config import compute, volume
from schedsvc.config.loading import ConfigError, register_sections
from schedsvc.engine.contracts import Plugin
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.check import conf_lines, ineffective_options
from schedsvc.insight.check.ineffective_options import Reader
from schedsvc.nova import options as nova_options
from schedsvc.nova import settings as nova_settings
from schedsvc.snapshot import case_keys, cases, hosts, pools
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.sandbox import Sandbox

KINDS = ("volume", "compute")

_MOST_WARNINGS = 10


def kind_of(case: Mapping[str, object]) -> str:
    kind = cases.expect(case.get("service"), str, "service").strip().lower()
    if kind not in KINDS:
        raise CaseError(f"service is {quoted(kind)}; it must be {' or '.join(KINDS)}")
    return kind


def _hosts(case: dict[str, Any], conf: cfg.ConfigOpts) -> HostSandbox:
    register_sections(conf, nova_options.SECTIONS)
    chosen = nova_settings.read(conf)
    empty = HostSandbox(
        chosen.policy,
        HostCache(chosen.hardware),
        default_zone=chosen.default_zone,
        api=compute.api_settings(conf),
        switches=chosen.switches,
        warnings=[f"{each}." for each in chosen.choices.ignored],
    )
    return hosts.from_case(case, empty, compute.default_ratios(conf))


def _sandbox(case: dict[str, Any], conf: cfg.ConfigOpts, kind: str) -> Sandbox[Any]:
    if case.get("origin") == "standalone":
        from schedsvc.standalone.inspector import sandbox as driven  # Slow to import, and seldom needed.

        return driven.from_case(case, conf, kind)
    if kind == "compute":
        return _hosts(case, conf)
    return pools.from_case(case, volume.load_policy(conf), conf.max_over_subscription_ratio)


def _reader(case: dict[str, Any], conf: cfg.ConfigOpts, kind: str) -> Reader:
    if case.get("origin") == "standalone":
        return Reader(conf, KINDS)
    if kind == "compute":
        return Reader(conf, [kind], ineffective_options.NOVA_SECTIONS, ineffective_options.READ_BY_NOVA)
    return Reader(conf, [kind], unregistered=cinder_options.SECTIONS)


def _require_effect(reader: Reader, paths: Sequence[str]) -> None:
    given = (sorted(path.glob("*.conf")) if path.is_dir() else [path] for path in map(Path, paths))
    lines = conf_lines.read(each for found in given for each in found)
    if lines and not any(map(reader.reads, lines)):
        mistakes = [f"{each.detail}; {each.fix}" for each in reader.mistakes(lines)]
        why = mistakes[0] if mistakes else f"the scheduler does not read {lines[0].label}"
        raise ConfigError(f"{', '.join(paths)} would change nothing: {why}")


def sandbox(case: dict[str, Any], files: Sequence[str] = (), changes: Sequence[str] = ()) -> Sandbox[Any]:
    """The options in `files` come on top of the case's own. Those in `changes` come last, and must count."""
    kind = kind_of(case)
    ignored = list(case_keys.ignored(case, case_keys.CASE[kind], "the file"))
    with cases.configuration(case, [*files, *changes]) as conf:
        made = _sandbox(case, conf, kind)
        _require_effect(reader := _reader(case, conf, kind), changes)
        mistakes = reader.mistakes(conf_lines.read(conf_lines.files_of(conf)))
        made.warnings[:0] = [*(f"{each.detail}. Fix: {each.fix}" for each in mistakes), *ignored]
        listed = cases.absences(case)
        made.warnings += [
            f"{plain(name)} was left out: {why}."
            for name, why in made.absences().items()
            if name not in listed
        ]
        return made


def caveats(of: Sandbox[Any], requests: Iterable[Any]) -> list[str]:
    """All that makes an answer from a file less sure than the daemon's, each said once."""
    found = of.warnings[:_MOST_WARNINGS]
    if rest := len(of.warnings) - len(found):
        found.append(f"{rest:,} more keys, options or pools were ignored.")
    for name, plugin in (*of.policy.filters, *of.policy.weighers):
        if type(plugin).lookup is not Plugin.lookup:
            found.append(f"{name} ran without the facts that it looks up outside.")
    return list(dict.fromkeys([*found, *(each for request in requests for each in of.caveats(request))]))


def request_in(case: dict[str, Any], of: Sandbox[Any]) -> Any:
    return of.read(cases.expect(case.get("request"), dict, "request"), cases.seed(case))

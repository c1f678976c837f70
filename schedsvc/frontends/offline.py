"""Build the right kind of sandbox from a case or a snapshot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg

from schedsvc.cinder import options as cinder_options
from schedsvc.compute.host_cache import HostCache
from schedsvc.config import compute, volume
from schedsvc.config.loading import ConfigError, register_sections
from schedsvc.engine import fields
from schedsvc.engine.contracts import R
from schedsvc.engine.text import plain
from schedsvc.frontends import case_files
from schedsvc.insight.check import conf_lines
from schedsvc.insight.check.ineffective_options import NOVA_SECTIONS, READ_BY_NOVA, OptionChecker
from schedsvc.nova import options as nova_options
from schedsvc.nova import settings as nova_settings
from schedsvc.snapshot import case_keys, cases, hosts, pools
from schedsvc.snapshot.cases import Case
from schedsvc.snapshot.hosts import HostSandbox
from schedsvc.snapshot.sandbox import Environment, Sandbox
from schedsvc.store.database import utcnow


def _build(case: Case, conf: cfg.ConfigOpts) -> Sandbox[Any]:
    environment = Environment(utcnow())
    if case.is_standalone:
        from schedsvc.standalone.inspector.sandbox import from_case  # Slow to import, and seldom needed.

        return from_case(case, conf, environment)
    if case.kind == "volume":
        return pools.from_case(case, volume.load_policy(conf), conf.max_over_subscription_ratio, environment)
    register_sections(conf, nova_options.SECTIONS)
    settings = nova_settings.read(conf)
    fleet = HostSandbox(
        settings.policy,
        HostCache(settings.hardware),
        environment,
        default_zone=settings.default_zone,
        api=compute.api_settings(conf),
        switches=settings.switches,
        checks_hypervisor_version=not conf.workarounds.skip_hypervisor_version_check_on_lm,
        warnings=[f"{reason}." for reason in settings.choices.ignored],
    )
    hosts.from_case(case, fleet, compute.default_ratios(conf))
    return fleet


def _option_checker(case: Case, conf: cfg.ConfigOpts) -> OptionChecker:
    if case.is_standalone:
        return OptionChecker(conf, cases.KINDS)
    if case.kind == "volume":
        return OptionChecker(conf, [case.kind], unregistered=cinder_options.SECTIONS)
    return OptionChecker(conf, [case.kind], NOVA_SECTIONS, READ_BY_NOVA)


def _require_effect(checker: OptionChecker, paths: Sequence[str]) -> None:
    """Raise ConfigError if the files set options, but none that the scheduler reads."""
    groups = (sorted(path.glob("*.conf")) if path.is_dir() else [path] for path in map(Path, paths))
    lines = conf_lines.read(file for group in groups for file in group)
    if lines and not any(map(checker.is_read, lines)):
        problems = [f"{problem.detail}; {problem.fix}" for problem in checker.problems(lines)]
        why = problems[0] if problems else f"the scheduler does not read {lines[0].label}"
        raise ConfigError(f"{', '.join(paths)} would change nothing: {why}")


def sandbox(
    document: Mapping[str, object], files: Sequence[str] = (), changes: Sequence[str] = ()
) -> Sandbox[Any]:
    """Build a sandbox. `files` override the case's options; `changes` come last and must have an effect."""
    ignored = case_keys.ignored(document, case_keys.CASE[cases.kind_of(document)], "the file")
    case = cases.parse(document)
    with case_files.configuration(document, [*files, *changes]) as conf:
        fleet = _build(case, conf)
        _require_effect(checker := _option_checker(case, conf), changes)
        problems = checker.problems(conf_lines.read(conf_lines.files_of(conf)))
    fleet.warnings[:0] = [f"{problem.detail}. Fix: {problem.fix}" for problem in problems] + ignored
    fleet.warnings[:0] = case.failed_reads
    fleet.warnings += fleet.restore_plugins(
        fields.optional_mapping(document.get("plugin_state"), "plugin_state")
    )
    for name, why in fleet.excluded().items():
        if name not in case.excluded:
            fleet.warnings.append(f"{plain(name)} was left out: {why}.")
    return fleet


def request_in(document: Mapping[str, object], fleet: Sandbox[R]) -> R:
    """Return the case's own request, with the case's seed."""
    request = fields.mapping(document.get("request"), "request")
    return fleet.read(request, abs(cases.whole(document.get("seed"), "seed", default=0)))

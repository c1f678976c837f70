"""Export a live fleet in the case format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from oslo_config import cfg

from schedsvc.config.loading import is_set
from schedsvc.engine import stateful
from schedsvc.engine.contracts import Rejection
from schedsvc.engine.record import Miss
from schedsvc.insight.inspector import Inspector
from schedsvc.snapshot import case_requests, cases
from schedsvc.snapshot.cases import CaseError
from schedsvc.snapshot.redaction import redacted, shareable
from schedsvc.snapshot.sandbox import ExportedFleet


@dataclass(frozen=True, slots=True)
class Snapshot:
    kind: str
    origin: str
    taken_at: datetime
    conf: dict[str, object]
    flavors_or_types: dict[str, dict[str, object]]
    excluded: Mapping[str, Rejection]
    fleet: ExportedFleet
    failed_reads: list[str]
    plugin_state: dict[str, object]

    def as_case(self) -> dict[str, object]:
        return {
            "format": cases.FORMAT,
            "service": self.kind,
            "about": f"A snapshot of a {self.origin} service.",
            "origin": self.origin,
            "taken_at": cases.format_time(self.taken_at),
            "failed_reads": self.failed_reads,
            "conf": self.conf,
            case_requests.SECTION_OF[self.kind]: self.flavors_or_types,
            "absent": [redacted(Miss(name, why).as_json()) for name, why in self.excluded.items()],
            **({"plugin_state": self.plugin_state} if self.plugin_state else {}),
            **self.fleet,
        }


def _options(inspector: Inspector, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
    policy = inspector.policies[kind]
    yield from inspector.policy_options(kind)
    for _, plugin in (*policy.filters, *policy.weighers):
        yield from ((plugin.option_group, option) for option in plugin.options)


def _escaped(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{key}:{item}" for key, item in value.items()]
    if isinstance(value, list):
        return list(map(_escaped, value))
    return value.replace("$", "$$") if isinstance(value, str) else value


def _conf(inspector: Inspector, kind: str) -> dict[str, object]:
    """Return the options that are set. Only those that affect decisions are read, so no password is."""
    sections: dict[str, dict[str, object]] = {}
    for section, option in _options(inspector, kind):
        group = None if section == "DEFAULT" else section
        if not option.secret and is_set(inspector.conf, option.dest, group):
            value = (inspector.conf[group] if group else inspector.conf)[option.dest]
            sections.setdefault(section, {})[option.dest] = _escaped(value)
    return {section: redacted(options) for section, options in sections.items()}


def snapshot(inspector: Inspector, kind: str) -> Snapshot:
    sandbox = inspector.sandbox(kind)
    plugin_warnings = inspector.prepare_plugins(sandbox)
    sandbox.load_inventories()
    items = {name: shareable(kind, item) for name, item in inspector.flavors_or_types(kind).items()}
    failed_reads = [str(redacted(sentence)) for sentence in sandbox.load_residents(items) + plugin_warnings]
    now, conf = sandbox.environment.now, _conf(inspector, kind)
    states = stateful.saved(sandbox.policy.plugins_of(stateful.Stateful))
    return Snapshot(
        kind, inspector.name, now, conf, items, sandbox.excluded(), sandbox.export(), failed_reads, states
    )


def only_snapshot(inspector: Inspector, kinds: Sequence[str]) -> Snapshot:
    """Return the snapshot of the one kind that has hosts. Raise CaseError if several have."""
    snapshots = [snapshot(inspector, kind) for kind in kinds]
    taken, *others = [each for each in snapshots if each.fleet["hosts"]] or snapshots[:1]
    if others:
        raise CaseError("this service has both pools and compute hosts; choose with --kind")
    return taken

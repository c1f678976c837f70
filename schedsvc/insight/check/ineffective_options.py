"""Find the lines of configuration files that have no effect, or not the intended one."""

import contextlib
import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import entry_points
from itertools import product

from oslo_config import cfg

from schedsvc.config import plugins, site
from schedsvc.engine.text import plain
from schedsvc.insight.check.conf_lines import Line, OptionKey, enabled_backends
from schedsvc.insight.check.findings import Problem
from schedsvc.service.options import GROUP
from schedsvc.snapshot.cases import KINDS

NOVA_SECTIONS = ("scheduler", "filter_scheduler")
READ_BY_NOVA = (
    ("DEFAULT", "scheduler_instance_sync_interval"),
    ("filter_scheduler", "pci_in_placement"),
    ("filter_scheduler", "track_instance_changes"),
    ("scheduler", "workers"),
)

_BROKER = "oslo_messaging_rabbit"
_NOT_READ_THERE = "schedsvc reads no such option there"
_SIMILAR = 0.85
# In sections that other services share, only a difference of a letter or two counts as a misspelling.
_VERY_SIMILAR = 0.92
_COMMENT = re.compile(r"\s[#;]")
_ASSIGNMENT = re.compile(r"\n\s*([\w-]+)\s*=")
_BACKEND_OPTIONS = (
    "backend_availability_zone",
    "filter_function",
    "goodness_function",
    "max_over_subscription_ratio",
    "reserved_percentage",
    "volume_backend_name",
)
"""cinder-volume reads these from a backend's section, and reports them to the scheduler."""


def _keys(option: cfg.Opt, section: str) -> Iterator[OptionKey]:
    yield section, option.dest
    for old in option.deprecated_opts:
        yield old.group or section, (old.name or option.dest).replace("-", "_")


def _closest(name: str, known: Iterable[str], cutoff: float) -> str | None:
    word = re.sub(r"[\s_-]+", "_", name[:100].strip().lower())
    return next(iter(difflib.get_close_matches(word, sorted(known), 1, cutoff)), None)


def _no_effect(line: Line, why: str, fix: str) -> Problem:
    return Problem(f"{line.label} has no effect: {why}", fix)


@dataclass(frozen=True)
class OptionChecker:
    """Compares lines with the options that a daemon reads. Its plugins' options must be in `conf` already."""

    conf: cfg.ConfigOpts
    kinds: Sequence[str]
    own_sections: Collection[str] = ()
    """The sections that hold only scheduler options."""
    read_by_others: Collection[OptionKey] = ()
    """The options that look like the scheduler's, but that other daemons read."""
    unregistered: Mapping[str, Sequence[cfg.Opt]] = field(default_factory=dict)
    """The options that the daemon reads but `conf` lacks, by section."""

    @cached_property
    def options(self) -> dict[OptionKey, cfg.Opt]:
        # No public API lists the registered options with their older names.
        known = [
            (info["opt"], group.name if group else "DEFAULT") for info, group in self.conf._all_opt_infos()
        ]
        known += [(option, section) for section, options in self.unregistered.items() for option in options]
        return {key: option for option, section in known for key in _keys(option, section)}

    @cached_property
    def _plugin_options(self) -> dict[OptionKey, str]:
        """Return the name of the plugin that reads each option, for all installed plugins."""
        owners: dict[OptionKey, str] = {}
        for group in (f"schedsvc.{kind}.{role}" for kind in self.kinds for role in ("filters", "weighers")):
            for entry in entry_points(group=group):
                with contextlib.suppress(Exception):  # A broken plugin that is not enabled is harmless.
                    plugin = entry.load()
                    for option in plugin.options:
                        owners.setdefault((plugin.option_group, option.dest), entry.name)
        return owners

    @cached_property
    def _scheduler_only(self) -> set[OptionKey]:
        """Return the options that only a scheduler has."""
        own = {GROUP, *self.own_sections}
        named = {key for key in self.options if key[0] in own or key[1].startswith("scheduler_")}
        return named | set(self._plugin_options)

    def _names_in(self, section: str) -> set[str]:
        return {name for group, name in (*self.options, *self._plugin_options) if group == section}

    def is_read(self, line: Line) -> bool:
        return line.key in self.options or line.key in site.own_options

    def _intended_section(self, line: Line) -> str | None:
        sections = {section.lower(): section for section, _ in (*self.options, *self._plugin_options)}
        close = sections.get(_closest(line.section, sections, _SIMILAR) or "")
        is_wrong = close is not None and close != line.section
        return close if close and is_wrong and line.name in self._names_in(close) else None

    def _why_unread(self, line: Line) -> Problem | None:
        section, name = line.key
        if plugin := self._plugin_options.get(line.key):
            why = f"only {plugin} reads it, and that is not enabled"
            return _no_effect(line, why, "enable it, or remove the option")
        if intended := self._intended_section(line):
            return _no_effect(line, f"[{plain(line.heading)}] is not [{intended}]", f"write [{intended}]")
        if section == _BROKER and self._names_in(_BROKER):
            close = _closest(name, self._names_in(_BROKER), _SIMILAR)
            advice = f"did you mean {close}? Change queue options in all of the cloud's services at once"
            return _no_effect(line, "oslo.messaging has no such option", advice if close else "remove it")
        has_prefix = section == "DEFAULT" and name.startswith("scheduler_")
        is_scheduler_option = has_prefix or section in (GROUP, *self.own_sections)
        sections = sorted(group for group, known in self._scheduler_only if known == name)
        # Short names such as `max_attempts` mean something else in other sections.
        distinctive = name.count("_") > 1 or name.endswith(("_filters", "_classes"))
        if sections and (is_scheduler_option or section == "DEFAULT" or distinctive):
            return _no_effect(line, _NOT_READ_THERE, f"move it to [{sections[0]}]")
        if is_scheduler_option or name.endswith(("_multiplier", "_per_host")):
            close = _closest(name, (key[1] for key in self._scheduler_only if key[0] == section), _SIMILAR)
            if close or is_scheduler_option:
                return _no_effect(line, _NOT_READ_THERE, f"did you mean {close}?" if close else "remove it")
        known = self._names_in(section)
        if "volume" in self.kinds:
            known |= {*_BACKEND_OPTIONS, "enabled_backends"}
        if name not in known and (close := _closest(name, known, _VERY_SIMILAR)):
            return _no_effect(line, "there is no such option", f"did you mean {close}?")
        return None

    def _syntax_problems(self, line: Line, following: Line | None) -> Iterator[Problem]:
        """Find stray indents, comments and repeats. Values may be passwords, so none is quoted."""
        for name in _ASSIGNMENT.findall(line.value):
            if name in self._names_in(line.section) or name in _BACKEND_OPTIONS:
                why = f"it is indented, so it is read as part of {plain(line.name)}"
                yield _no_effect(Line(line.path, line.heading, name, ""), why, "start it in the first column")
        option = self.options.get(line.key)
        if option is None and line.name not in (*_BACKEND_OPTIONS, "enabled_backends"):
            return
        if _COMMENT.search(line.value):
            detail = f"{line.label} has a comment after its value, which is read as part of the value"
            yield Problem(detail, "put the comment on a line of its own")
        repeated = following and (following.path, following.key) == (line.path, line.key)
        if following and repeated and following.value != line.value and not (option and option.multi):
            detail = f"{line.label} is set more than once in {plain(line.path.name)}"
            yield Problem(f"{detail}, and only the last counts", "remove the others")

    def problems(self, lines: Sequence[Line]) -> list[Problem]:
        """Return the problems in the lines. Unknown options are allowed: other services share the files."""
        problems: list[Problem | None] = []
        for_others = set(self.read_by_others).union(product(enabled_backends(lines), _BACKEND_OPTIONS))
        # One file, such as etc/packing.conf, may list the plugins of both schedulers.
        for_others.update((GROUP, option.dest) for kind in KINDS for option in plugins.own_lists(kind))
        for line, following in zip(lines, [*lines[1:], None], strict=False):
            problems += self._syntax_problems(line, following)
            if not (self.is_read(line) or line.key in for_others):
                problems.append(self._why_unread(line))
        return list(dict.fromkeys(filter(None, problems)))

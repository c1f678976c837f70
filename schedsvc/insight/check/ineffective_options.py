"""Find the lines of an operator's files that will not do what their writer meant."""

import contextlib
import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import entry_points
from itertools import product

from oslo_config import cfg

from schedsvc.config import site
from schedsvc.engine.text import plain
from schedsvc.insight.check.conf_lines import Line, Place, enabled_backends
from schedsvc.service.options import GROUP

NOVA_SECTIONS = ("scheduler", "filter_scheduler")
READ_BY_NOVA = (
    ("DEFAULT", "scheduler_instance_sync_interval"),
    ("filter_scheduler", "pci_in_placement"),
    ("filter_scheduler", "track_instance_changes"),
    ("scheduler", "workers"),
)

_BROKER = "oslo_messaging_rabbit"
_CLOSE_ENOUGH = 0.85
# Where other services' options stand beside ours, only a slip of a letter or two is taken for a mistake.
_VERY_CLOSE = 0.92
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


@dataclass(frozen=True, slots=True)
class Mistake:
    detail: str
    fix: str


def _places(option: cfg.Opt, section: str) -> Iterator[Place]:
    yield section, option.dest
    for old in option.deprecated_opts:
        yield old.group or section, (old.name or option.dest).replace("-", "_")


def _closest(name: str, known: Iterable[str], cutoff: float) -> str | None:
    word = re.sub(r"[\s_-]+", "_", name[:100].strip().lower())
    return next(iter(difflib.get_close_matches(word, sorted(known), 1, cutoff)), None)


def _idle(line: Line, why: str, fix: str) -> Mistake:
    return Mistake(f"{line.label} has no effect: {why}", fix)


@dataclass(frozen=True)
class Reader:
    """A daemon whose plugins are loaded, so that `conf` has all of their options registered."""

    conf: cfg.ConfigOpts
    kinds: Sequence[str]
    own_sections: Collection[str] = ()
    """Those that hold nothing but the scheduler's options."""
    read_by_others: Collection[Place] = ()
    """The exceptions to that."""
    unregistered: Mapping[str, Sequence[cfg.Opt]] = field(default_factory=dict)
    """By section, options that the daemon reads and that `conf` lacks."""

    @cached_property
    def options(self) -> dict[Place, cfg.Opt]:
        # Nothing public lists the registered options with their older names.
        found = [
            (info["opt"], group.name if group else "DEFAULT") for info, group in self.conf._all_opt_infos()
        ]
        found += [(option, section) for section, listed in self.unregistered.items() for option in listed]
        return {place: option for option, section in found for place in _places(option, section)}

    @cached_property
    def _plugins(self) -> dict[Place, str]:
        """For each option of an installed plugin, the plugin."""
        found: dict[Place, str] = {}
        for group in (f"schedsvc.{kind}.{role}" for kind in self.kinds for role in ("filters", "weighers")):
            for entry in entry_points(group=group):
                with contextlib.suppress(Exception):  # It is not enabled, so it may be as broken as it likes.
                    plugin = entry.load()
                    for option in plugin.options:
                        found.setdefault((plugin.option_group, option.dest), entry.name)
        return found

    @cached_property
    def _schedulers(self) -> set[Place]:
        """The options that only a scheduler has."""
        own = {GROUP, *self.own_sections}
        return {p for p in self.options if p[0] in own or p[1].startswith("scheduler_")} | set(self._plugins)

    def _names_in(self, section: str) -> set[str]:
        return {name for its, name in (*self.options, *self._plugins) if its == section}

    def reads(self, line: Line) -> bool:
        return line.place in self.options or line.place in site.own_options

    def _section_meant(self, line: Line) -> str | None:
        sections = {section.lower(): section for section, _ in (*self.options, *self._plugins)}
        close = sections.get(_closest(line.section, sections, _CLOSE_ENOUGH) or "")
        is_wrong = close is not None and close != line.section
        return close if close and is_wrong and line.name in self._names_in(close) else None

    def _unread(self, line: Line) -> Mistake | None:
        section, name = line.place
        if plugin := self._plugins.get(line.place):
            return _idle(
                line, f"only {plugin} reads it, and that is not enabled", "enable it, or remove the option"
            )
        if meant := self._section_meant(line):
            return _idle(line, f"[{plain(line.heading)}] is not [{meant}]", f"write [{meant}]")
        if section == _BROKER and self._names_in(_BROKER):
            close = _closest(name, self._names_in(_BROKER), _CLOSE_ENOUGH)
            careful = f"did you mean {close}? Change queue options in all of the cloud's services at once"
            return _idle(line, "oslo.messaging has no such option", careful if close else "remove it")
        is_ours = section in (GROUP, *self.own_sections) or (
            section == "DEFAULT" and name.startswith("scheduler_")
        )
        homes = sorted(its for its, known in self._schedulers if known == name)
        # Short names such as `max_attempts` mean something else in other sections.
        if homes and (
            is_ours or section == "DEFAULT" or name.count("_") > 1 or name.endswith(("_filters", "_classes"))
        ):
            return _idle(line, "schedsvc reads no such option there", f"move it to [{homes[0]}]")
        if is_ours or name.endswith(("_multiplier", "_per_host")):
            close = _closest(
                name, (known for its, known in self._schedulers if its == section), _CLOSE_ENOUGH
            )
            if close or is_ours:
                return _idle(
                    line,
                    "schedsvc reads no such option there",
                    f"did you mean {close}?" if close else "remove it",
                )
        known = self._names_in(section)
        if "volume" in self.kinds:
            known |= {*_BACKEND_OPTIONS, "enabled_backends"}
        if name not in known and (close := _closest(name, known, _VERY_CLOSE)):
            return _idle(line, "there is no such option", f"did you mean {close}?")
        return None

    def _misread(self, line: Line, following: Line | None) -> Iterator[Mistake]:
        """These never quote the value, which may be a password."""
        for name in _ASSIGNMENT.findall(line.value):
            if name in self._names_in(line.section) or name in _BACKEND_OPTIONS:
                why = f"it is indented, so it is read as part of {plain(line.name)}"
                yield _idle(Line(line.path, line.heading, name, ""), why, "start it in the first column")
        option = self.options.get(line.place)
        if option is None and line.name not in (*_BACKEND_OPTIONS, "enabled_backends"):
            return
        if _COMMENT.search(line.value):
            detail = f"{line.label} has a comment after its value, which is read as part of the value"
            yield Mistake(detail, "put the comment on a line of its own")
        repeated = following and (following.path, following.place) == (line.path, line.place)
        if following and repeated and following.value != line.value and not (option and option.multi):
            detail = (
                f"{line.label} is set more than once in {plain(line.path.name)}, and only the last counts"
            )
            yield Mistake(detail, "remove the others")

    def mistakes(self, lines: Sequence[Line]) -> list[Mistake]:
        """Other services read the same files, so an unknown option is not a mistake in itself."""
        found: list[Mistake | None] = []
        theirs = {*self.read_by_others, *product(enabled_backends(lines), _BACKEND_OPTIONS)}
        for line, following in zip(lines, [*lines[1:], None], strict=False):
            found += self._misread(line, following)
            if not (self.reads(line) or line.place in theirs):
                found.append(self._unread(line))
        return list(dict.fromkeys(filter(None, found)))

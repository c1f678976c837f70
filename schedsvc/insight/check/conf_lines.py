"""Read the options of configuration files as they were written, including unknown ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from oslo_config import cfg

from schedsvc.config.loading import option_label
from schedsvc.engine.text import plain

OptionKey = tuple[str, str]
"""A section and an option's name."""


@dataclass(frozen=True, slots=True)
class Line:
    path: Path
    heading: str
    """The name of the section, in the case in which it was written."""
    name: str
    value: str

    @property
    def section(self) -> str:
        """Return the section as oslo.config names it. To oslo.config, [default] is not [DEFAULT]."""
        return self.heading if self.heading == "DEFAULT" else self.heading.lower()

    @property
    def key(self) -> OptionKey:
        return self.section, self.name

    @property
    def label(self) -> str:
        return plain(option_label(self.name, self.heading))


def files_of(conf: cfg.ConfigOpts) -> list[Path]:
    folders = (Path(folder).expanduser() for folder in conf.config_dirs)
    files = [Path(name).expanduser() for name in conf.config_file]
    return files + [path for folder in folders for path in sorted(folder.glob("*.conf"))]


def read(paths: Iterable[Path]) -> list[Line]:
    """Return every option, with later values after earlier ones. The files must be known to parse."""
    lines = []
    for path in paths:
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(str(path), sections).parse()
        for heading, options in sections.items():
            lines += [
                Line(path, heading, name, value) for name, values in options.items() for value in values
            ]
    return lines


def by_section(conf: cfg.ConfigOpts) -> dict[str, dict[str, str]]:
    """Return the last value of every option in the files, by section and name."""
    sections: dict[str, dict[str, str]] = {}
    for line in read(files_of(conf)):
        sections.setdefault(line.section, {})[line.name] = line.value
    return sections


def enabled_backends(lines: Iterable[Line]) -> set[str]:
    """Return the sections that cinder-volume treats as backends."""
    backends = {line.key: line.value for line in lines}.get(("DEFAULT", "enabled_backends"), "")
    return {name.strip().lower() for name in backends.split(",")} - {""}

"""The options of configuration files as they were typed, each with its place."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from oslo_config import cfg

from schedsvc.config.loading import option_label
from schedsvc.engine.text import plain

Place = tuple[str, str]
"""A section and an option's name."""


@dataclass(frozen=True, slots=True)
class Line:
    path: Path
    heading: str
    """The section as it was typed."""
    name: str
    value: str

    @property
    def section(self) -> str:
        """As oslo.config has it, for which [default] is not [DEFAULT]."""
        return self.heading if self.heading == "DEFAULT" else self.heading.lower()

    @property
    def place(self) -> Place:
        return self.section, self.name

    @property
    def label(self) -> str:
        return plain(option_label(self.name, self.heading))


def files_of(conf: cfg.ConfigOpts) -> list[Path]:
    folders = (Path(folder).expanduser() for folder in conf.config_dirs)
    listed = [Path(name).expanduser() for name in conf.config_file]
    return listed + [path for folder in folders for path in sorted(folder.glob("*.conf"))]


def read(paths: Iterable[Path]) -> list[Line]:
    """Every option, known or not, with later values after earlier ones. The files have been parsed before."""
    lines = []
    for path in paths:
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(str(path), sections).parse()
        for heading, options in sections.items():
            lines += [Line(path, heading, name, value) for name, given in options.items() for value in given]
    return lines


def enabled_backends(lines: Iterable[Line]) -> set[str]:
    """The sections that cinder-volume takes for backends."""
    listed = {line.place: line.value for line in lines}.get(("DEFAULT", "enabled_backends"), "")
    return {name.strip().lower() for name in listed.split(",")} - {""}

"""Read configuration files, and report any error in them as one clear line."""

import difflib
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from oslo_config import cfg

from schedsvc.engine.text import plain, quoted

_SECRET = re.compile(r"password|secret|token|connection$|transport_url")


class ConfigError(Exception):
    """The configuration is invalid, so the service must not start with it."""


def option_label(name: str, group: str | None = None) -> str:
    return f"[{group or 'DEFAULT'}] {name}"


def register_sections(conf: cfg.ConfigOpts, sections: Mapping[str, Sequence[cfg.Opt]]) -> None:
    for section, options in sections.items():
        conf.register_opts(options, group=None if section == "DEFAULT" else section)


def is_set(conf: cfg.ConfigOpts, name: str, group: str | None = None) -> bool:
    """Return whether the operator set the option, even if to its default value."""
    source = conf.get_location(name, group)
    return source is not None and source.location not in (
        cfg.Locations.opt_default,
        cfg.Locations.set_default,
    )


def is_shadow(conf: cfg.ConfigOpts) -> bool:
    """Return whether the process is in shadow mode. Only schedsvc-nova and schedsvc-cinder have it."""
    return "shadow" in conf and conf.shadow is True


def nearest(value: str, valid: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in valid}
    return by_lower[difflib.get_close_matches(value.lower(), by_lower, n=1, cutoff=0)[0]]


def unknown_name(label: str, value: str, valid: Iterable[str], what: str) -> ConfigError:
    return ConfigError(
        f"{label}: {quoted(value)} is {what}; the nearest valid name is {nearest(value, valid)}"
    )


def one_of(conf: cfg.ConfigOpts, name: str, valid: Iterable[str], group: str | None = None) -> str:
    """Return the value of an option that names a stock class, which must be one of `valid`."""
    value = str((conf[group] if group else conf)[name]).strip()
    if value not in (names := list(valid)):
        raise unknown_name(option_label(name, group), value, names, "not a class that schedsvc supports")
    return value


def parse(conf: cfg.ConfigOpts, argv: Sequence[str], **identity: Any) -> None:
    try:
        conf(list(argv), **identity)
    except cfg.ConfigFileParseError as error:
        if "\\ufeff" in str(error.msg):
            why = "has a byte-order mark, which no OpenStack service can read; save it as UTF-8 without one"
            raise ConfigError(f"{plain(error.config_file)}:1: the file {why}") from None
        # The parser quotes the offending line, which may hold a password.
        place = re.sub(r"^at (.+?:\d+), ((?:':'|[^:])*):.*", r"\1: \2", str(error.msg), flags=re.DOTALL)
        raise ConfigError(plain(place, 600)) from None
    except cfg.Error as error:
        raise ConfigError(plain(error, 600)) from None
    except UnicodeDecodeError as error:
        frames = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
        name = next((parser.filename for parser in frames if isinstance(parser, cfg.ConfigParser)), "a file")
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{plain(name)}:{line}: not UTF-8 text: {error.reason}") from None
    except OSError as error:
        raise ConfigError(f"cannot read {plain(error.filename)}: {error.strerror}") from None


def _options(conf: cfg.ConfigOpts) -> Iterator[tuple[str | None, str]]:
    """Yield the group and name of every registered option."""
    for name in list(conf):
        try:
            group = conf[name]
        except (cfg.Error, ValueError):
            group = None
        if isinstance(group, cfg.ConfigOpts.GroupAttr):
            yield from ((name, member) for member in group)
        else:
            yield None, name


def _raw_value(conf: cfg.ConfigOpts, name: str, group: str | None) -> object:
    untyped = cfg.ConfigOpts()
    untyped.register_opt(cfg.StrOpt(name), group=group)
    try:
        untyped([], default_config_files=conf.config_file, default_config_dirs=conf.config_dirs)
        return (untyped[group] if group else untyped)[name]
    except cfg.Error:
        return None


def validate(conf: cfg.ConfigOpts) -> None:
    """Read every registered option now, so that none fails later in the middle of a request."""
    for group, name in _options(conf):
        try:
            (conf[group] if group else conf)[name]
        except (cfg.Error, ValueError) as error:
            label = option_label(name, group)
            if _SECRET.search(name):
                raise ConfigError(f"{label}: the value is not valid; write a literal $ as $$") from None
            raw = _raw_value(conf, name, group)
            value = "the value" if raw is None else quoted(raw)
            reason = plain(str(error).rpartition(" is not valid: ")[2])
            choices = re.search(r"Valid values are \[(.+)\]", reason)
            if choices and raw is not None:
                reason = f"the nearest valid name is {nearest(str(raw), choices[1].split(', '))}"
            raise ConfigError(f"{label}: {value} is not valid: {reason}") from None

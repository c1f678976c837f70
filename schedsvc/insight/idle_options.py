"""Find the options in an operator's files that do nothing, and the expressions that stock reads otherwise."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any

from oslo_config import cfg

from schedsvc.config import site
from schedsvc.config.loading import option_label
from schedsvc.daemon.options import GROUP
from schedsvc.engine.expressions import ExpressionError, parse
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.clouds.base import Cloud, Finding
from schedsvc.insight.clouds.finding import Sections

Place = tuple[str, str]

FUNCTIONS = {"filter_function": "DriverFilter", "goodness_function": "GoodnessWeigher"}

_BROKER = "oslo_messaging_rabbit"
_CLOSE_ENOUGH = 0.85


def _places(option: cfg.Opt, section: str) -> Iterator[Place]:
    yield section, option.dest
    for old in option.deprecated_opts:
        yield old.group or section, (old.name or option.dest).replace("-", "_")


def _read(conf: cfg.ConfigOpts) -> set[Place]:
    # Nothing public lists the registered options with their older names.
    options = ((info["opt"], group.name if group else "DEFAULT") for info, group in conf._all_opt_infos())
    return {place for option, section in options for place in _places(option, section)}


def _plugins_options(cloud: Cloud) -> dict[Place, str]:
    """For each option of an installed plugin, the plugin."""
    found: dict[Place, str] = {}
    for namespace in (f"schedsvc.{kind}.{role}" for kind in cloud.kinds for role in ("filters", "weighers")):
        for entry in entry_points(group=namespace):
            with contextlib.suppress(Exception):  # It is not enabled, so it may be as broken as it likes.
                plugin = entry.load()
                for option in plugin.options:
                    found.setdefault((plugin.option_group, option.dest), entry.name)
    return found


def _fix(place: Place, ours: set[Place]) -> str | None:
    section, name = place
    if homes := sorted(other for other, known in ours if known == name):
        return f"move it to [{homes[0]}]"
    close = difflib.get_close_matches(name, sorted(k for s, k in ours if s == section), 1, _CLOSE_ENOUGH)
    return f"did you mean {close[0]}?" if close else None


def _idle(place: Place, why: str, fix: str) -> Finding:
    return Finding("options", "warn", f"{plain(option_label(place[1], place[0]))} has no effect: {why}", fix)


def without_effect(cloud: Cloud, written: Sections) -> Iterator[Finding]:
    """Other services read the same files, so most sections are left alone."""
    read, plugins = _read(cloud.conf), _plugins_options(cloud)
    sections = {GROUP, *cloud.own_sections}
    ours = {p for p in read if p[0] in sections or p[1].startswith("scheduler_") or p in plugins} | set(
        plugins
    )
    for place in ((section, name) for section, options in written.items() for name in options):
        section, name = place
        if place in read or place in cloud.read_by_others or place in site.own_options:
            continue
        if place in plugins:
            yield _idle(
                place,
                f"only {plugins[place]} reads it, and that is not enabled",
                "enable it, or remove the option",
            )
        elif section == _BROKER:
            fix = _fix(place, {each for each in read if each[0] == _BROKER})
            careful = fix and f"{fix} Change queue options in all of the cloud's services at once"
            yield _idle(place, "oslo.messaging has no such option", careful or "remove it")
        elif section in sections or (section == "DEFAULT" and name.startswith("scheduler_")):
            yield _idle(place, "schedsvc reads no such option there", _fix(place, ours) or "remove it")
        elif (
            section == "DEFAULT"
            and name.endswith(("_multiplier", "_per_host"))
            and (fix := _fix(place, ours))
        ):
            yield _idle(place, "schedsvc reads no such option there", fix)


def of_functions(where: str, values: Mapping[str, Any], enabled: set[str]) -> Iterator[Finding]:
    """`values` is a backend's section or a pool's report."""
    for key, plugin in FUNCTIONS.items():
        if not (text := values.get(key)):
            continue
        label = f"the {key} of {plain(where)}"
        if plugin not in enabled:
            yield Finding(
                "expressions", "warn", f"{label} has no effect: {plugin} is not enabled", f"enable {plugin}"
            )
            continue
        try:
            expression = parse(str(text))
        except ExpressionError as error:
            yield Finding(
                "expressions", "warn", f"{label} cannot be parsed: {error}", "correct it at the backend"
            )
            continue
        if expression.misread_by_stock:
            yield Finding(
                "expressions",
                "warn",
                f"{label}, {quoted(text)}, is evaluated as written, but cinder-scheduler reads only "
                "two operands of a chain, and fails on a name directly before `and` or `or`",
                "add brackets, so that both read it alike",
            )
        for name in (v.name for v in expression.variables if v.scope in ("stats", "capabilities")):
            if isinstance(value := values.get(name), float) and not value.is_integer():
                detail = f"{label} reads {name}, now {value}, whose fraction cinder-scheduler would drop"
                yield Finding(
                    "expressions", "warn", detail, "make sure that no threshold depends on the rounding"
                )

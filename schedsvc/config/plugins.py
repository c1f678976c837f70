"""Load filters and weighers by their entry-point names."""

import math
import sys
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from importlib.metadata import EntryPoint, EntryPoints, distributions
from types import MappingProxyType
from typing import Any, TypeVar

from oslo_config import cfg
from stevedore.named import NamedExtensionManager

from schedsvc.config import site
from schedsvc.config.loading import ConfigError, option_label, unknown_name, validate
from schedsvc.engine.contracts import Plugin, R, Weigher
from schedsvc.engine.fleet import H
from schedsvc.engine.options import OWN_GROUP as OWN_GROUP
from schedsvc.engine.text import describe, quoted

P = TypeVar("P", bound=Plugin[Any])


def own_lists(kind: str) -> list[cfg.Opt]:
    """Return the `[schedsvc]` options that list plugins, which may name ones that stock cannot load."""
    meaning = "The {} for {} hosts, in place of any other list. The stock schedulers ignore this one."
    return [
        cfg.ListOpt(f"{kind}_{role}", help=meaning.format(role, kind)) for role in ("filters", "weighers")
    ]


@lru_cache(maxsize=1)
def _installed(_path: tuple[str, ...]) -> EntryPoints:
    """Return all entry points. They are cached, because reading them is most of the cost of loading."""
    return EntryPoints(entry for package in distributions() for entry in package.entry_points)


def _known(namespace: str) -> set[str]:
    return _installed(tuple(sys.path)).select(group=namespace).names


def classes(
    namespace: str,
    base: type,
    label: str,
    names: Iterable[str],
    site_classes: Mapping[str, type] = MappingProxyType({}),
) -> list[tuple[str, type]]:
    """Load the named classes, preferring those in `site_classes`. `label` names the option in errors."""
    wanted = [name.strip() for name in names if name.strip()]
    known = {*_known(namespace), *site_classes}
    kind = base.__name__.lower()
    for name in wanted:
        if name not in known:
            raise unknown_name(label, name, known, f"not a known {kind}")

    def on_failure(_manager: object, entry_point: EntryPoint, error: BaseException) -> None:
        raise ConfigError(f"{label}: {quoted(entry_point.name)} cannot be loaded: {describe(error)}")

    manager: NamedExtensionManager[object] = NamedExtensionManager(
        namespace, [name for name in wanted if name not in site_classes], on_load_failure_callback=on_failure
    )
    loaded = {extension.name: extension.plugin for extension in manager} | dict(site_classes)
    for name in wanted:
        if not (isinstance(loaded.get(name), type) and issubclass(loaded[name], base)):
            raise ConfigError(f"{label}: {quoted(name)} is not a subclass of schedsvc.plugin.{base.__name__}")
    return [(name, loaded[name]) for name in wanted]


def lacking(namespace: str, names: Iterable[str]) -> list[str]:
    known = _known(namespace)
    return [name for name in map(str.strip, names) if name and name not in known]


def volume_classes(
    conf: cfg.ConfigOpts, namespace: str, base: type, label: str, names: Collection[str]
) -> list[tuple[str, type]]:
    """Load the named classes, looking in Cinder's entry points for any name that ours do not have."""
    site_classes = site.cinder_classes(conf, label, lacking(namespace, names), base)
    return classes(namespace, base, label, names, site_classes)


def register_options(conf: cfg.ConfigOpts, plugin: type[Plugin[R]]) -> None:
    conf.register_opts(list(plugin.options), group=_group(plugin))


def _group(plugin: type[Plugin[R]]) -> str | None:
    return None if plugin.option_group == "DEFAULT" else plugin.option_group


def instantiate(conf: cfg.ConfigOpts, label: str, name: str, plugin: type[P], facts: Iterable[str]) -> P:
    """Create the plugin with its options. `facts` are the lookups that this front end supports."""
    if unknown := sorted(set(plugin.needs) - set(facts)):
        raise unknown_name(f"{label}: {name}.needs", unknown[0], facts, "not a known fact")
    try:
        register_options(conf, plugin)
        validate(conf)
        section = conf[group] if (group := _group(plugin)) and plugin.options else conf
        return plugin({option.dest: section[option.dest] for option in plugin.options})
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{label}: {quoted(name)} cannot be set up: {describe(error)}") from error


def check_multipliers(weighers: Iterable[tuple[str, Weigher[H, R]]]) -> None:
    for name, weigher in weighers:
        if not math.isfinite(weigher.multiplier):
            label = " or ".join(option_label(o.name, weigher.option_group) for o in weigher.options) or name
            raise ConfigError(f"{label}: {weigher.multiplier} is not valid: a multiplier is a finite number")

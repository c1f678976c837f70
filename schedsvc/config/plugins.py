"""Load filters and weighers by their entry-point names."""

import math
import sys
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from importlib.metadata import EntryPoints, distributions
from types import MappingProxyType
from typing import Any, TypeVar

from oslo_config import cfg
from stevedore.named import NamedExtensionManager

from schedsvc.config import site
from schedsvc.config.loading import ConfigError, option_label, unknown_name, validate
from schedsvc.engine.contracts import Plugin, Weigher
from schedsvc.engine.text import describe, quoted

P = TypeVar("P", bound=Plugin[Any])


OWN_GROUP = "schedsvc"


def own_lists(kind: str) -> list[cfg.Opt]:
    """Options in which plugins can be named without the stock scheduler failing on them."""
    meaning = "The {} for {} hosts, in place of any other list. The stock schedulers ignore this one."
    return [
        cfg.ListOpt(f"{kind}_{role}", help=meaning.format(role, kind)) for role in ("filters", "weighers")
    ]


@lru_cache(maxsize=1)
def _installed(_path: tuple[str, ...]) -> EntryPoints:
    """Reading every package's metadata is most of the cost of loading a policy."""
    return EntryPoints(each for package in distributions() for each in package.entry_points)


def _known(namespace: str) -> set[str]:
    return _installed(tuple(sys.path)).select(group=namespace).names


def classes(
    namespace: str,
    base: type[Any],
    label: str,
    names: Iterable[str],
    theirs: Mapping[str, type[Any]] = MappingProxyType({}),
) -> list[tuple[str, type[Any]]]:
    """`label` names the option that listed them, for errors. A site's classes in `theirs` come first."""
    wanted = [name.strip() for name in names if name.strip()]
    known = {*_known(namespace), *theirs}
    kind = base.__name__.lower()
    for name in wanted:
        if name not in known:
            raise unknown_name(label, name, known, f"not a known {kind}")

    def refuse(_manager: object, entry_point: Any, error: BaseException) -> None:
        raise ConfigError(f"{label}: {quoted(entry_point.name)} cannot be loaded: {describe(error)}")

    manager: NamedExtensionManager[Any] = NamedExtensionManager(
        namespace, [name for name in wanted if name not in theirs], on_load_failure_callback=refuse
    )
    found = {extension.name: extension.plugin for extension in manager} | dict(theirs)
    for name in wanted:
        if not (isinstance(found.get(name), type) and issubclass(found[name], base)):
            raise ConfigError(f"{label}: {quoted(name)} is not a subclass of schedsvc.plugin.{base.__name__}")
    return [(name, found[name]) for name in wanted]


def lacking(namespace: str, names: Iterable[str]) -> list[str]:
    known = _known(namespace)
    return [name for name in map(str.strip, names) if name and name not in known]


def volume_classes(
    conf: cfg.ConfigOpts, namespace: str, base: type[Any], label: str, names: Collection[str]
) -> list[tuple[str, type[Any]]]:
    """`classes`, turning to Cinder's entry points for the names that we lack."""
    theirs = site.cinder_classes(conf, label, lacking(namespace, names), base)
    return classes(namespace, base, label, names, theirs)


def register_options(conf: cfg.ConfigOpts, plugin: type[Plugin[Any]]) -> None:
    conf.register_opts(list(plugin.options), group=_group(plugin))


def _group(plugin: type[Plugin[Any]]) -> str | None:
    return None if plugin.option_group == "DEFAULT" else plugin.option_group


def instantiate(conf: cfg.ConfigOpts, label: str, name: str, plugin: type[P], facts: Iterable[str]) -> P:
    """`facts` are the ones that this front end can look up."""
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


def check_multipliers(weighers: Iterable[tuple[str, Weigher[Any, Any]]]) -> None:
    for name, weigher in weighers:
        if not math.isfinite(weigher.multiplier):
            label = " or ".join(option_label(o.name, weigher.option_group) for o in weigher.options) or name
            raise ConfigError(f"{label}: {weigher.multiplier} is not valid: a multiplier is a finite number")

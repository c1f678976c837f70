"""Find site plugins that are written for Nova or Cinder. No other module imports the bridge."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from oslo_config import cfg

from schedsvc.config.loading import ConfigError, validate
from schedsvc.engine.contracts import Filter
from schedsvc.engine.text import describe, plain, quoted

_NOVA_WEIGHER_FILE = re.compile(
    r"__init__|affinity|compute|cpu|cross_cell|disk|hypervisor_version|image_props|io_ops|metrics"
    r"|num_instances|pci|ram"
)

own_options: set[tuple[str, str]] = set()
"""The section and name of each option that the site plugins loaded so far have registered."""


def installed(package: str) -> bool:
    """Return whether the package is installed. A plain directory named nova or cinder does not count."""
    spec = find_spec(package) if package.isidentifier() else None
    return spec is not None and (spec.origin is not None or package not in ("cinder", "nova"))


@contextlib.contextmanager
def _loading(conf: cfg.ConfigOpts, service: str, label: str, name: str, module: str) -> Iterator[None]:
    packages = dict.fromkeys((module.partition(".")[0], service))
    if missing := [package for package in packages if not installed(package)]:
        needed = f"package {missing[0]}" if len(missing) == 1 else f"packages {' and '.join(missing)}"
        raise ConfigError(
            f"{label}: {quoted(name)} needs the Python {plain(needed)}, installed beside schedsvc"
        )
    from schedsvc.bridge import environment

    with environment.undone_on_error():
        try:
            environment.start(service, conf)
            before = environment.option_names()
            with environment.quiet_imports():
                yield
            own_options.update(environment.option_names() - before)
        except Exception as error:
            raise ConfigError(f"{label}: {quoted(name)} cannot be loaded: {describe(error)}") from error
        # The plugin has registered its options by now.
        validate(cfg.CONF)


def nova_classes(conf: cfg.ConfigOpts, label: str, path: str, base: type) -> dict[str, type]:
    """Load the class at an import path, or those that the function there returns, keyed by class name."""
    with _loading(conf, "nova", label, path, path):
        from schedsvc.bridge import nova_plugins

        return {cls.__name__: cls for cls in nova_plugins.load(path, base)}


def nova_has_other_weighers() -> bool:
    """Return whether Nova's own package holds weighers that we do not have, without importing Nova."""
    spec = find_spec("nova")
    folder = Path(spec.origin).parent / "scheduler/weights" if spec and spec.origin else None
    return folder is not None and not all(_NOVA_WEIGHER_FILE.fullmatch(f.stem) for f in folder.rglob("*.py"))


def cinder_classes(conf: cfg.ConfigOpts, label: str, names: Iterable[str], base: type) -> dict[str, type]:
    """Load those of the names that Cinder's entry points provide, matching by class name as Cinder does."""
    group = "cinder.scheduler.filters" if base is Filter else "cinder.scheduler.weights"
    classes: dict[str, type] = {}
    for name in names:
        for entry_point in entry_points(group=group):
            if name not in classes and entry_point.value.replace(":", ".").endswith(f".{name}"):
                with _loading(conf, "cinder", label, name, entry_point.module):
                    from schedsvc.bridge import cinder_plugins

                    classes[name] = cinder_plugins.load(entry_point, base)
    return classes


def is_written_for_stock(plugin: object) -> bool:
    """Return whether the plugin runs through the bridge, without importing the bridge."""
    return any(cls.__module__.startswith("schedsvc.bridge.") for cls in type(plugin).__mro__)

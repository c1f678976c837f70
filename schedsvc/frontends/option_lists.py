"""List each daemon's options, including those of the built-in plugins, for oslo-config-generator."""

from collections.abc import Mapping, Sequence
from importlib.metadata import distribution

from oslo_config import cfg

from schedsvc.cinder import options as cinder_options
from schedsvc.compute import hardware
from schedsvc.compute.options import GROUP
from schedsvc.config import compute, drivers, volume
from schedsvc.config.plugins import OWN_GROUP
from schedsvc.nova import options as nova_options
from schedsvc.standalone import options as standalone_options

Listing = list[tuple[str | None, list[cfg.Opt]]]

_COMPUTE_POLICY = (
    {GROUP: compute.OPTIONS, "DEFAULT": [*compute.OLDER_OPTIONS, *compute.RATIO_OPTIONS]},
    hardware.OPTIONS,
)
_VOLUME_PLUGINS = (volume.FILTERS, volume.WEIGHERS)
_COMPUTE_PLUGINS = (compute.FILTERS, compute.WEIGHERS)


def _listing(parts: list[Mapping[str, Sequence[cfg.Opt]]], namespaces: Sequence[str]) -> Listing:
    plugins = [entry.load() for entry in distribution("schedsvc").entry_points if entry.group in namespaces]
    merged: dict[str, dict[str, cfg.Opt]] = {}
    for part in parts + [{plugin.option_group: plugin.options} for plugin in plugins]:
        for section, options in part.items():
            for option in options:
                merged.setdefault(section, {}).setdefault(option.dest, option)
    return [(None if name == "DEFAULT" else name, list(group.values())) for name, group in merged.items()]


def cinder() -> Listing:
    return _listing(
        [cinder_options.SECTIONS, {"DEFAULT": [cinder_options.STATE_PATH], OWN_GROUP: volume.OWN_LISTS}],
        _VOLUME_PLUGINS,
    )


def nova() -> Listing:
    return _listing(
        [nova_options.SECTIONS, {OWN_GROUP: compute.OWN_LISTS}, *_COMPUTE_POLICY], _COMPUTE_PLUGINS
    )


def standalone() -> Listing:
    namespaces = (*_VOLUME_PLUGINS, *_COMPUTE_PLUGINS, drivers.DRIVERS)
    return _listing([standalone_options.SECTIONS, *_COMPUTE_POLICY], namespaces)

"""Export a live fleet in the case format."""

from collections.abc import Iterator, Mapping
from typing import Any

from oslo_config import cfg

from schedsvc.config.loading import is_set
from schedsvc.engine.record import Miss
from schedsvc.insight.inspector import Inspector
from schedsvc.snapshot import cases
from schedsvc.snapshot.redaction import redacted, shareable
from schedsvc.store.database import utcnow

MENUS = {"volume": "volume_types", "compute": "flavors"}


def _options(cloud: Inspector, kind: str) -> Iterator[tuple[str, cfg.Opt]]:
    policy = cloud.policies[kind]
    yield from cloud.policy_options(kind)
    for _, plugin in (*policy.filters, *policy.weighers):
        yield from ((plugin.option_group, option) for option in plugin.options)


def _written(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{key}:{item}" for key, item in value.items()]
    if isinstance(value, list):
        return list(map(_written, value))
    return value.replace("$", "$$") if isinstance(value, str) else value


def _conf(cloud: Inspector, kind: str) -> dict[str, dict[str, object]]:
    """Only options that bear on decisions are named, so a password has no way in."""
    sections: dict[str, dict[str, object]] = {}
    for section, option in _options(cloud, kind):
        group = None if section == "DEFAULT" else section
        if not option.secret and is_set(cloud.conf, option.dest, group):
            value = (cloud.conf[group] if group else cloud.conf)[option.dest]
            sections.setdefault(section, {})[option.dest] = _written(value)
    return {section: redacted(options) for section, options in sections.items()}


def pick(menu: Mapping[str, dict[str, Any]], name: str, what: str) -> dict[str, Any]:
    """A volume type or flavor, by name or id."""
    if name in menu:
        return menu[name]
    for item in menu.values():
        if name == item.get("flavorid", item.get("id")):
            return item
    raise cases.no_such(what, name, menu)


def take(cloud: Inspector, kind: str) -> dict[str, Any]:
    sandbox = cloud.sandbox(kind)
    sandbox.take_stock()
    return {
        "service": kind,
        "about": f"A snapshot of a {cloud.name} service.",
        "origin": cloud.name,
        "taken_at": cases.stamp(utcnow()),
        "conf": _conf(cloud, kind),
        MENUS[kind]: {name: shareable(kind, item) for name, item in cloud.menu(kind).items()},
        "absent": [redacted(Miss(name, why).as_json()) for name, why in sandbox.absences().items()],
        **sandbox.export(),
    }

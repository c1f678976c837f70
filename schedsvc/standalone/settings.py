"""The part of the configuration that SIGHUP replaces, as one value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from oslo_config import cfg

from schedsvc.compute.classic.resources import CLASSIC_RATIOS
from schedsvc.config import compute
from schedsvc.config.loading import ConfigError, is_set, option_label, validate
from schedsvc.engine.driver import Driver
from schedsvc.engine.policy import Policy
from schedsvc.engine.text import quoted
from schedsvc.standalone import options, policies
from schedsvc.standalone.drivers.routing import ChildZoneScheduler


@dataclass(frozen=True)
class ZoneAddress:
    topic: str
    transport_url: str | None


@dataclass(frozen=True)
class Settings:
    drivers: Mapping[str, Driver]
    policies: Mapping[str, Policy[Any, Any]]
    """By topic, with the driver's changes."""
    warnings: Sequence[str]
    zones: Mapping[str, ZoneAddress]
    volume_types: Mapping[str, Mapping[str, str]]
    default_volume_type: str | None
    host_zone: str
    default_zones: Mapping[str, str | None]
    """By topic, the zone of a request that names none."""
    thin_ratio: str
    compute_ratios: Mapping[str, float]
    hardware: Mapping[str, Any]
    down_time: timedelta
    max_attempts: int
    claim_max_age: timedelta
    startup_grace: float
    settle_timeout: float

    def asks_zones(self, topic: str) -> bool:
        return isinstance(self.drivers[topic], ChildZoneScheduler)


def _volume_types(conf: cfg.ConfigOpts) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {conf.default_volume_type: {}} if conf.default_volume_type else {}
    sections = options.sections(conf, options.TYPE_SECTION, options.TYPE_OPTIONS)
    validate(conf)
    for name, section in sections.items():
        found[name] = {}
        for line in filter(None, conf[section].extra_spec):
            key, equals, value = line.partition("=")
            if not (equals and key.strip()):
                raise ConfigError(f"{option_label('extra_spec', section)}: {quoted(line)} is not key=value")
            found[name][key.strip()] = value.strip()
    return found


def _zones(conf: cfg.ConfigOpts) -> dict[str, ZoneAddress]:
    found = {}
    sections = options.sections(conf, options.ZONE_SECTION, options.ZONE_OPTIONS)
    validate(conf)
    for name, section in sections.items():
        found[name] = address = ZoneAddress(conf[section].scheduler_topic, conf[section].transport_url)
        if not name or "!" in name or "#" in name:
            raise ConfigError(f"[{section}]: a zone needs a name, without ! or #")
        if address.topic == conf.scheduler_topic and not address.transport_url:
            raise ConfigError(f"[{section}] is this very service; set its scheduler_topic or transport_url")
    return found


def read(conf: cfg.ConfigOpts) -> Settings:
    """Connects to nothing. Raises ConfigError."""
    validate(conf)
    drivers, by_topic, warnings = policies.load(conf)
    zones = _zones(conf)
    if bool(zones) != any(isinstance(driver, ChildZoneScheduler) for driver in drivers.values()):
        warnings.append("child zones need both [zone:NAME] sections and the driver ChildZoneScheduler")
    zone = conf.default_availability_zone
    return Settings(
        drivers=drivers,
        policies=by_topic,
        warnings=warnings,
        zones=zones,
        volume_types=_volume_types(conf),
        default_volume_type=conf.default_volume_type or None,
        host_zone=zone or "nova",
        default_zones={
            "volume": zone if is_set(conf, "default_availability_zone") else None,
            "compute": conf.default_schedule_zone,
            "network": None,
        },
        thin_ratio=conf.max_over_subscription_ratio,
        compute_ratios={
            name: conf[f"{name}_allocation_ratio"] or old for name, old in CLASSIC_RATIOS.items()
        },
        hardware=compute.hardware_settings(conf),
        down_time=timedelta(seconds=conf.service_down_time),
        max_attempts=conf.scheduler_max_attempts,
        claim_max_age=timedelta(seconds=conf.schedsvc.claim_max_age),
        startup_grace=conf.schedsvc.startup_grace,
        settle_timeout=conf.schedsvc.claim_settle_timeout,
    )

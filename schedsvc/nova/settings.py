"""The part of the configuration that SIGHUP replaces, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg

from schedsvc.compute.query.prefilters import PrefilterOptions
from schedsvc.compute.selector import ComputePolicy
from schedsvc.config import compute
from schedsvc.nova import options


@dataclass(frozen=True)
class Settings:
    choices: compute.Choices
    policy: ComputePolicy
    hardware: Mapping[str, Any]
    switches: PrefilterOptions
    alternates: int
    least_limit: int
    default_zone: str
    max_age: float
    settle_timeout: float
    reason_in_fault: bool


def read(conf: cfg.ConfigOpts) -> Settings:
    choices = compute.read_choices(conf)
    return Settings(
        choices=choices,
        policy=compute.load_policy(conf, choices),
        hardware=compute.hardware_settings(conf),
        switches=PrefilterOptions(
            **{option.dest: conf.scheduler[option.dest] for option in options.SWITCHES},
            disable_fallback_pcpu_query=conf.workarounds.disable_fallback_pcpu_query,
        ),
        alternates=conf.scheduler.max_attempts - 1,
        least_limit=conf.scheduler.max_placement_results,
        default_zone=conf.default_availability_zone,
        max_age=conf.schedsvc.state_max_age,
        settle_timeout=conf.schedsvc.claim_settle_timeout,
        reason_in_fault=conf.schedsvc.reason_in_fault,
    )

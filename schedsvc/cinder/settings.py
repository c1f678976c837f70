"""The part of the configuration that SIGHUP replaces, as one value."""

import logging
from dataclasses import dataclass
from datetime import timedelta

from oslo_config import cfg

from schedsvc.cinder import options
from schedsvc.config import volume
from schedsvc.config.loading import one_of
from schedsvc.config.watched import WatchedJson
from schedsvc.volume.selector import VolumePolicy

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    policy: VolumePolicy
    default_ratio: str
    json_config: WatchedJson
    down_time: timedelta
    max_attempts: int
    message_ttl: timedelta
    backup_use_same_host: bool
    init_wait: float
    startup_grace: float
    settle_timeout: float
    report_overlap: timedelta


def read(conf: cfg.ConfigOpts) -> Settings:
    one_of(conf, "quota_driver", [options.QUOTA_DRIVER])
    down_time = conf.service_down_time
    if conf.report_interval and down_time <= conf.report_interval:
        down_time = int(conf.report_interval * 2.5)
        LOG.warning("service_down_time is not above report_interval, so %d is used", down_time)
    return Settings(
        policy=volume.load_policy(conf),
        default_ratio=conf.max_over_subscription_ratio,
        json_config=WatchedJson(conf.scheduler_json_config_location),
        down_time=timedelta(seconds=down_time),
        max_attempts=conf.scheduler_max_attempts,
        message_ttl=timedelta(seconds=conf.message_ttl),
        backup_use_same_host=conf.backup_use_same_host,
        init_wait=conf.scheduler_driver_init_wait_time,
        startup_grace=min(conf.schedsvc.startup_grace, conf.scheduler_driver_init_wait_time),
        settle_timeout=conf.schedsvc.claim_settle_timeout,
        report_overlap=timedelta(seconds=conf.schedsvc.report_overlap),
    )

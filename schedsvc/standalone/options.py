"""The standalone service's options."""

from oslo_config import cfg

from schedsvc.client import TOPIC
from schedsvc.compute.classic.location import DEFAULT_ZONE
from schedsvc.config import compute, volume
from schedsvc.config.loading import register_sections
from schedsvc.service import metrics
from schedsvc.service import options as service_options
from schedsvc.store import database

OPTIONS: list[cfg.Opt] = [
    service_options.HOST,
    cfg.StrOpt("scheduler_topic", default=TOPIC, help="The topic on which all replicas listen."),
    cfg.IntOpt("service_down_time", default=60, min=1, help="Seconds without a report until a host is down."),
    cfg.IntOpt("scheduler_max_attempts", default=3, min=1, help="Maximum scheduling attempts per request."),
    DEFAULT_ZONE,
    cfg.StrOpt("default_schedule_zone", help="Zone for servers that request none. Unset allows any zone."),
    cfg.StrOpt("default_volume_type", help="Volume type for volumes that request none."),
]

OUR_OPTIONS: list[cfg.Opt] = [
    *volume.OWN_LISTS,
    *compute.OWN_LISTS,
    cfg.IntOpt(
        "claim_max_age",
        default=0,
        min=0,
        help="Seconds after which a claim counts as finished even if its backend has not confirmed it. "
        "Work that takes longer can then overcommit its host. 0 means no limit.",
    ),
    cfg.FloatOpt("zone_poll_interval", default=10, min=0.1, help="Seconds between polls of a child zone."),
    cfg.FloatOpt("zone_timeout", default=5, min=0.1, help="Seconds to wait for a child zone's answer."),
    cfg.IntOpt(
        "zone_failures_to_offline", default=3, min=1, help="Consecutive failed polls until a zone is offline."
    ),
]

TYPE_SECTION = "volume_type:"
TYPE_OPTIONS: list[cfg.Opt] = [
    cfg.MultiStrOpt("extra_spec", default=[], help="An extra spec, as key=value. May be repeated.")
]

ZONE_SECTION = "zone:"
ZONE_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("transport_url", secret=True, help="The child zone's broker, if it is not this service's."),
    cfg.StrOpt("scheduler_topic", default=TOPIC, help="The topic on which the child zone listens."),
]

_TIMEOUT_NAMES = ("startup_grace", "claim_settle_timeout")
_TIMEOUTS = [option for option in service_options.CLAIM_OPTIONS if option.dest in _TIMEOUT_NAMES]

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [*OPTIONS, *volume.OPTIONS, service_options.RPC_PING],
    "database": database.OPTIONS,
    service_options.GROUP: [*service_options.OPTIONS, *_TIMEOUTS, *OUR_OPTIONS, *metrics.OPTIONS],
}


def register(conf: cfg.ConfigOpts) -> None:
    register_sections(conf, SECTIONS)
    compute.register(conf)


def sections(conf: cfg.ConfigOpts, prefix: str, options: list[cfg.Opt]) -> dict[str, str]:
    """Register `options` in each section named `prefix` + NAME, and return those sections by NAME."""
    matching = (section for section in conf.list_all_sections() if section.startswith(prefix))
    by_name = {section.removeprefix(prefix).strip(): section for section in matching}
    for section in by_name.values():
        conf.register_opts(options, group=section)
    return by_name

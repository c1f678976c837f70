"""The standalone service's options."""

from oslo_config import cfg

from schedsvc.client import TOPIC
from schedsvc.compute.classic.location import DEFAULT_ZONE
from schedsvc.config import compute, volume
from schedsvc.config.loading import register_sections
from schedsvc.service import metrics
from schedsvc.service import options as ours
from schedsvc.store import database

OPTIONS: list[cfg.Opt] = [
    ours.HOST,
    cfg.StrOpt("scheduler_topic", default=TOPIC, help="The topic on which all replicas listen."),
    cfg.IntOpt(
        "service_down_time", default=60, min=1, help="Seconds after its last report that a host is down."
    ),
    cfg.IntOpt("scheduler_max_attempts", default=3, min=1, help="The most times that one request is placed."),
    DEFAULT_ZONE,
    cfg.StrOpt("default_schedule_zone", help="The zone of a server that names none; unset for any."),
    cfg.StrOpt("default_volume_type", help="The type of a volume that names none."),
]

OUR_OPTIONS: list[cfg.Opt] = [
    *volume.OWN_LISTS,
    *compute.OWN_LISTS,
    cfg.IntOpt(
        "claim_max_age",
        default=0,
        min=0,
        help="Seconds after which work counts as finished though its backend has not said so; 0 for never. "
        "Work that takes longer can then overcommit its host.",
    ),
    cfg.FloatOpt("zone_poll_interval", default=10, min=0.1, help="Seconds between polls of a child zone."),
    cfg.FloatOpt("zone_timeout", default=5, min=0.1, help="Seconds to wait for a child zone's answer."),
    cfg.IntOpt(
        "zone_failures_to_offline", default=3, min=1, help="This many failed polls in a row mean offline."
    ),
]

TYPE_SECTION = "volume_type:"
TYPE_OPTIONS: list[cfg.Opt] = [
    cfg.MultiStrOpt("extra_spec", default=[], help="One extra spec, as key=value. Repeat it for each.")
]

ZONE_SECTION = "zone:"
ZONE_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("transport_url", secret=True, help="The child's broker; unset for this service's own."),
    cfg.StrOpt("scheduler_topic", default=TOPIC, help="The topic on which the child listens."),
]

_WAITS = [each for each in ours.CLAIM_OPTIONS if each.dest in ("startup_grace", "claim_settle_timeout")]

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [*OPTIONS, *volume.OPTIONS, ours.RPC_PING],
    "database": database.OPTIONS,
    ours.GROUP: [*ours.OPTIONS, *_WAITS, *OUR_OPTIONS, *metrics.OPTIONS],
}


def register(conf: cfg.ConfigOpts) -> None:
    register_sections(conf, SECTIONS)
    compute.register(conf)


def sections(conf: cfg.ConfigOpts, prefix: str, options: list[cfg.Opt]) -> dict[str, str]:
    """Register `options` in each section with that prefix. Gives the sections, by the rest of their names."""
    found = {
        each[len(prefix) :].strip(): each for each in conf.list_all_sections() if each.startswith(prefix)
    }
    for section in found.values():
        conf.register_opts(options, group=section)
    return found

"""The options of cinder.conf that the scheduler reads, under Cinder's names and with its defaults."""

from keystoneauth1 import loading as keystone
from oslo_config import cfg

from schedsvc.config import volume
from schedsvc.config.loading import register_sections
from schedsvc.service import metrics
from schedsvc.service import options as ours
from schedsvc.store import database

QUOTA_DRIVER = "cinder.quota.DbQuotaDriver"

OPTIONS: list[cfg.Opt] = [
    ours.HOST,
    cfg.StrOpt("my_ip", default="127.0.0.1", help="Read only where another option's value has $my_ip."),
    cfg.StrOpt("storage_availability_zone", default="nova", help="The zone in this scheduler's service row."),
    cfg.BoolOpt("enable_new_services", default=True, help="Whether a new service row starts enabled."),
    cfg.IntOpt("report_interval", default=10, min=0, help="Seconds between heartbeats; 0 for none."),
    cfg.IntOpt(
        "service_down_time", default=60, help="Seconds after its last heartbeat that a service is down."
    ),
    cfg.IntOpt("periodic_interval", default=60, help="0 turns off the expiry of messages and reservations."),
    cfg.IntOpt("scheduler_max_attempts", default=3, min=1, help="The most times that one volume is placed."),
    cfg.IntOpt(
        "scheduler_driver_init_wait_time",
        default=60,
        min=1,
        help="The most seconds after start that a request waits for a live backend's first report.",
    ),
    cfg.StrOpt(
        "scheduler_json_config_location",
        default="",
        help="A JSON file for plugins to read, loaded again whenever it changes.",
    ),
    cfg.BoolOpt("backup_use_same_host", default=False, help="Back a volume up only on its own host."),
    cfg.IntOpt("message_ttl", default=2592000, help="Seconds for which a user message is kept."),
    cfg.IntOpt("message_reap_interval", default=86400, help="Seconds between deletions of expired messages."),
    cfg.IntOpt("reservation_expire", default=86400, help="The default of reservation_clean_interval."),
    cfg.IntOpt(
        "reservation_clean_interval",
        default="$reservation_expire",
        help="Seconds between roll-backs of expired quota reservations.",
    ),
    cfg.StrOpt(
        "quota_driver",
        default=QUOTA_DRIVER,
        help="Any other class stops start-up, because it needs Cinder's code.",
    ),
]

STATE_PATH = cfg.StrOpt(
    "state_path", default="/var/lib/cinder", help="Read only where another option's value has $state_path."
)

OUR_OPTIONS: list[cfg.Opt] = [
    cfg.FloatOpt(
        "report_overlap",
        default=5.0,
        min=0,
        max=3600,
        help="Seconds after work finishes before reports count towards ending its claim. cinder-volume "
        "can gather several reports at once, so set it above the time that a backend takes to gather one.",
    ),
    cfg.IntOpt(
        "lost_request_timeout",
        default=180,
        min=0,
        help="Seconds for which a new volume may wait for a scheduler or a backend to take it, before it is "
        "logged and counted in schedsvc_overdue_volumes. Its status is not changed. 0 for no check.",
    ),
]

NOVA_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("region_name", help="The region of the Nova that InstanceLocalityFilter asks."),
    cfg.StrOpt(
        "interface", default="public", choices=["public", "admin", "internal"], help="Its endpoint's kind."
    ),
    cfg.StrOpt(
        "token_auth_url", help="Keystone's URL, for asking with the user's token when auth_type is unset."
    ),
]

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [*OPTIONS, *volume.OPTIONS, ours.RPC_PING],
    "database": database.OPTIONS,
    "nova": NOVA_OPTIONS,
    ours.GROUP: [*ours.OPTIONS, *ours.CLAIM_OPTIONS, *OUR_OPTIONS, *metrics.OPTIONS, *ours.SHADOW_OPTIONS],
}


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_cli_opts([STATE_PATH, ours.SHADOW])
    register_sections(conf, SECTIONS)
    keystone.register_auth_conf_options(conf, "nova")
    keystone.register_session_conf_options(conf, "nova")

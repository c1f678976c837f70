"""The options of cinder.conf that the scheduler reads, under Cinder's names and with its defaults."""

from keystoneauth1 import loading as keystone
from oslo_config import cfg

from schedsvc.config import launch, volume
from schedsvc.config.loading import register_sections
from schedsvc.service import metrics
from schedsvc.service import options as common
from schedsvc.store import database

QUOTA_DRIVER = "cinder.quota.DbQuotaDriver"

OPTIONS: list[cfg.Opt] = [
    common.HOST,
    cfg.StrOpt("my_ip", default="127.0.0.1", help="Used only to expand $my_ip in other options."),
    cfg.StrOpt("storage_availability_zone", default="nova", help="Availability zone of this service."),
    cfg.BoolOpt(
        "enable_new_services", default=True, help="Whether this service is enabled when first added."
    ),
    cfg.IntOpt("report_interval", default=10, min=0, help="Seconds between heartbeats; 0 disables them."),
    cfg.IntOpt("service_down_time", default=60, help="Seconds without a heartbeat until a service is down."),
    cfg.IntOpt("periodic_interval", default=60, help="0 disables expiry of user messages and reservations."),
    cfg.IntOpt("scheduler_max_attempts", default=3, min=1, help="Maximum attempts to schedule a volume."),
    cfg.IntOpt(
        "scheduler_driver_init_wait_time",
        default=60,
        min=1,
        help="Maximum seconds after start-up for which requests wait for a running backend's first report.",
    ),
    cfg.StrOpt(
        "scheduler_json_config_location",
        default="",
        help="Path of a JSON file of settings for plugins. It is reloaded whenever it changes.",
    ),
    cfg.BoolOpt("backup_use_same_host", default=False, help="Run a backup only on the volume's own host."),
    cfg.IntOpt("message_ttl", default=2592000, help="Seconds for which a user message is kept."),
    cfg.IntOpt("message_reap_interval", default=86400, help="Seconds between deletions of expired messages."),
    cfg.IntOpt("reservation_expire", default=86400, help="The default of reservation_clean_interval."),
    cfg.IntOpt(
        "reservation_clean_interval",
        default="$reservation_expire",
        help="Seconds between rollbacks of expired quota reservations.",
    ),
    cfg.StrOpt(
        "quota_driver",
        default=QUOTA_DRIVER,
        help="Only the default is supported. Any other driver needs Cinder's code, so start-up fails.",
    ),
]

STATE_PATH = cfg.StrOpt(
    "state_path", default="/var/lib/cinder", help="Used only to expand $state_path in other options."
)

SCHEDSVC_OPTIONS: list[cfg.Opt] = [
    cfg.FloatOpt(
        "report_overlap",
        default=5.0,
        min=0,
        max=3600,
        help="Seconds after an operation finishes before backend reports count towards releasing its claim. "
        "cinder-volume can collect several reports at once, so set this above the time that one takes.",
    ),
    cfg.IntOpt(
        "lost_request_timeout",
        default=180,
        min=0,
        help="Seconds that a new volume may wait for a scheduler or backend before it is logged and counted "
        "in schedsvc_overdue_volumes. Its status is not changed. 0 disables the check.",
    ),
]

NOVA_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("region_name", help="Region of the Nova endpoint that InstanceLocalityFilter uses."),
    cfg.StrOpt(
        "interface", default="public", choices=["public", "admin", "internal"], help="Nova endpoint type."
    ),
    cfg.StrOpt(
        "token_auth_url", help="Keystone URL for calling Nova with the user's token if auth_type is unset."
    ),
]

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [*OPTIONS, *volume.OPTIONS, common.RPC_PING],
    "database": database.OPTIONS,
    "nova": NOVA_OPTIONS,
    common.GROUP: [
        *common.OPTIONS,
        *common.CLAIM_OPTIONS,
        *SCHEDSVC_OPTIONS,
        *metrics.OPTIONS,
        *common.SHADOW_OPTIONS,
        *launch.OPTIONS,
    ],
}


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_cli_opts([STATE_PATH, common.SHADOW])
    register_sections(conf, SECTIONS)
    keystone.register_auth_conf_options(conf, "nova")
    keystone.register_session_conf_options(conf, "nova")

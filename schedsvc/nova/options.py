"""The options of nova.conf that the scheduler reads, under Nova's names and with its defaults."""

from oslo_config import cfg

from schedsvc.compute.classic.location import DEFAULT_ZONE
from schedsvc.config import compute
from schedsvc.config.loading import register_sections
from schedsvc.nova import rest
from schedsvc.nova.db import reads
from schedsvc.service import metrics
from schedsvc.service import options as ours
from schedsvc.store import database

OPTIONS: list[cfg.Opt] = [
    ours.HOST,
    cfg.StrOpt("my_ip", default="127.0.0.1", help="Read only where another option's value has $my_ip."),
    cfg.StrOpt(
        "state_path", default="/var/lib/nova", help="Read only where another option's value has $state_path."
    ),
    cfg.IntOpt("report_interval", default=10, min=0, help="Seconds between heartbeats; 0 for none."),
    cfg.IntOpt(
        "service_down_time", default=60, help="Seconds after its last heartbeat that a service is down."
    ),
    cfg.StrOpt(
        "servicegroup_driver",
        default="db",
        choices=["db", "mc"],
        help="Where heartbeats are kept: in the database, or in the memcached of [cache].",
    ),
    DEFAULT_ZONE,
]

SWITCHES: list[cfg.Opt] = [
    cfg.BoolOpt(name, default=False, help=meaning)
    for name, meaning in {
        "limit_tenants_to_placement_aggregate": "Keep a project in the aggregates that name it, if any do.",
        "placement_aggregate_required_for_tenants": "With that, refuse a project that no aggregate names.",
        "query_placement_for_image_type_support": "Ask for hosts that support the image's disk format.",
        "enable_isolated_aggregate_filtering": "Keep servers out of aggregates with traits not asked for.",
        "image_metadata_prefilter": "Ask for hosts that support the image's buses, models and architecture.",
        "query_placement_for_routed_network_aggregates": "Ask for hosts that reach the server's networks.",
    }.items()
]

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [*OPTIONS, ours.RPC_PING],
    "scheduler": [
        cfg.IntOpt(
            "max_attempts", default=3, min=1, help="The hosts to return for a server, with alternates."
        ),
        cfg.IntOpt(
            "discover_hosts_in_cells_interval",
            default=-1,
            min=-1,
            help="Seconds between searches for new compute hosts; -1 for never, and 0 for every minute.",
        ),
        cfg.IntOpt(
            "max_placement_results",
            default=1000,
            min=1,
            help="The least limit on a query with several request groups. Other queries have none.",
        ),
        *SWITCHES,
    ],
    "workarounds": [
        cfg.BoolOpt(
            "disable_fallback_pcpu_query",
            default=False,
            help="For dedicated CPUs, do not also ask for hosts that report them as VCPU.",
        )
    ],
    "notifications": [
        cfg.StrOpt(
            "notification_format",
            default="unversioned",
            choices=["both", "versioned", "unversioned"],
            help="Which notifications to send.",
        ),
        cfg.ListOpt(
            "versioned_notifications_topics",
            default=["versioned_notifications"],
            help="The topics of versioned notifications.",
        ),
    ],
    "neutron": [
        cfg.IntOpt("http_retries", default=3, min=0, help="Retries of a failed connection to Neutron.")
    ],
    "service_user": [
        cfg.BoolOpt(
            "send_service_user_token", default=False, help="Send this account's token with the user's."
        )
    ],
    "database": [*database.OPTIONS, *reads.POOL_OPTIONS],
    "api_database": [*database.API_OPTIONS, *reads.POOL_OPTIONS],
    ours.GROUP: [
        *ours.OPTIONS,
        *metrics.OPTIONS,
        *ours.SHADOW_OPTIONS,
        ours.SETTLE_TIMEOUT,
        cfg.BoolOpt(
            "reason_in_fault",
            default=False,
            help="Add a short reason to the NoValidHost fault that the tenant reads. It names no host and no "
            "figure. A refusal then waits for its diagnosis, for at most 10 seconds.",
        ),
        cfg.FloatOpt(
            "state_max_age",
            default=60.0,
            min=0,
            help="Hosts may be ranked on what Placement and the cells said this many seconds ago. "
            "The choice is confirmed, and a refusal always follows a fresh look. 0 asks for every request.",
        ),
        cfg.FloatOpt(
            "cell_timeout",
            default=60.0,
            min=1,
            help="Seconds that a request waits for the database of a cell that it cannot do without. "
            "nova-scheduler waits for 60.",
        ),
    ],
}


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_cli_opt(ours.SHADOW)
    register_sections(conf, SECTIONS)
    compute.register(conf)
    rest.register(conf, "placement", "placement")
    rest.register(conf, "neutron", "network")
    rest.register(conf, "service_user")

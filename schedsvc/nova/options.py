"""The options of nova.conf that the scheduler reads, under Nova's names and with its defaults."""

from oslo_config import cfg

from schedsvc.compute.classic.location import DEFAULT_ZONE
from schedsvc.config import compute, keystone, launch
from schedsvc.config.loading import register_sections
from schedsvc.nova.db import reads
from schedsvc.service import metrics
from schedsvc.service import options as common
from schedsvc.store import database

OPTIONS: list[cfg.Opt] = [
    common.HOST,
    cfg.StrOpt("my_ip", default="127.0.0.1", help="Used only to expand $my_ip in other options."),
    cfg.StrOpt(
        "state_path", default="/var/lib/nova", help="Used only to expand $state_path in other options."
    ),
    cfg.IntOpt("report_interval", default=10, min=0, help="Seconds between heartbeats; 0 disables them."),
    cfg.IntOpt("service_down_time", default=60, help="Seconds without a heartbeat until a service is down."),
    cfg.StrOpt(
        "servicegroup_driver",
        default="db",
        choices=["db", "mc"],
        help="Where service heartbeats are kept: db for the database, or mc for the memcached in [cache].",
    ),
    DEFAULT_ZONE,
]

SWITCHES: list[cfg.Opt] = [
    cfg.BoolOpt(name, default=False, help=help_text)
    for name, help_text in {
        "limit_tenants_to_placement_aggregate": "Limit a project to aggregates that list it, if any.",
        "placement_aggregate_required_for_tenants": "When limiting projects, refuse any that is not listed.",
        "query_placement_for_image_type_support": "Require hosts that support the image's disk format.",
        "enable_isolated_aggregate_filtering": "Exclude aggregates that require traits the request lacks.",
        "image_metadata_prefilter": "Require host support for the image's buses, models and architecture.",
        "query_placement_for_routed_network_aggregates": "Require hosts that reach the server's networks.",
    }.items()
]

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [*OPTIONS, common.RPC_PING],
    "scheduler": [
        cfg.IntOpt(
            "max_attempts", default=3, min=1, help="Hosts to return per server, including alternates."
        ),
        cfg.IntOpt(
            "discover_hosts_in_cells_interval",
            default=-1,
            min=-1,
            help="Seconds between searches for new compute hosts. -1 disables them, and 0 means 60.",
        ),
        cfg.IntOpt(
            "max_placement_results",
            default=1000,
            min=1,
            help="Minimum limit on the allocation candidates for a query with several request groups. "
            "The limit grows with the number of hosts. Other queries have no limit.",
        ),
        *SWITCHES,
    ],
    "workarounds": [
        cfg.BoolOpt(
            "disable_fallback_pcpu_query",
            default=False,
            help="For dedicated CPUs, do not also query Placement for hosts that report them as VCPU.",
        ),
        cfg.BoolOpt(
            "skip_hypervisor_version_check_on_lm",
            default=False,
            help="Whether nova-conductor allows live migration to an older hypervisor. Only plans read this.",
        ),
    ],
    "notifications": [
        cfg.StrOpt(
            "notification_format",
            default="unversioned",
            choices=["both", "versioned", "unversioned"],
            help="The format of the notifications to send.",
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
            "send_service_user_token", default=False, help="Send a service token with the user's token."
        )
    ],
    "database": [*database.OPTIONS, *reads.POOL_OPTIONS],
    "api_database": [*database.API_OPTIONS, *reads.POOL_OPTIONS],
    common.GROUP: [
        *common.OPTIONS,
        *metrics.OPTIONS,
        *common.SHADOW_OPTIONS,
        *launch.OPTIONS,
        common.SETTLE_TIMEOUT,
        cfg.BoolOpt(
            "reason_in_fault",
            default=False,
            help="Add a short reason, with no host names or figures, to the NoValidHost fault that the "
            "tenant sees. A refused request then waits up to 10 seconds for its diagnosis.",
        ),
        cfg.FloatOpt(
            "state_max_age",
            default=60.0,
            min=0,
            help="Maximum age in seconds of the Placement and cell data used to rank hosts. The chosen host "
            "is always checked again, and a refusal always uses fresh data. 0 reads it for every request.",
        ),
        cfg.FloatOpt(
            "cell_timeout",
            default=60.0,
            min=1,
            help="Seconds that a request waits for a cell database that it needs. nova-scheduler waits 60.",
        ),
    ],
}


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_cli_opt(common.SHADOW)
    register_sections(conf, SECTIONS)
    compute.register(conf)
    keystone.register(conf, "placement", "placement")
    keystone.register(conf, "neutron", "network")
    keystone.register(conf, "service_user")

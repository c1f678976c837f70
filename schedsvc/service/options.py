"""The options that all daemons share. Our own are in [schedsvc], and none needs setting."""

import socket

from oslo_config import cfg

GROUP = "schedsvc"

OPTIONS: list[cfg.Opt] = [
    cfg.IntOpt(
        "prefetch",
        default=256,
        min=1,
        max=65535,
        help="The most requests to hold unacknowledged. The rest of a backlog stays in the broker.",
    ),
    cfg.IntOpt("batch_size", default=64, min=1, max=900, help="The most requests to commit together."),
    cfg.IntOpt(
        "decision_max_age", default=7 * 86400, min=1, help="Seconds for which a decision's record is kept."
    ),
    cfg.IntOpt("decision_max_count", default=100_000, min=1, help="The most decision records to keep."),
]

HOST = cfg.StrOpt(
    "host",
    default=socket.gethostname(),
    sample_default="<host name>",
    max_length=200,
    help="This replica's name on the bus, in records, and in the cloud's list of services.",
)

# oslo.messaging registers this only inside its own dispatcher.
RPC_PING = cfg.BoolOpt("rpc_ping_enabled", default=False, help="Answer the call oslo_rpc_server_ping.")

SHADOW = cfg.BoolOpt(
    "shadow", default=False, help="Only watch the stock scheduler, and compare its choices with ours."
)

SHADOW_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "shadow_file",
        default="$state_path/schedsvc-shadow.jsonl",
        help="Where --shadow keeps its comparisons. At 64 MiB it replaces the file of that name plus .1.",
    ),
    cfg.IntOpt(
        "shadow_queue_length",
        default=1000,
        min=1,
        help="The most copies that wait in the broker for --shadow. Past that, the oldest is dropped.",
    ),
]

SETTLE_TIMEOUT = cfg.FloatOpt(
    "claim_settle_timeout",
    default=10.0,
    min=0,
    help="Seconds for which a request that only claims prevent from fitting waits for new usage figures. "
    "In schedsvc-cinder they run from the latest of those claims, for up to three times as long in all.",
)

CLAIM_OPTIONS: list[cfg.Opt] = [
    cfg.IntOpt(
        "report_max_age",
        default=300,
        min=0,
        help="A stored report older than this many seconds is not used at start.",
    ),
    cfg.FloatOpt(
        "startup_grace",
        default=3.0,
        min=0,
        help="Seconds after start for which all requests wait for live backends that have no report. "
        "After that, only requests that would be refused wait.",
    ),
    SETTLE_TIMEOUT,
]

"""The options of `schedsvc-launch`. It imports little, so that it starts stock even if schedsvc cannot."""

from oslo_config import cfg

GROUP = "schedsvc"
STOCK, SHADOW, SCHEDSVC = "stock", "shadow", "schedsvc"

OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "launch",
        choices=[STOCK, SHADOW, SCHEDSVC],
        default=STOCK,
        help="What schedsvc-launch starts: the stock scheduler, that with a shadow beside it, or schedsvc.",
    ),
    cfg.PortOpt(
        "launch_console_port",
        default=0,
        help="If not 0, schedsvc-launch also starts the console on this port of 127.0.0.1.",
    ),
]

"""Open the transport, which is RabbitMQ or in-process, and ask backends for reports."""

from typing import Any

import oslo_messaging
from oslo_config import cfg

from schedsvc.client import VERSION
from schedsvc.config.loading import ConfigError, option_label
from schedsvc.rpc import rabbit, sending
from schedsvc.rpc.rabbit import Transport
from schedsvc.standalone.policies import TOPICS

_ASK = "publish_service_capabilities"


def is_in_process(conf: cfg.ConfigOpts) -> bool:
    try:
        return bool(oslo_messaging.TransportURL.parse(conf).transport == "fake")
    except Exception:
        return False  # Opening it for RabbitMQ gives a clear error.


def open_transport(conf: cfg.ConfigOpts) -> Transport:
    """Check the options. Nothing connects yet."""
    return oslo_messaging.get_rpc_transport(conf) if is_in_process(conf) else rabbit.open_transport(conf)


def open_other(conf: cfg.ConfigOpts, url: str, section: str) -> Transport:
    try:
        return oslo_messaging.get_rpc_transport(conf, url)
    except Exception:
        raise ConfigError(f"{option_label('transport_url', section)} is not a usable transport URL") from None


def ask_for_report(transport: Transport, topic: str, **target: Any) -> None:
    sending.cast(transport, _ASK, VERSION, topic=topic, **target)


def ask_everyone_for_reports(transport: Transport) -> None:
    for topic in TOPICS:
        ask_for_report(transport, topic, fanout=True)

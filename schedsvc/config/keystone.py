"""Build clients for other OpenStack services from their sections of the configuration."""

from keystoneauth1 import adapter, exceptions, session
from keystoneauth1 import loading as keystone
from keystoneauth1.plugin import BaseAuthPlugin
from oslo_config import cfg

from schedsvc.config.loading import ConfigError, validate
from schedsvc.engine.text import describe

_MAX_CONNECTIONS = 128


def register(conf: cfg.ConfigOpts, group: str, service_type: str | None = None) -> None:
    keystone.register_auth_conf_options(conf, group)
    keystone.register_session_conf_options(conf, group)
    if service_type is not None:
        options = keystone.get_adapter_conf_options(include_deprecated=False)
        cfg.set_defaults(options, service_type=service_type, valid_interfaces=["internal", "public"])
        conf.register_opts(options, group=group)


def account(conf: cfg.ConfigOpts, group: str) -> BaseAuthPlugin | None:
    try:
        return keystone.load_auth_from_conf_options(conf, group)
    except (exceptions.ClientException, cfg.Error) as error:
        validate(conf)
        raise ConfigError(f"[{group}] auth_type: {describe(error)}") from None


def client(conf: cfg.ConfigOpts, group: str, timeout: float) -> adapter.Adapter:
    """Return a client for the section's service. `timeout` applies if the section sets none."""
    http_session = keystone.load_session_from_conf_options(
        conf, group, auth=account(conf, group), timeout=conf[group].timeout or timeout
    )
    for scheme in ("http://", "https://"):
        http_session.mount(scheme, session.TCPKeepAliveAdapter(pool_maxsize=_MAX_CONNECTIONS))
    try:
        return keystone.load_adapter_from_conf_options(
            conf, group, session=http_session, version=None, min_version=None, max_version=None
        )
    except TypeError as error:
        raise ConfigError(f"[{group}] valid_interfaces: {describe(error)}") from None

"""Ask Nova which host a server is on, for the `local_to_instance` scheduler hint."""

from keystoneauth1 import adapter, exceptions, identity
from keystoneauth1 import loading as keystone
from keystoneauth1.plugin import BaseAuthPlugin
from oslo_config import cfg

from schedsvc.config.keystone import account
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import describe
from schedsvc.rpc.messages import Message
from schedsvc.volume.request import Fact
from schedsvc.volume.selector import VolumePolicy

_TIMEOUT_SECONDS = 5
_HOST = "OS-EXT-SRV-ATTR:host"


class Compute:
    """Finds servers' hosts, using the credentials in [nova] or, if there are none, the caller's token."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._section = conf.nova
        self._auth = account(conf, "nova")
        self._session = keystone.load_session_from_conf_options(
            conf, "nova", timeout=conf.nova.timeout or _TIMEOUT_SECONDS
        )

    def host_of(self, server_id: str, message: Message) -> str | None:
        try:
            nova = adapter.Adapter(
                self._session,
                auth=self._auth or self._caller_auth(message),
                service_type="compute",
                interface=self._section.interface,
                region_name=self._section.region_name,
                global_request_id=message.global_request_id,
            )
            server = nova.get(f"/servers/{server_id}", log=False).json()["server"]
        except exceptions.NotFound:
            raise InvalidRequest(f"Nova has no server {server_id} for the hint local_to_instance") from None
        except (exceptions.ClientException, KeyError, TypeError, ValueError) as error:
            raise InvalidRequest(f"cannot ask Nova about server {server_id}: {describe(error)}") from None
        if _HOST not in server:
            raise InvalidRequest("Nova hides the host from this user; put a privileged account in [nova]")
        return server[_HOST] and str(server[_HOST])

    def _caller_auth(self, message: Message) -> BaseAuthPlugin:
        urls = [
            endpoint.get(f"{self._section.interface}URL")
            for service in message.caller("service_catalog") or ()
            if service.get("type") == "identity"
            for endpoint in service["endpoints"]
            if self._section.region_name in (None, "", endpoint.get("region"))
        ]
        url = self._section.token_auth_url or next(filter(None, urls), None)
        if not url:
            raise ValueError("the service catalog has no Keystone; set [nova] auth_type or token_auth_url")
        return identity.Token(url, message.caller("auth_token"), project_id=message.caller("project_id"))


def compute_for(conf: cfg.ConfigOpts, policy: VolumePolicy) -> Compute | None:
    """Return a Nova client, or None if no plugin needs to know the hosts of servers."""
    return Compute(conf) if Fact.SERVER_HOST in policy.needs else None

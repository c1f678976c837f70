"""Ask Neutron about a server's networks, for the routed-network and remote-managed-port prefilters."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

from keystoneauth1 import access, exceptions, service_token
from keystoneauth1.identity.access import AccessInfoPlugin
from keystoneauth1.plugin import BaseAuthPlugin
from oslo_config import cfg

from schedsvc.compute.query.prefilters import Networking
from schedsvc.compute.refusal import Refusal
from schedsvc.config import keystone
from schedsvc.engine import fields
from schedsvc.engine.text import describe, plain
from schedsvc.nova.placement.client import Placement
from schedsvc.nova.request import Call

_TIMEOUT_SECONDS = 30
_NOT_NETWORK_IDS = (None, "", "none", "auto")


class Neutron:
    """A Neutron client. It reads ports as the caller, and segments with the credentials in [neutron]."""

    def __init__(self, conf: cfg.ConfigOpts, placement: Placement) -> None:
        self.placement = placement
        self._client = keystone.client(conf, "neutron", _TIMEOUT_SECONDS)
        self._retries = conf.neutron.http_retries
        sends_token = conf.service_user.send_service_user_token
        self._service_user = keystone.account(conf, "service_user") if sends_token else None

    def networking(self, call: Call, routed: bool) -> Networking:
        """Look up the requested networks. Segments are read only if the `routed` prefilter is enabled."""
        path = "requested_networks"
        entries = fields.optional_sequence(call.spec.get(path), path)
        requested = [fields.optional_mapping(entry, path) for entry in entries]
        lookup = _NetworkLookup(self, call)
        try:
            ports = [lookup.port(entry["port_id"]) if entry.get("port_id") else {} for entry in requested]
            pairs = zip(requested, ports, strict=True)
            aggregates = [lookup.aggregates(network, port) for network, port in pairs] if routed else []
            remote_managed = any(port.get("binding:vnic_type") == "remote-managed" for port in ports)
            return Networking(aggregates, remote_managed)
        except (exceptions.ClientException, LookupError, TypeError, ValueError) as error:
            cause = f"cannot ask Neutron about the server's networks: {describe(error)}"
            raise Refusal.by_prefilter("neutron_unavailable", cause, "The networks cannot be read.") from None

    def get(self, path: str, call: Call, as_caller: bool = False) -> Any:
        auth = self._caller_auth(call) if as_caller and call.message.caller("auth_token") else None
        return self._client.get(
            f"{self._prefix(auth)}/{path}",
            auth=auth,
            global_request_id=call.request_id,
            connect_retries=self._retries,
            log=False,
        ).json()

    def _prefix(self, auth: BaseAuthPlugin | None) -> str:
        endpoint = self._client.get_endpoint(auth) or ""
        return "" if endpoint.rstrip("/").endswith("/v2.0") else "/v2.0"

    def _caller_auth(self, call: Call) -> BaseAuthPlugin:
        message = call.message
        token = {"id": message.caller("auth_token"), "expires": "9999-01-01T00:00:00Z"}
        catalog = message.caller("service_catalog") or []
        body: dict[str, object] = {"access": {"token": token, "serviceCatalog": catalog}}
        caller = AccessInfoPlugin(access.create(body=body, auth_token=token["id"]))
        if self._service_user:
            return service_token.ServiceTokenAuthWrapper(caller, self._service_user)
        return caller


class _NetworkLookup:
    def __init__(self, neutron: Neutron, call: Call) -> None:
        self._neutron = neutron
        self._call = call

    def port(self, port_id: object) -> dict[str, Any]:
        path = "ports/" + quote(fields.text(port_id, "requested_networks.port_id"), safe="")
        return dict(self._neutron.get(path, self._call, as_caller=True)["port"])

    @cached_property
    def _has_segments(self) -> bool:
        extensions = self._neutron.get("extensions", self._call)["extensions"]
        return any(extension["alias"] == "segment" for extension in extensions)

    def aggregates(self, requested: Mapping[str, object], port: Mapping[str, Any]) -> list[str]:
        """Return the aggregates of the network's segments, or of the one where the port has an address."""
        subnet = port["fixed_ips"][0]["subnet_id"] if port.get("fixed_ips") else None
        network = port.get("network_id") or requested.get("network_id")
        if (subnet is None and network in _NOT_NETWORK_IDS) or not self._has_segments:
            return []
        if subnet is not None:
            subnets = [self._neutron.get(f"subnets/{quote(subnet, safe='')}", self._call)["subnet"]]
        else:
            path = f"subnets?network_id={quote(str(network), safe='')}&fields=segment_id"
            subnets = self._neutron.get(path, self._call)["subnets"]
        aggregates: list[str] = []
        for segment in filter(None, (entry.get("segment_id") for entry in subnets)):
            uuids = self._neutron.placement.of_provider(quote(segment), "aggregates", self._call.request_id)
            if not uuids:
                kind = "subnet" if subnet else "network"
                fault = f"Aggregates not found for the {kind} {subnet or network}"
                cause = f"the network segment {plain(segment)} is in no aggregate in Placement"
                raise Refusal.by_prefilter("segment_has_no_aggregate", cause, fault)
            aggregates += uuids
        return aggregates

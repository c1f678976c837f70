"""TrustedFilter, and its client of the attestation service."""

import json
import logging
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar

import requests
from oslo_config import cfg

from schedsvc.compute.filters.base import HostFilter
from schedsvc.compute.host import Host
from schedsvc.compute.request import ComputeRequest
from schedsvc.engine.contracts import SKIP, Rejection
from schedsvc.engine.text import describe

LOG = logging.getLogger(__name__)

SPEC = "trust:trusted_host"
UNTRUSTED = "untrusted"

_TIMEOUT = 10
_PAUSE_AFTER_FAILURE = 5
_MAX_REPLY_BYTES = 16 << 20


def _age(vtime: object) -> float:
    """Return the seconds since the trust level was verified. Raise ValueError if `vtime` is not a time."""
    try:
        verified = datetime.fromisoformat(str(vtime))
    except ValueError:
        verified = datetime.strptime(str(vtime), "%c")
    return max(0.0, (datetime.now(UTC) - verified.replace(tzinfo=verified.tzinfo or UTC)).total_seconds())


class AttestationClient:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        url, server = settings["attestation_api_url"].rstrip("/"), settings["attestation_server"]
        if server and "://" not in url:
            url = f"https://{server}:{settings['attestation_port']}/{url.lstrip('/')}".rstrip("/")
        if not url.startswith("https://"):
            raise ValueError("set [trusted_computing] attestation_server, or an https:// attestation_api_url")
        self._url = f"{url}/PollHosts"
        self._ca_file = settings["attestation_server_ca_file"]
        if self._ca_file:
            ssl.create_default_context(cafile=self._ca_file)  # Fail at start-up if the file is invalid.
        blob = settings["attestation_auth_blob"]
        if blob and not (blob.isascii() and blob.isprintable() and blob == blob.strip()):
            raise ValueError("[trusted_computing] attestation_auth_blob is not one line of ASCII")
        self._headers = {"Accept": "application/json", **({"x-auth-blob": blob} if blob else {})}
        self._lifetime = settings["attestation_auth_timeout"]
        self._cache: dict[str, tuple[str, float]] = {}
        self._lock = threading.Lock()

    def levels(self, hosts: Sequence[str]) -> dict[str, str]:
        """Return each host's trust level. The lock lets concurrent requests share one call to the service."""
        with self._lock:
            now = time.monotonic()
            self._cache = {host: entry for host, entry in self._cache.items() if now < entry[1]}
            if stale := [host for host in hosts if host not in self._cache]:
                self._cache.update(self._poll(stale))
            return {host: self._cache[host][0] for host in hosts}

    def _poll(self, hosts: list[str]) -> dict[str, tuple[str, float]]:
        try:
            entries = self._post(hosts)
        except (OSError, ValueError, RecursionError) as error:
            LOG.warning("Attestation failed; treating %d hosts as untrusted: %s", len(hosts), describe(error))
            pause = min(self._lifetime, _PAUSE_AFTER_FAILURE)
            return dict.fromkeys(hosts, (UNTRUSTED, time.monotonic() + pause))
        until = time.monotonic() + self._lifetime
        levels = dict.fromkeys(hosts, (UNTRUSTED, until))
        for entry in entries:
            try:
                if entry["host_name"] in levels and isinstance(entry["trust_lvl"], str):
                    levels[entry["host_name"]] = entry["trust_lvl"], until - _age(entry["vtime"])
            except (KeyError, TypeError, ValueError):
                continue
        return levels

    def _post(self, hosts: list[str]) -> list[Any]:
        # Do not follow redirects, which would send the auth blob to another server.
        with requests.post(
            self._url,
            json={"hosts": hosts},
            headers=self._headers,
            verify=self._ca_file or True,
            timeout=_TIMEOUT,
            allow_redirects=False,
            stream=True,
        ) as reply:
            if not 200 <= reply.status_code < 300:
                raise ValueError(f"the service answered {reply.status_code}")
            body = bytearray()
            for chunk in reply.iter_content(1 << 16):
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise ValueError(f"the reply is over {_MAX_REPLY_BYTES} bytes")
        document = json.loads(body)
        if not (isinstance(document, dict) and isinstance(document.get("hosts"), list)):
            raise ValueError("the reply has no list of hosts")
        return list(document["hosts"])


class TrustedFilter(HostFilter):
    """Passes hosts whose trust level equals the flavor's `trust:trusted_host`. Unknown means untrusted."""

    once_per_request = True
    option_group = "trusted_computing"
    options: ClassVar = [
        cfg.StrOpt("attestation_server", help="The attestation service's host name."),
        cfg.PortOpt("attestation_port", default=8443, help="The attestation service's HTTPS port."),
        cfg.StrOpt("attestation_server_ca_file", help="The CA file, if the service's CA is not public."),
        cfg.StrOpt(
            "attestation_api_url",
            default="/OpenAttestationWebServices/V1.0",
            help="The API's path on that server, or its whole https:// URL.",
        ),
        cfg.StrOpt("attestation_auth_blob", secret=True, help="The value of the header x-auth-blob."),
        cfg.IntOpt("attestation_auth_timeout", default=60, min=0, help="Seconds to cache a trust level."),
    ]

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._attestation = AttestationClient(settings)

    def lookup(self, request: ComputeRequest) -> Callable[[Sequence[str]], object] | None:
        return self._attestation.levels if request.flavor.extra_specs.get(SPEC) else None

    def prepare(self, request: ComputeRequest) -> object:
        wanted = request.flavor.extra_specs.get(SPEC)
        return (wanted, request.gathered.get(self, {})) if wanted else SKIP

    def check(self, host: Host, prepared: tuple[str, Mapping[str, str]]) -> Rejection | None:
        wanted, levels = prepared
        found = levels.get(host.host, UNTRUSTED)
        return None if found == wanted else Rejection("wrong_trust_level", SPEC, wanted, found)

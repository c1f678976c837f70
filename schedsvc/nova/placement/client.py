"""Placement's HTTP API."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from keystoneauth1 import exceptions
from oslo_config import cfg

from schedsvc.config import keystone
from schedsvc.config.loading import ConfigError
from schedsvc.engine.text import describe, plain
from schedsvc.nova import wire
from schedsvc.service.dependencies import Dependency

LOG = logging.getLogger(__name__)

Allocations = Mapping[str, Mapping[str, int]]
"""Amounts, by provider and resource class."""
JsonHook = Callable[[dict[str, Any]], Any]
"""A hook that gets each JSON object as it is parsed, and returns what to keep of it."""

_TIMEOUT_SECONDS = 30
_QUERY_SECONDS = 120
_START_SECONDS = 5
_IDLE_SECONDS = 10
_TRIVIAL_PATH = "/resource_classes/VCPU"
_SECONDS_PER_CONSUMER = 0.1
_OF_A_PROVIDER = ("resource_providers", "uuid", "root_provider_uuid", "generation")
_HEADERS = {"OpenStack-API-Version": f"placement {wire.PLACEMENT_VERSION}", "Accept": "application/json"}
# From 1.15, listing providers fails with HTTP 500 if some have no timestamps, as after an import by SQL.
_UNFILTERED_LIST_HEADERS = {"OpenStack-API-Version": "placement 1.14"}
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_REQUEST_ID = re.compile(f"req-{_UUID.pattern}")


class Unavailable(Exception):
    """No usable response came. A write may or may not have happened."""


class ServerError(Unavailable):
    """Placement or its proxy answered with a 5xx status, as it does while its database fails over."""


class WrongVersion(Unavailable):
    """Placement does not serve the version of its API that we speak."""


class Refused(Exception):
    """Placement rejected the request, and changed nothing."""

    def __init__(self, status: int, detail: str, code: str) -> None:
        super().__init__(plain(detail, 400))
        self.status = status
        self.uuids = set(_UUID.findall(detail))
        self.consumer_changed = "consumer generation conflict" in detail
        self.consumer_is_empty = self.consumer_changed and "expected 0 but got" in detail
        """Placement has made the consumer, and has not written its allocations."""
        self.worth_repeating = code == "placement.concurrent_update" and not self.consumer_changed


@dataclass(frozen=True, slots=True)
class ConsumerAllocations:
    """The allocations that Placement has for one consumer."""

    allocations: Allocations
    generation: int | None = None


@contextmanager
def reading_response(listed: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Unavailable(f"its list of {listed} cannot be read") from None


def amounts(allocations: Mapping[str, Any]) -> Allocations:
    return {provider: entry["resources"] for provider, entry in allocations.items()}


def consumer(allocations: Allocations, generation: int | None, owner: Mapping[str, Any]) -> dict[str, Any]:
    """Build one consumer's part of POST /allocations. `owner` has `project_id` and `user_id`."""
    body = {provider: {"resources": resources} for provider, resources in allocations.items()}
    return {"allocations": body, "consumer_generation": generation, **owner}


class Placement:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        if not (conf.placement.auth_type or conf.placement.auth_section):
            raise ConfigError("[placement] auth_type is not set")
        self._given_timeout: float | None = conf.placement.timeout
        self._client = keystone.client(conf, "placement", _TIMEOUT_SECONDS)
        self.health = Dependency("placement", "Placement")

    def _send(self, method: str, path: str, request_id: str | None = None, **options: Any) -> Any:
        try:
            with self.health.waiting(f"no answer to {method} {path.partition('?')[0]}"):
                body = self._request(method, path, request_id, **options)
        except Unavailable as error:
            self.health.failed(str(error))
            raise
        except Refused:
            self.health.answered()
            raise
        self.health.answered()
        return body

    def _request(
        self, method: str, path: str, request_id: str | None, hook: JsonHook | None = None, **options: Any
    ) -> Any:
        headers = _HEADERS | options.pop("headers", {})
        if request_id and _REQUEST_ID.fullmatch(request_id):
            headers["X-Openstack-Request-Id"] = request_id
        try:
            reply = self._client.request(path, method, headers=headers, raise_exc=False, log=False, **options)
        except exceptions.ClientException as error:
            raise Unavailable(describe(error)) from error
        failure = ServerError if (status := reply.status_code) >= 500 else Unavailable
        try:
            if reply.ok:
                return reply.json(object_hook=hook) if reply.content else None
            problem = reply.json()["errors"][0]
            # The first paragraph only explains the status code.
            detail = " ".join(str(problem["detail"]).split("\n\n", 1)[-1].split())
        except (ValueError, LookupError, TypeError):
            raise failure(f"HTTP {status}, with a body that is not Placement's") from None
        if status in (400, 404, 409):
            raise Refused(status, detail, str(problem.get("code")))
        raise (WrongVersion if status == 406 else failure)(f"HTTP {status}: {plain(detail)}")

    def get(self, path: str, request_id: str | None = None, **options: Any) -> Any:
        try:
            return self._send("GET", path, request_id, **options)
        except Unavailable as error:
            # The server may have closed an idle connection just as we used it.
            if not isinstance(error.__cause__, exceptions.ConnectFailure):
                raise
        return self._send("GET", path, request_id, **options)

    def check_health(self) -> None:
        """Send a trivial request if idle, so that /readyz shows when Placement goes down or comes back."""
        if not self.health.ready or self.health.seconds_since_answer > _IDLE_SECONDS:
            with suppress(Unavailable, Refused):
                self.get(_TRIVIAL_PATH)

    def check_account(self) -> None:
        """Wrong credentials stop start-up, as they do stock's. An outage does not."""
        try:
            self._send("GET", _TRIVIAL_PATH, timeout=_START_SECONDS)
        except WrongVersion as error:
            raise ConfigError(f"Placement does not serve version {wire.PLACEMENT_VERSION}: {error}") from None
        except (Unavailable, Refused) as error:
            if isinstance(error.__cause__, exceptions.Unauthorized | exceptions.MissingAuthPlugin):
                raise ConfigError(f"[placement]: Keystone refuses the account: {error}") from None
            LOG.warning("Placement does not answer, so nothing can be placed yet: %s", error)

    def candidates(self, query: str, request_id: str | None = None, hook: JsonHook | None = None) -> Any:
        timeout = self._given_timeout or _QUERY_SECONDS
        return self.get(f"/allocation_candidates?{query}", request_id, hook=hook, timeout=timeout)

    def providers(self, query: str, request_id: str | None = None) -> set[str]:
        return {each["uuid"] for each in self.list_providers(query, request_id)}

    def list_providers(self, query: str = "", request_id: str | None = None) -> list[dict[str, Any]]:
        """Return each provider's `uuid`, `root_provider_uuid` and `generation`."""

        def without_links(found: dict[str, Any]) -> Any:
            return {key: found[key] for key in _OF_A_PROVIDER if key in found}

        path = f"/resource_providers?{query}".rstrip("?")
        headers = {} if query else _UNFILTERED_LIST_HEADERS
        body = self.get(path, request_id, hook=without_links, headers=headers)
        return list(body["resource_providers"])

    def traits(self) -> set[str]:
        return set(self.get("/traits")["traits"])

    def classes(self) -> set[str]:
        return {each["name"] for each in self.get("/resource_classes")["resource_classes"]}

    def of_provider(self, provider: str, what: str, request_id: str | None = None) -> frozenset[str] | None:
        """Return a provider's `traits` or `aggregates`, or None if there is no such provider."""
        try:
            return frozenset(self.get(f"/resource_providers/{provider}/{what}", request_id)[what])
        except Refused:
            return None

    def allocations_of(self, server: str, request_id: str | None = None) -> ConsumerAllocations:
        body = self.get(f"/allocations/{server}", request_id)
        return ConsumerAllocations(amounts(body["allocations"]), body.get("consumer_generation"))

    def has_empty_consumer(self, server: str, owner: Mapping[str, str]) -> bool:
        """Only a refused write shows one. No consumer has a negative generation, so this changes nothing."""
        try:
            self.write({server: consumer({}, -1, owner)})
        except Refused as refusal:
            return refusal.consumer_is_empty
        return False

    def write_timeout(self, consumers: int) -> float:
        return (self._given_timeout or _TIMEOUT_SECONDS) + _SECONDS_PER_CONSUMER * consumers

    def write(self, consumers: Mapping[str, Any], request_id: str | None = None) -> None:
        """Write the allocations of these consumers atomically."""
        timeout = self.write_timeout(len(consumers))
        self._send("POST", "/allocations", request_id, json=consumers, timeout=timeout)

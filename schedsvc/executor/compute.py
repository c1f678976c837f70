"""Move servers through Nova's API."""

from collections import Counter
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from schedsvc.engine.text import plain
from schedsvc.executor.api import Activity, Api, ApiError, Observation, ServiceState
from schedsvc.planner.cloud import Method
from schedsvc.planner.plan import Move

_STATUSES = {Method.LIVE: ("ACTIVE", "PAUSED"), Method.COLD: ("ACTIVE", "SHUTOFF")}
_MIGRATION_TASKS = ("migrating", "resize_")
_ENDING = ("running", "post-migrating", "confirming")
_PLACEMENT_VERSION, _EVENT_DETAILS_VERSION = "1.36", "2.84"


def _path(move: Move) -> str:
    return f"/servers/{quote(move.id, safe='')}"


def _objection(move: Move, server: Any) -> str | None:
    flavor = server["flavor"].get("original_name")
    if task := server["OS-EXT-STS:task_state"]:
        return f"its task state is {plain(task)}"
    if server["status"] not in _STATUSES[move.method or Method.LIVE]:
        return f"its status is {plain(server['status'])}"
    if server["locked"] and not move.locked:
        return "it is locked"
    if move.request and flavor != move.request:
        return f"it has been resized to {plain(flavor)}"
    return None


class ComputeApi(Api):
    resident_noun, proxy_name = "server", "compute"
    # From 2.68 on, a migration has no `force`, and a named host always goes through the scheduler.
    microversion = "2.68"
    can_choose_destination = True

    def service_of(self, host: str) -> str:
        return host.partition("/")[0]

    def api_name(self, host: str) -> str:
        return self.service_of(host)

    def observe(self, move: Move) -> Observation:
        if (server := self._find(_path(move), "server")) is None or server["status"] == "SOFT_DELETED":
            return Observation(Activity.DELETED)
        if "OS-EXT-SRV-ATTR:host" not in server:
            raise ApiError(
                f"Nova does not show the host of {plain(move.id)}; is its cell down, or are you no admin?"
            )
        host, task = server["OS-EXT-SRV-ATTR:host"] or "no host", server["OS-EXT-STS:task_state"] or ""
        if task.startswith(_MIGRATION_TASKS) or (
            host != self.api_name(move.source) and self._is_ending(move)
        ):
            return Observation(Activity.MIGRATING, host)
        if server["status"] == "BUILD":
            return Observation(Activity.BUILDING, host, "it is still being built")
        activity = Activity.AWAITING_CONFIRMATION if server["status"] == "VERIFY_RESIZE" else Activity.IDLE
        return Observation(activity, host, _objection(move, server))

    def _is_ending(self, move: Move) -> bool:
        """A server shows its new host before the migration has released the old one."""
        migrations = self._call("GET", "/os-migrations", params={"instance_uuid": move.id})["migrations"]
        return bool(migrations) and max(migrations, key=lambda each: each["id"])["status"] in _ENDING

    def _placement(self, path: str) -> Any:
        return self._call("GET", path, proxy="placement", microversion=_PLACEMENT_VERSION)

    def _providers(self, host: str) -> list[str]:
        """Return the path in Placement of each of the host's compute nodes."""
        name = self.api_name(host)
        search = {"hypervisor_hostname_pattern": name.partition(".")[0]}
        nodes = self._call("GET", "/os-hypervisors/detail", params=search)["hypervisors"]
        return [f"/resource_providers/{node['id']}" for node in nodes if node["service"]["host"] == name]

    def lack_of_room(self, move: Move) -> str | None:
        # The scheduler checks this too, so an account that may not read Placement loses only this message.
        with suppress(ApiError):
            room, needed = Counter[str](), Counter[str]()
            for path in self._providers(move.destination):
                used = self._placement(f"{path}/usages")["usages"]
                for resource, each in self._placement(f"{path}/inventories")["inventories"].items():
                    capacity = int((each["total"] - each["reserved"]) * each["allocation_ratio"])
                    room[resource] += max(capacity - used.get(resource, 0), 0)
            for held in self._placement(f"/allocations/{quote(move.id, safe='')}")["allocations"].values():
                needed.update(held["resources"])
            for name in ("VCPU", "PCPU", "MEMORY_MB"):
                if name in room and needed[name] > (free := room[name]):
                    return (
                        f"{plain(move.destination)} has {free:,} {name} free, and it needs {needed[name]:,}"
                    )
        return None

    def start(self, move: Move) -> None:
        host = self.api_name(move.destination) or None
        live = {"os-migrateLive": {"host": host, "block_migration": "auto"}}
        self._call(
            "POST",
            f"{_path(move)}/action",
            {"migrate": {"host": host}} if move.method is Method.COLD else live,
        )

    def confirm(self, move: Move) -> None:
        self._call("POST", f"{_path(move)}/action", {"confirmResize": None})

    def why_failed(self, move: Move) -> str:
        with suppress(ApiError):
            actions = self._call("GET", path := f"{_path(move)}/os-instance-actions")["instanceActions"]
            for request in [each["request_id"] for each in actions if "migrat" in each["action"]][:1]:
                action = self._call("GET", f"{path}/{request}", microversion=_EVENT_DETAILS_VERSION)
                details = (event.get("details") for event in action["instanceAction"].get("events", ()))
                cause = plain(next(filter(None, details), "Nova gives no cause")).rstrip(". ")
                return f"{cause}; search Nova's logs for {request}"
        return f"see `openstack server event list {plain(move.id)}`"

    def residents_on(self, host: str) -> list[str]:
        params = {"all_tenants": "1", "host": self.api_name(host)}
        ids = [server["id"] for server in self._call("GET", "/servers", params=params)["servers"]]
        # A server that was scheduled just before the service was disabled has an allocation, but no host yet.
        with suppress(ApiError):
            for path in self._providers(host):
                for consumer in self._placement(f"{path}/allocations")["allocations"].keys() - set(ids):
                    server = self._find(f"/servers/{consumer}", "server")
                    ids += [consumer] if server and server["status"] == "BUILD" else []
        return ids

    def _service(self, service: str) -> Any:
        params = {"binary": "nova-compute", "host": service}
        return next(iter(self._call("GET", "/os-services", params=params)["services"]), None)

    def service_state(self, service: str) -> ServiceState | None:
        if (found := self._service(service)) is None:
            return None
        return ServiceState(
            found["state"] == "up", found["status"] != "enabled", found["disabled_reason"] or ""
        )

    def set_service(self, service: str, disabled_reason: str | None) -> None:
        disabled = {"status": "disabled", "disabled_reason": disabled_reason}
        self._call(
            "PUT",
            f"/os-services/{self._service(service)['id']}",
            disabled if disabled_reason else {"status": "enabled"},
        )

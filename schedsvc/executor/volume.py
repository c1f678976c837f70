"""Move volumes through Cinder's API."""

from typing import Any
from urllib.parse import quote

from schedsvc.engine.text import plain
from schedsvc.executor.api import REASON_PREFIX, Activity, Api, Observation, ServiceState
from schedsvc.planner.plan import Move
from schedsvc.volume.names import backend_of

_MIGRATING = ("starting", "migrating", "completing")


def _path(move: Move) -> str:
    return f"/volumes/{quote(move.id, safe='')}"


class VolumeApi(Api):
    resident_noun, proxy_name = "volume", "block_storage"
    # From 3.61 on, a volume shows its cluster.
    microversion = "3.61"

    def service_of(self, host: str) -> str:
        return backend_of(host)

    def observe(self, move: Move) -> Observation:
        if (volume := self._find(_path(move), "volume")) is None:
            return Observation(Activity.DELETED)
        host = volume.get("cluster_name") or volume.get("os-vol-host-attr:host") or "no pool"
        if volume.get("migration_status") in _MIGRATING:
            return Observation(Activity.MIGRATING, host)
        can_move = volume["status"] in ("available", "in-use")
        return Observation(
            Activity.IDLE, host, None if can_move else f"its status is {plain(volume['status'])}"
        )

    def _members(self, backend: str) -> list[Any]:
        """Return the backend's service, or the services of the cluster with that name."""
        services = self._call("GET", "/os-services", params={"binary": "cinder-volume"})["services"]
        return [each for each in services if backend == (each.get("cluster") or each["host"])]

    def _is_cluster(self, pool: str) -> bool:
        return any(each.get("cluster") for each in self._members(backend_of(pool)))

    def start(self, move: Move) -> None:
        key = "cluster" if self._is_cluster(move.destination) else "host"
        self._call("POST", f"{_path(move)}/action", {"os-migrate_volume": {key: move.destination}})

    def why_failed(self, move: Move) -> str:
        backend = plain(backend_of(move.source))
        return f"see `schedsvc explain {plain(move.id)}`, and the log of cinder-volume for {backend}"

    def residents_on(self, host: str) -> list[str]:
        params = {"all_tenants": "1", "cluster_name" if self._is_cluster(host) else "host": host}
        return [volume["id"] for volume in self._call("GET", "/volumes", params=params)["volumes"]]

    def service_state(self, service: str) -> ServiceState | None:
        if not (members := self._members(service)):
            return None
        enabled = [each for each in members if each["status"] == "enabled"]
        is_up = any(each["state"] == "up" for each in enabled or members)
        reasons = [each.get("disabled_reason") or "" for each in members]
        return ServiceState(
            is_up, not enabled, max(reasons, key=lambda reason: reason.startswith(REASON_PREFIX))
        )

    def set_service(self, service: str, disabled_reason: str | None) -> None:
        members = self._members(service)
        # A member that the operator disabled keeps its own reason, and so stays disabled afterwards.
        ours = [each for each in members if (each.get("disabled_reason") or "").startswith(REASON_PREFIX)]
        for member in [each for each in members if each["status"] == "enabled"] if disabled_reason else ours:
            body = {"binary": "cinder-volume", "host": member["host"]}
            if disabled_reason:
                self._call(
                    "PUT", "/os-services/disable-log-reason", {**body, "disabled_reason": disabled_reason}
                )
            else:
                self._call("PUT", "/os-services/enable", body)

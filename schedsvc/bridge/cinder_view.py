"""A request as Cinder's `filter_properties`, and pools as its `PoolState`."""

import copy
from collections.abc import Mapping
from typing import Any

from cinder import context as cinder_context
from cinder.objects.base import CinderObjectSerializer
from cinder.scheduler.host_manager import PoolState
from oslo_serialization import jsonutils

from schedsvc.volume.attributes import attribute
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

_CALLER = (
    *("user_id", "project_id", "project_name", "roles", "auth_token", "service_catalog"),
    *("request_id", "global_request_id", "remote_address", "timestamp", "quota_class"),
)
_OUR_FIGURES = (
    *("total_capacity_gb", "free_capacity_gb", "allocated_capacity_gb", "provisioned_capacity_gb"),
    *("reserved_percentage", "max_over_subscription_ratio"),
)
_FROM_THE_VOLUME = ("size", "availability_zone", "user_id", "metadata", "qos_specs")


def _context(request: VolumeRequest) -> Any:
    """The caller's, where there is one; otherwise an ordinary member of the volume's project."""
    sent = {key.removeprefix("_context_"): value for key, value in request.origin.get("context", {}).items()}
    known = sent or {key: request.properties.get(key) for key in ("user_id", "project_id")}
    return cinder_context.RequestContext(
        is_admin=bool(known.get("is_admin")),
        user_domain_id=known.get("user_domain"),
        project_domain_id=known.get("project_domain"),
        overwrite=False,
        **{key: copy.deepcopy(known.get(key)) for key in _CALLER},
    )


def _described(request: VolumeRequest) -> dict[str, Any]:
    """For a request that did not come from Cinder."""
    return {
        "request_spec": {
            "volume_properties": {"size": request.size, **request.properties},
            "volume_type": {**request.volume_type, "extra_specs": dict(request.extra_specs)},
            "availability_zones": list(request.availability_zones),
        },
        "filter_properties": {"scheduler_hints": dict(request.hints)},
    }


def _retry(given: Mapping[str, Any], request: VolumeRequest) -> dict[str, Any]:
    earlier = given.get("retry") or {"backends": list(request.tried), "hosts": list(request.tried)}
    return {**earlier, "num_attempts": earlier.get("num_attempts", 0) + 1}


def _filter_properties(request: VolumeRequest) -> dict[str, Any]:
    context = _context(request)
    sent = request.origin if "request_spec" in request.origin else _described(request)
    spec, given = (
        CinderObjectSerializer().deserialize_entity(context, copy.deepcopy(sent[key]))
        for key in ("request_spec", "filter_properties")
    )
    if request.operation != "create_volume":  # The one that Cinder leaves unnamed.
        spec["operation"] = request.operation
    volume, volume_type = spec["volume_properties"], spec.get("volume_type") or {}
    properties = {
        **given,
        **{key: volume.get(key) for key in _FROM_THE_VOLUME},
        "context": context,
        "request_spec": {"volume_id": None, **jsonutils.to_primitive(spec)},
        "config_options": request.config_options,
        "volume_type": volume_type,
        "resource_type": volume_type,
        "retry": _retry(given, request),
    }
    if group_type := spec.get("group_type"):
        properties.update(group_type=group_type, resource_type=group_type)
    if request.operation == "extend_volume":
        properties["new_size"] = volume["size"] + request.size
    if request.current_pool is not None:
        properties["vol_exists_on"] = request.current_pool
    return properties


class CinderView:
    def __init__(self, request: VolumeRequest) -> None:
        self.request = request
        self.spec = _filter_properties(request)
        self._states: dict[str, tuple[Pool, Any]] = {}

    def state(self, pool: Pool) -> Any:
        known, state = self._states.get(pool.name, (None, None))
        if known is not pool:
            service, capabilities = pool.service, {**pool.capabilities, "timestamp": pool.reported_at}
            state = PoolState(service.host, service.cluster_name, capabilities, pool.pool_name)
            state.update_from_volume_capability(capabilities, attribute(pool, "service"))
            # Ours count the work in flight.
            vars(state).update({name: getattr(pool, name) for name in _OUR_FIGURES})
            self._states[pool.name] = (pool, state)
        return state

    def terms(self, pool: Pool) -> None:
        return None


_latest: list[CinderView] = []


def view_of(request: VolumeRequest) -> CinderView:
    """One for all the site's plugins, so that what a filter notes in it is there for a weigher."""
    if not _latest or _latest[0].request is not request:
        _latest[:] = [CinderView(request)]
    return _latest[0]

"""Convert a request to Cinder's `filter_properties`, and pools to its `PoolState`."""

import copy
from collections.abc import Mapping
from typing import Any

from cinder import context as cinder_context
from cinder.objects.base import CinderObjectSerializer
from cinder.scheduler.host_manager import PoolState
from oslo_serialization import jsonutils

from schedsvc.volume.attributes import CAPACITY_FIELDS, attribute
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

_CALLER_FIELDS = ("user_id", "project_id", "project_name", "roles", "auth_token", "service_catalog")
_CALL_FIELDS = ("request_id", "global_request_id", "remote_address", "timestamp", "quota_class")
_VOLUME_FIELDS = ("size", "availability_zone", "user_id", "metadata", "qos_specs")


def _context(request: VolumeRequest) -> cinder_context.RequestContext:
    """Return the caller's context or, without one, that of an ordinary member of the volume's project."""
    sent = {key.removeprefix("_context_"): value for key, value in request.origin.get("context", {}).items()}
    known = sent or {key: request.properties.get(key) for key in ("user_id", "project_id")}
    return cinder_context.RequestContext(
        is_admin=bool(known.get("is_admin")),
        user_domain_id=known.get("user_domain"),
        project_domain_id=known.get("project_domain"),
        overwrite=False,
        **{key: copy.deepcopy(known.get(key)) for key in _CALLER_FIELDS + _CALL_FIELDS},
    )


def _build_arguments(request: VolumeRequest) -> dict[str, object]:
    """Build Cinder's RPC arguments for a request that did not come from Cinder."""
    return {
        "request_spec": {
            "volume_properties": {"size": request.size, **request.properties},
            "volume_type": {**request.volume_type, "extra_specs": dict(request.extra_specs)},
            "availability_zones": list(request.availability_zones),
        },
        "filter_properties": {"scheduler_hints": dict(request.hints)},
    }


def _retry(sent_properties: Mapping[str, Any], request: VolumeRequest) -> dict[str, object]:
    earlier = sent_properties.get("retry") or {"backends": list(request.tried), "hosts": list(request.tried)}
    return {**earlier, "num_attempts": earlier.get("num_attempts", 0) + 1}


def _filter_properties(request: VolumeRequest) -> dict[str, object]:
    context = _context(request)
    sent = request.origin if "request_spec" in request.origin else _build_arguments(request)
    spec, sent_properties = (
        CinderObjectSerializer().deserialize_entity(context, copy.deepcopy(sent[key]))
        for key in ("request_spec", "filter_properties")
    )
    if request.operation != "create_volume":  # Cinder sets no operation for a create.
        spec["operation"] = request.operation
    volume, volume_type = spec["volume_properties"], spec.get("volume_type") or {}
    properties = {
        **sent_properties,
        **{key: volume.get(key) for key in _VOLUME_FIELDS},
        "context": context,
        "request_spec": {"volume_id": None, **jsonutils.to_primitive(spec)},
        "config_options": request.config_options,
        "volume_type": volume_type,
        "resource_type": volume_type,
        "retry": _retry(sent_properties, request),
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
        self.spec: object = _filter_properties(request)
        self._states: dict[str, tuple[Pool, PoolState]] = {}

    def state(self, pool: Pool) -> PoolState:
        known, state = self._states.get(pool.name, (None, None))
        if known is not pool:
            service, capabilities = pool.service, {**pool.capabilities, "timestamp": pool.reported_at}
            state = PoolState(service.host, service.cluster_name, capabilities, pool.pool_name)
            state.update_from_volume_capability(capabilities, attribute(pool, "service"))
            # Our capacity values include pending claims.
            vars(state).update({name: getattr(pool, name) for name in CAPACITY_FIELDS})
            self._states[pool.name] = (pool, state)
        return state

    def terms(self, pool: Pool) -> None:
        return None


_latest: list[CinderView] = []


def view_of(request: VolumeRequest) -> CinderView:
    """Return the request's view, which all site plugins share so that a weigher sees a filter's changes."""
    if not _latest or _latest[0].request is not request:
        _latest[:] = [CinderView(request)]
    return _latest[0]

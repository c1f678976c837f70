"""Aggregates and servers as Nova's objects. A field that we do not keep is fetched if a plugin reads it."""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from nova import context as nova_context
from nova import exception, objects

from schedsvc.compute.host import Aggregate, Host

_FRESH_SECONDS = 60

_servers: dict[str, tuple[float, dict[str, Any]]] = {}


def _completed_by(partial: Any, fetch: Callable[[], Any]) -> Any:
    whole = cache(fetch)
    partial.obj_load_attr = lambda name: setattr(partial, name, getattr(whole(), name))
    return partial


def aggregate(ours: Aggregate, context: Any) -> Any:
    known = objects.Aggregate(context, id=ours.id, name=ours.name, metadata=dict(ours.metadata))
    if ours.uuid:
        known.uuid = ours.uuid
    return _completed_by(known, lambda: objects.Aggregate.get_by_id(context, ours.id))


def _fetch_server(host: Host, uuid: str, context: Any) -> Any:
    """A plugin that reads one server of a host reads them all, so they come in one query and are kept."""
    read_at, known = _servers.get(host.host, (-math.inf, {}))
    fresh = time.monotonic() < read_at + _FRESH_SECONDS
    if fresh and uuid in known:
        return known[uuid]
    with nova_context.target_cell(context, objects.CellMapping.get_by_uuid(context, host.cell)) as cell:
        if not fresh:
            known = {each.uuid: each for each in objects.InstanceList.get_by_host(cell, host.host)}
            _servers[host.host] = (time.monotonic(), known)
        if uuid not in known:
            # In this order, because a new server leaves the API database only after it has entered a cell.
            try:
                known[uuid] = objects.BuildRequest.get_by_instance_uuid(context, uuid).instance
            except exception.BuildRequestNotFound:
                known[uuid] = objects.Instance.get_by_uuid(cell.elevated(read_deleted="yes"), uuid)
    return known[uuid]


def server(host: Host, uuid: str, flavor_id: object, context: Any) -> Any:
    known = objects.Instance(context, uuid=uuid, host=host.host)
    if isinstance(flavor_id, int):
        known.instance_type_id = flavor_id
    return _completed_by(known, lambda: _fetch_server(host, uuid, context))

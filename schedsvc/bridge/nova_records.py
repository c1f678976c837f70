"""Convert aggregates and servers to Nova's objects. Fields that we do not cache are loaded on access."""

import math
import time
from collections.abc import Callable
from functools import cache

from nova import exception, objects
from nova.context import RequestContext, target_cell
from nova.objects.base import NovaObject

from schedsvc.compute.host import Aggregate, Host

_CACHE_SECONDS = 60

_servers: dict[str, tuple[float, dict[str, objects.Instance]]] = {}


def _with_lazy_load(partial: NovaObject, fetch: Callable[[], NovaObject]) -> NovaObject:
    load = cache(fetch)
    partial.obj_load_attr = lambda name: setattr(partial, name, getattr(load(), name))
    return partial


def aggregate(source: Aggregate, context: RequestContext) -> objects.Aggregate:
    known = objects.Aggregate(context, id=source.id, name=source.name, metadata=dict(source.metadata))
    if source.uuid:
        known.uuid = source.uuid
    return _with_lazy_load(known, lambda: objects.Aggregate.get_by_id(context, source.id))


def _fetch_server(host: Host, uuid: str, context: RequestContext) -> objects.Instance:
    """Load a server. Plugins tend to read all of a host's servers, so those are cached together."""
    read_at, known = _servers.get(host.host, (-math.inf, {}))
    fresh = time.monotonic() < read_at + _CACHE_SECONDS
    if fresh and uuid in known:
        return known[uuid]
    with target_cell(context, objects.CellMapping.get_by_uuid(context, host.cell)) as cell:
        if not fresh:
            known = {
                instance.uuid: instance for instance in objects.InstanceList.get_by_host(cell, host.host)
            }
            _servers[host.host] = (time.monotonic(), known)
        if uuid not in known:
            # In this order, because a new server leaves the API database only after it has entered a cell.
            try:
                known[uuid] = objects.BuildRequest.get_by_instance_uuid(context, uuid).instance
            except exception.BuildRequestNotFound:
                known[uuid] = objects.Instance.get_by_uuid(cell.elevated(read_deleted="yes"), uuid)
    return known[uuid]


def server(host: Host, uuid: str, flavor_id: object, context: RequestContext) -> objects.Instance:
    known = objects.Instance(context, uuid=uuid, host=host.host)
    if isinstance(flavor_id, int):
        known.instance_type_id = flavor_id
    return _with_lazy_load(known, lambda: _fetch_server(host, uuid, context))

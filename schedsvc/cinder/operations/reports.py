"""update_service_capabilities, notify_service_capabilities and get_pools."""

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from oslo_utils.strutils import bool_from_string

from schedsvc.cinder import usage
from schedsvc.cinder.cycle import Cycle
from schedsvc.cinder.db import lookups
from schedsvc.cinder.operations.base import CinderOperation
from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted
from schedsvc.rpc.sending import admin_context
from schedsvc.service.operation import Done
from schedsvc.store.reports import Arrival
from schedsvc.volume import specs
from schedsvc.volume.reports import MAX_NAME
from schedsvc.volume.request import VolumeRequest

LOG = logging.getLogger(__name__)


class _Report(CinderOperation):
    def decode(self) -> None:
        args = self.message.args
        self.service = args.get("service_name")
        self.sender = specs.name(args.get("host") or args.get("backend"), "host")
        self.backend = specs.name(args.get("cluster_name") or self.sender, "cluster_name")
        if len(self.backend) > MAX_NAME or not self.backend.isprintable():
            raise InvalidRequest(f"{quoted(self.backend)} cannot be the name of a backend")
        self.capabilities = {} if args.get("capabilities") is None else args["capabilities"]
        self.stamp = self._read_stamp(args.get("timestamp")) or self.message.received_at
        self.series = self.message.method, str(self.service), self.backend, self.sender

    def _read_stamp(self, text: object) -> datetime | None:
        with suppress(fields.BadField):
            if (stamp := fields.timestamp(text or None, "timestamp")) is None or 1970 <= stamp.year < 9999:
                return stamp
        LOG.warning("Backend %s sent bad timestamp %s; using the arrival time", self.backend, quoted(text))
        return None


class UpdateServiceCapabilities(_Report):
    def arrival(self, overlap: timedelta) -> Arrival:
        whose = (str(self.service), self.backend, self.sender, self.message.id)
        return Arrival(*whose, self.capabilities, self.stamp, self.message.received_at, overlap)

    def schedule(self, cycle: Cycle) -> Done:
        arrival = self.arrival(cycle.settings.report_overlap)
        if arrival.service not in ("volume", "backup") or not cycle.state.ledger.reports.is_new(arrival):
            return Done()
        claims = cycle.claims.on_backend(arrival.service, self.backend)
        # A backend reports after a delete, which is when claims on the deleted volume can go.
        cycle.review(claims)
        if arrival.service == "volume" and self.backend != self.sender:
            counted = usage.with_cluster_allocation(cycle, self.backend, self.capabilities)
            arrival = replace(arrival, capabilities=counted)
        with usage.finishing_claims_shown(cycle, claims):
            cycle.state.ledger.accept(cycle.db, arrival)
        LOG.debug("Stored the %s report of %s", arrival.service, self.backend)
        return Done()


class NotifyServiceCapabilities(_Report):
    def schedule(self, cycle: Cycle) -> Done:
        wanted = self.service == "volume" and cycle.state.publisher.notifying
        return Done(after_commit=[partial(self._notify, cycle)] if wanted else [])

    def _notify(self, cycle: Cycle) -> None:
        state, ratio = cycle.state, cycle.settings.default_ratio
        for event, payload in state.capacity_events.build(self.backend, self.capabilities, self.stamp, ratio):
            state.publisher.notify(admin_context(), "info", "capacity", event, payload)


def _matches(reported: object, wanted: object) -> bool:
    """Compare a capability with a filter's value, which comes from a URL and so is usually text."""
    if reported is None or isinstance(wanted, type(reported)):
        return wanted == reported
    return (
        reported == bool_from_string(wanted) if isinstance(reported, bool) else str(wanted) == str(reported)
    )


class GetPools(CinderOperation):
    def schedule(self, cycle: Cycle) -> Done:
        filters = dict(specs.fields(self.message.args.get("filters"), "filters", optional=True))
        name, type_name = filters.pop("name", None), filters.pop("volume_type", None)
        pools = cycle.pool_cache.fleet.hosts()
        if name:
            pools = pools.where(pools.named([str(name)]))
        if type_name:
            volume_type = lookups.volume_type(cycle.db, str(type_name))
            request = VolumeRequest(
                0,
                "get_pools",
                volume_type=volume_type,
                extra_specs=volume_type["extra_specs"],
                properties={"size": 0},
                config_options=cycle.settings.json_config.read(),
                origin={"context": self.message.context},
            )
            pools = cycle.settings.policy.screen(pools, request).hosts
        listed = [
            {"name": pool.name, "capabilities": pool.capabilities}
            for pool in pools
            if all(_matches(pool.capabilities.get(key), wanted) for key, wanted in filters.items())
        ]
        return Done(self.message.reply(listed))

"""Fail the volumes that cinder-scheduler took and never placed, as it would itself at its next start."""

import logging

from schedsvc.cinder import cycle, wire
from schedsvc.cinder.db import workers
from schedsvc.cinder.state import State
from schedsvc.engine.text import describe
from schedsvc.rpc import rabbit
from schedsvc.rpc.rabbit import Transport

LOG = logging.getLogger(__name__)


def clean_up(state: State, transport: Transport, host: str) -> None:
    """Do nothing if a live scheduler may share our `host`, and so our service row."""
    with cycle.begin(state) as current:
        abandoned = workers.lost_by_stock(current.service_id())
        if not workers.any_match(current.db, abandoned):
            return
    if _host_may_be_shared(transport, host):
        return
    with cycle.begin(state) as current:
        lost = workers.clean_up(current.db, abandoned, current.now)
    if lost:
        LOG.warning("Set %d volumes to error that cinder-scheduler took and never placed", len(lost))


def _host_may_be_shared(transport: Transport, host: str) -> bool:
    for broker, address in enumerate(rabbit.addresses(transport)):
        try:
            return bool(rabbit.count_consumers(transport, broker, f"{wire.SCHEDULER}.{host}"))
        except Exception as error:
            LOG.warning("Cannot ask %s for other schedulers on this host: %s", address, describe(error))
    return True

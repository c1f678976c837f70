"""The live cloud as the daemon would see it now, and dry runs on that. It writes nothing."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.compute.planning import Plan
from schedsvc.engine.filtering import Observer
from schedsvc.nova import calls, settings
from schedsvc.nova.cell_reads import CellReads, list_nodes
from schedsvc.nova.cells import Cell
from schedsvc.nova.choosing import Chooser
from schedsvc.nova.cloud import Cloud
from schedsvc.nova.placement import Unavailable
from schedsvc.nova.refusal import Refusal
from schedsvc.nova.reporting import hints_for
from schedsvc.nova.state import State
from schedsvc.nova.survey import Surveyor
from schedsvc.rpc.messages import Message
from schedsvc.store import schema
from schedsvc.store.claims import Claims


@dataclass(frozen=True, slots=True)
class Trial:
    plan: Plan | None
    """None if the hosts never reached the filters."""
    refusal: Refusal | None = None
    hints: tuple[str, ...] = ()


class Preview:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.settings = settings.read(conf)
        self.cloud = Cloud(conf)
        self.state = State(self.settings, Claims(lambda *_: None))

    def read(self) -> Mapping[Cell, str]:
        """Fill `state`, work in flight included. Returns the cells that failed, with the cause."""
        cloud, now = self.cloud, time.monotonic()
        with cloud.api.connect() as db:
            if sa.inspect(db).has_table(schema.claims.name):
                self.state.reservations.claims.load(db, None)
        cloud.cells.mappings.since(now).result()
        failures = list_nodes(cloud.cells.all(), now)
        self.state.take_in(cloud.cells.all(), cloud.aggregates.since(now).result())
        return failures

    def try_request(self, spec: Mapping[str, Any], count: int = 1, observer: Observer | None = None) -> Trial:
        """Place `count` new servers. `spec` is a request spec, as an envelope or as plain data."""
        servers = [str(uuid.uuid4()) for _ in range(count)]
        call = calls.decode(Message("select_destinations", {"spec_obj": spec, "instance_uuids": servers}))
        reads = CellReads(self.read())
        try:
            survey = Surveyor(self.cloud, self.settings, call, reads).survey(call.message.arrived)
            survey.check_for_candidates()
        except Unavailable as error:
            return Trial(None, Refusal.by_placement(error))
        except Refusal as refusal:
            aggregates = self.cloud.aggregates.since(0).result().all
            return Trial(None, refusal, hints_for(self.cloud.placement, refusal, aggregates))
        chooser = Chooser(self.state, self.settings, call, survey)
        plan = chooser.plan(chooser.offer(set()), observer)
        return Trial(plan, chooser.refusal(plan) if plan.refusal else None)

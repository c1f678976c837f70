"""Run the daemon's own gather and schedule steps on the live cloud, without writing anything."""

import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from oslo_config import cfg

from schedsvc.compute.query.demands import STAGE
from schedsvc.compute.refusal import Refusal
from schedsvc.compute.selector import HostChoices
from schedsvc.engine.filtering import Observer
from schedsvc.nova import request, settings
from schedsvc.nova.clients import NovaClients
from schedsvc.nova.db.cell_reads import CellReads, list_nodes
from schedsvc.nova.db.cells import Cell
from schedsvc.nova.placement.client import Refused, Unavailable
from schedsvc.nova.scheduling import diagnosis, no_valid_host
from schedsvc.nova.scheduling.gather import Gatherer
from schedsvc.nova.scheduling.schedule import CallScheduler
from schedsvc.nova.scheduling.state import State
from schedsvc.rpc.messages import Message
from schedsvc.store import schema
from schedsvc.store.claims import Claims


@dataclass(frozen=True, slots=True)
class LiveResult:
    choices: HostChoices | None
    """This is None if the request was refused before the filters ran."""
    refusal: Refusal | None = None
    hints: tuple[str, ...] = ()


class DryRunner:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.settings = settings.read(conf)
        self.clients = NovaClients(conf)
        self.state = State(self.settings, Claims(lambda *_: None))
        self._diagnoser = diagnosis.Diagnoser(self.clients)

    def read(self) -> Mapping[Cell, str]:
        """Fill `state`, including work in flight. Return the cells that failed, each with the cause."""
        clients, now = self.clients, time.monotonic()
        with clients.api.connect() as db:
            if sa.inspect(db).has_table(schema.claims.name):
                self.state.reservations.claims.load(db, None)
        clients.cells.mappings.since(now).result()
        failures = list_nodes(clients.cells.all(), now)
        self.state.apply_changes(clients.cells.all(), clients.aggregates.since(now).result())
        return failures

    def try_request(
        self, spec: Mapping[str, object], count: int = 1, observer: Observer | None = None
    ) -> LiveResult:
        """Place `count` new servers. `spec` is a request spec, as an envelope or as plain data."""
        servers = [str(uuid.uuid4()) for _ in range(count)]
        call = request.decode(Message("select_destinations", {"spec_obj": spec, "instance_uuids": servers}))
        reads = CellReads(self.read())
        try:
            facts = Gatherer(self.clients, self.settings, call, reads).gather(call.message.arrived)
        except Unavailable as error:
            return LiveResult(None, no_valid_host.because_of_placement(error))
        except Refusal as refused:
            with suppress(Unavailable, Refused):
                if refused.query is not None:
                    return LiveResult(
                        None, refused, diagnosis.why_refused(self.clients.placement, refused.query)
                    )
            return LiveResult(None, refused)
        scheduler = CallScheduler(self.state, self.settings, call, facts)
        choices = scheduler.select(scheduler.offer(set()), observer)
        refusal = scheduler.refusal(choices) if choices.refusal else None
        if refusal or observer:
            with suppress(Unavailable, Refused):
                picks = choices.picks if refusal else ()
                findings = self._diagnoser.findings(facts, self.settings, call.message.arrived, picks)
                for name, why in findings.not_offered.items():
                    if observer is not None:
                        observer.filtered(STAGE, name, why)
                refusal = refusal and diagnosis.diagnosed(scheduler, refusal, findings)
        return LiveResult(choices, refusal)

"""update_service_capabilities and finish_request, which backends send."""

import logging
from dataclasses import replace

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.fields import BadField, timestamp
from schedsvc.engine.text import plain, quoted
from schedsvc.service.operation import Done
from schedsvc.standalone import outcomes, reports, request
from schedsvc.standalone.cycle import Cycle
from schedsvc.standalone.operations.base import StandaloneOperation, fault_of
from schedsvc.standalone.outcomes import DONE, FAULT, PLACED, Row
from schedsvc.standalone.policies import TOPICS
from schedsvc.standalone.settings import Settings
from schedsvc.store.reports import Arrival

LOG = logging.getLogger(__name__)


class _Reporting(StandaloneOperation):
    def decode(self, settings: Settings) -> None:
        self.host = reports.host_of(self.args.get("host"))
        self.stamp = timestamp(self.args.get("timestamp"), "timestamp") or self.message.received_at

    def store_report(self, cycle: Cycle, topic: str, backend: str) -> InvalidRequest | None:
        """Store the report and return its error, if any. Every replica then excludes a bad report's host."""
        capabilities, state, message = self.args.get("capabilities"), cycle.state, self.message
        arrival = Arrival(topic, backend, backend, message.id, capabilities, self.stamp, message.received_at)
        before, fault_id = state.report_error(topic, backend), f"{topic}:{backend}"
        taken = state.ledger.accept(cycle.db, arrival)
        report_error = InvalidRequest(text) if (text := state.report_error(topic, backend)) else None
        if report_error is not None and text != before:
            LOG.warning("A bad %s report from %s: %s", topic, plain(backend), report_error)
            row = Row(fault_id, FAULT, message.id, topic, host=self.host, fault=fault_of(report_error))
            outcomes.save(cycle.db, [row], cycle.now)
        elif report_error is None and before:
            outcomes.forget(cycle.db, [fault_id])
        if taken and report_error is None and (claims := cycle.claims.on_backend(topic, backend)):
            listed = reports.listed_ids(topic, self.args["capabilities"])
            cycle.claims.release(claim for claim in claims if claim.resource_id in listed)
        return report_error


class UpdateServiceCapabilities(_Reporting):
    def decode(self, settings: Settings) -> None:
        super().decode(settings)
        if (topic := self.args.get("service_name")) not in TOPICS:
            raise BadField("service_name", f"one of {', '.join(TOPICS)}", topic)
        self._topic = str(topic)
        self._backend = reports.backend_of(self._topic, self.host, self.args.get("capabilities"))
        self.series = self._topic, self._backend

    def schedule(self, cycle: Cycle) -> Done:
        self._applied(cycle)
        report_error = self.store_report(cycle, self._topic, self._backend)
        if report_error is not None and self.message.reply_queue:
            return self.fail(cycle, report_error)
        return Done(self.message.reply(None))

    def fail(self, cycle: Cycle, error: Exception) -> Done:
        self._applied(cycle)
        return super().fail(cycle, error)

    def _applied(self, cycle: Cycle) -> None:
        if self.receipt is None:
            cycle.shared.last_report_applied = max(cycle.shared.last_report_applied, self.message.arrived)


class FinishRequest(_Reporting):
    """Releases the claim at once if a report comes with it, and otherwise at the second report after."""

    def decode(self, settings: Settings) -> None:
        super().decode(settings)
        self._id = request.identifier(self.args.get("id"), "id")

    def schedule(self, cycle: Cycle) -> Done:
        row = outcomes.find(cycle.db, [self._id]).get(self._id)
        if row is None or row.host != self.host:
            return self.fail(
                cycle, InvalidRequest(f"id {quoted(self._id)} is not placed on {quoted(self.host)}")
            )
        topic, reported = str(row.topic), None
        if (capabilities := self.args.get("capabilities")) is not None:
            backend = reports.backend_of(topic, self.host, capabilities)
            # A report that is not taken has been overtaken by a later one, which counts the work too.
            reported = backend if self.store_report(cycle, topic, backend) is None else None
        for claim in cycle.claims.of_resource(self._id):
            if claim.backend == reported:
                cycle.claims.release([claim])
            elif claim.finished_at is None:
                cycle.claims.finish(claim, cycle.now)
        if row.state == PLACED:
            outcomes.save(cycle.db, [replace(row, state=DONE)], cycle.now)
        return Done(self.message.reply(None))

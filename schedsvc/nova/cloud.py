"""The ways to the rest of the cloud. Safe from any thread; nothing connects until it is used."""

import time

from oslo_config import cfg

from schedsvc.nova import liveness
from schedsvc.nova.aggregates import AggregateReader
from schedsvc.nova.answers import Answers
from schedsvc.nova.cells import Cells
from schedsvc.nova.neutron import Neutron
from schedsvc.nova.placement import Placement
from schedsvc.nova.servers import Servers
from schedsvc.store import database

_HEARTBEATS_TO_RECOVER = 3


class Cloud:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.api = database.connect(conf, "api_database")
        self.liveness = liveness.from_options(conf)
        self.cells = Cells(conf, self.api, self.liveness)
        self.aggregates = AggregateReader(self.api).latest
        self.servers = Servers(self.api, self.cells)
        self.placement = Placement(conf)
        self.answers = Answers(self.placement)
        self.neutron = Neutron(conf, self.placement)
        self._recovery_seconds = _HEARTBEATS_TO_RECOVER * conf.report_interval
        self._recovered_at = 0.0

    def note_outage(self) -> None:
        self._recovered_at = time.monotonic() + self._recovery_seconds

    @property
    def recovering(self) -> bool:
        """After a database outage, computes look down until their next heartbeat, and Placement may lag."""
        return time.monotonic() < self._recovered_at

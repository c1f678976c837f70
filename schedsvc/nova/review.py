"""End reservations as their servers land, fail or vanish, and take back the claims that nobody will use."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from schedsvc.nova import claiming, progress
from schedsvc.nova.cells import ask_all
from schedsvc.nova.cloud import Cloud
from schedsvc.nova.desk import Desk
from schedsvc.nova.latest import Latest
from schedsvc.nova.placement import Refused, Unavailable
from schedsvc.nova.progress import Progress
from schedsvc.nova.reservations import Reservation
from schedsvc.nova.servers import Server
from schedsvc.store.claims import Claim
from schedsvc.store.database import utcnow

LOG = logging.getLogger(__name__)

LINGER = timedelta(seconds=30)

Change = tuple[Reservation, Claim | None]


class Reviewer:
    """Every replica reviews every reservation, so those of a dead one end too."""

    def __init__(self, cloud: Cloud, desk: Desk) -> None:
        self.latest = Latest("review", self._review_all)
        self._cloud = cloud
        self._desk = desk

    def _review_all(self) -> None:
        now, due, changes = utcnow(), [], list[Change]()
        for each in list(self._desk.state.reservations.by_id.values()):
            if landed_at := each.intent.landed_at:
                if now > datetime.fromisoformat(landed_at) + LINGER:
                    changes.append((each, None))
            elif each.granted or now > each.lease_ends:
                due.append(each)
        self._apply(changes + self._judge(due))

    def review(self, reservations: Sequence[Reservation]) -> None:
        """These now, whatever their leases."""
        self._apply(self._judge(reservations))

    def _judge(self, reservations: Sequence[Reservation]) -> list[Change]:
        if not reservations:
            return []
        self._cloud.cells.mappings.since(0).result()
        servers, now = self._cloud.servers.look_up([each.server for each in reservations]), utcnow()
        changes: list[Change] = []
        placement_is_up = True
        for each in reservations:
            server = servers.get(each.server, Server())
            verdict = progress.judge(each, server, now)
            if verdict is Progress.FAILED or (each.intent.abandoned and not server.unsure):
                placement_is_up = placement_is_up and self._take_back(each, server)
                changes += [(each, None)] if placement_is_up else []
            elif verdict is Progress.LANDED:
                settled = {"amounts": {}, "finished_at": each.claim.finished_at or now}
                changes.append((each, each.changed(settled, landed_at=now.isoformat())))
            elif verdict is Progress.LOST_TRACK:
                changes.append((each, None))
            elif verdict is Progress.COUNTED and each.claim.amounts:
                changes.append((each, each.changed({"amounts": {}})))
        return changes

    def _take_back(self, reservation: Reservation, server: Server) -> bool:
        """False if that must be tried again. A live server loses only what an evacuation added."""
        if server.host and (
            progress.is_at_destination(reservation, server) or not reservation.intent.previous
        ):
            return True
        try:
            if claiming.undo(self._cloud.placement, reservation, restore=not server.gone):
                LOG.info("Took back the claim of server %s, which no longer needs it", reservation.server)
        except (Unavailable, Refused) as error:
            LOG.debug("Cannot take back the claim of server %s yet: %s", reservation.server, error)
            return False
        return True

    def _apply(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        # The hosts' own figures must take over from the charges without a gap.
        charged = [each.claim for each, _ in changes if each.claim.amounts]
        hosts, cells = {claim.target for claim in charged}, {claim.backend for claim in charged}
        ask_all(
            [cell for cell in self._cloud.cells.all() if cell.uuid in cells],
            lambda cell: cell.ask(partial(cell.nodes.read, names=hosts)),
        )
        self._desk.do("review of reservations", partial(self._write, changes))

    def _write(self, changes: Sequence[Change]) -> None:
        reservations = self._desk.state.reservations
        for seen, new in changes:
            current = reservations.by_id.get(seen.claim.id)
            if current is None or current.claim != seen.claim:
                continue
            if new is None:
                reservations.claims.release([seen.claim])
            else:
                reservations.claims.add(new)

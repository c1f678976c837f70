"""Replicas, reports, completions, failures and redeliveries in any order, on each kind of database."""

import json
from collections import Counter
from unittest import mock

import pytest
from hypothesis import settings, stateful
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

from schedsvc.cinder import cycle
from schedsvc.store.database import Conflict
from tests.cinder.in_process import InProcessScheduler
from tests.lab.cinder import messages
from tests.lab.cinder.rows import Rows

CAPACITY = 100
BACKENDS = ["a@lvm", "b@lvm"]
REPLICA = st.integers(0, 2)
PICK = st.integers(0, 7)
SIZES = st.lists(st.sampled_from([20, 30, 50, 70]), min_size=1, max_size=3)


class Cloud(stateful.RuleBasedStateMachine):
    """The backends here are the truth: a pool holds what was cast to it, until that fails or is deleted."""

    def __init__(self, rows, replicas, seen):
        super().__init__()
        self.rows, self.replicas, self.seen = rows, replicas, seen
        for table in ("volumes", "workers", "messages", "schedsvc_claims", "schedsvc_reports"):
            rows.remove(table)
        for replica in replicas:
            replica.restart()
        self.unacknowledged, self.building, self.built, self.gathered = [], [], [], {}
        for backend in BACKENDS:
            self.report(backend, [0], keep_gathering=True)

    def _used(self, backend, works):
        return sum(work["volume"]["size"] for work in works if work["backend"] == backend)

    def _free(self, backend):
        return CAPACITY - self._used(backend, self.built)

    def _deliver(self, replica, requests, fate, again=False):
        scheduler = self.replicas[replica]
        write, conflicts = scheduler.state.ledger.claims.write, [Conflict()] * (fate == "conflict")

        def write_then_lose_the_race(*args):
            write(*args)
            if conflicts:
                raise conflicts.pop()

        with mock.patch.object(scheduler.state.ledger.claims, "write", write_then_lose_the_race):
            deliveries = scheduler.finish(
                *(scheduler.submit(each, redelivered=again, waited=60) for _, each in requests)
            )
        if fate == "dies before sending":
            self.unacknowledged += requests
            scheduler.restart()
            return
        for (volume, _), delivery in zip(requests, deliveries, strict=True):
            self.seen["placed" if delivery.sent else "refused", again] += 1
            for cast in delivery.sent:
                retry = cast["args"]["filter_properties"]["retry"]
                self.building.append(
                    {"volume": volume, "backend": retry["backends"][-1].partition("#")[0], "retry": retry}
                )

    @rule(
        replica=REPLICA,
        sizes=SIZES,
        fate=st.sampled_from(["sent", "sent", "conflict", "dies before sending"]),
    )
    def create(self, replica, sizes, fate):
        volumes = [self.rows.new_volume(size) for size in sizes]
        self._deliver(replica, [(volume, messages.create_volume(volume)) for volume in volumes], fate)

    @precondition(lambda self: self.unacknowledged)
    @rule(replica=REPLICA, fate=st.sampled_from(["sent", "conflict", "dies before sending"]))
    def redeliver(self, replica, fate):
        requests, self.unacknowledged = self.unacknowledged, []
        self._deliver(replica, requests, fate, again=True)

    @precondition(lambda self: self.building)
    @rule(pick=PICK, ending=st.sampled_from(["available"] * 3 + ["error", "handed back"]), replica=REPLICA)
    def finish_building(self, pick, ending, replica):
        work = self.building.pop(pick % len(self.building))
        volume = work["volume"]
        if ending == "handed back":
            self.rows.change("volumes", {"id": volume["id"]}, host=None)
            self._deliver(replica, [(volume, messages.create_volume(volume, retry=work["retry"]))], "sent")
        else:
            self.rows.built(volume, ending)
            self.built += [work] * (ending == "available")
            # The first two replicas notice at once, and the third does not.
            if replica < 2:
                self.replicas[replica].review()

    @precondition(lambda self: self.built)
    @rule(pick=PICK)
    def delete(self, pick):
        work = self.built.pop(pick % len(self.built))
        self.rows.change("volumes", {"id": work["volume"]["id"]}, deleted=True)

    @rule(
        backend=st.sampled_from(BACKENDS), hearers=st.lists(REPLICA, max_size=3), keep_gathering=st.booleans()
    )
    def report(self, backend, hearers, keep_gathering):
        """Its figures may be as old as the report before it, and any replica may miss it."""
        free = self.gathered.pop(backend, self._free(backend))
        report = messages.report(backend, messages.pool(free=free))
        if keep_gathering:
            self.gathered[backend] = self._free(backend)
        for replica in hearers:
            self.replicas[replica].send(report)

    @rule(replica=REPLICA, chore=st.sampled_from(["review", "review", "prune", "restart"]))
    def keep_house(self, replica, chore):
        scheduler = self.replicas[replica]
        if chore == "prune":
            with cycle.begin(scheduler.state) as current:
                scheduler.state.ledger.prune_releases(current.db)
        else:
            getattr(scheduler, chore)()

    @invariant()
    def nothing_is_overcommitted_or_built_twice(self):
        works = self.building + self.built
        assert all(self._used(backend, works) <= CAPACITY for backend in BACKENDS)
        assert len({work["volume"]["id"] for work in works}) == len(works)

    @invariant()
    def all_work_in_flight_is_claimed_where_it_is(self):
        claims = {claim.resource_id: claim for claim in self.rows.all("schedsvc_claims")}
        for work in self.building:
            claim = claims[work["volume"]["id"]]
            assert (claim.backend, json.loads(claim.amounts)) == (
                work["backend"],
                {"gb": work["volume"]["size"]},
            )

    @invariant()
    def the_stored_report_less_the_claims_never_overstates_the_room(self):
        claims = self.rows.all("schedsvc_claims")
        for report in self.rows.all("schedsvc_reports"):
            (pool,) = json.loads(report.capabilities)["pools"]
            claimed = sum(json.loads(c.amounts)["gb"] for c in claims if c.backend == report.backend)
            room = self._free(report.backend) - self._used(report.backend, self.building)
            assert pool["free_capacity_gb"] - claimed <= room

    def teardown(self):
        self.redeliver(0, "sent")
        while self.building:
            self.finish_building(0, "available", 0)
        self.nothing_is_overcommitted_or_built_twice()
        self.replicas[1].review()
        for backend in BACKENDS * 2:
            self.report(backend, [2], keep_gathering=False)
        assert not self.rows.all("schedsvc_claims")
        assert not self.rows.all("volumes", status="creating")
        for scheduler in self.replicas:
            with cycle.begin(scheduler.state) as current:
                believed = [pool.free_capacity_gb for pool in current.pool_cache.fleet.hosts()]
            assert (believed, len(scheduler.state.ledger.claims)) == (list(map(self._free, BACKENDS)), 0)


@pytest.mark.parametrize(
    "runs", [12, pytest.param(100, marks=[pytest.mark.drill, pytest.mark.timeout(3600)])]
)
def test_no_overcommit_and_no_leaked_claim(database_url, runs):
    rows, seen = Rows(database_url).create_tables(), Counter()
    for backend in BACKENDS:
        rows.service(backend)
    replicas = [InProcessScheduler(rows, host=f"replica{number}") for number in range(3)]
    stateful.run_state_machine_as_test(
        lambda: Cloud(rows, replicas, seen), settings=settings(max_examples=runs, stateful_step_count=40)
    )
    assert min(seen["placed", False], seen["refused", False], seen["placed", True]) > 0

"""On random fleets, our survivors, scores, winner and alternates equal stock's."""

from collections import Counter
from dataclasses import replace

import pytest

from schedsvc.compute import aggregates, reading
from schedsvc.compute.selector import HostSelector
from schedsvc.frontends import offline
from tests.nova.differential import random_fleets
from tests.nova.differential.oracle import ask_stock

CASES_PER_CONFIGURATION = 20
# Sums of terms up to a million, added in another order.
TOLERANCE = 1e-6


class RecordingPolicy:
    """A policy that keeps every ranking's scores."""

    def __init__(self, policy):
        self.filter, self._policy, self.rounds = policy.filter, policy, []

    def weigh(self, *arguments):
        ranking = self._policy.weigh(*arguments)
        if ranking.hosts:
            self.rounds.append(dict(zip((host.uuid for host in ranking.hosts), ranking.totals, strict=True)))
        return ranking


def decide_all(sections, cases):
    for case in cases:
        sandbox = offline.sandbox({**case, "service": "compute", "conf": sections})
        host_cache, recording = sandbox.host_cache, RecordingPolicy(sandbox.policy)
        request = reading.read_request(case["request"])
        request = replace(request, facts=sandbox.facts(request))
        choices = HostSelector(recording, host_cache).select(
            request, case["servers"], sections["scheduler"]["max_attempts"] - 1
        )
        assert all(host_cache.fleet.get(name) is host for name, host in host_cache.reported.items())
        case["our_picks"] = {pick.request.server: pick.chosen.host.uuid for pick in choices.picks}
        yield case, choices, recording.rounds


def compare(choices, rounds, stock):
    assert rounds == [pytest.approx(scores, abs=TOLERANCE) for scores in stock["rounds"]]
    assert (choices.refusal is None) == bool(stock["selections"])
    for pick, scores in zip(choices.picks, stock["rounds"], strict=False):
        assert scores[pick.chosen.host.uuid] == pytest.approx(max(scores.values()), abs=TOLERANCE)
    for pick, ((chosen, zone), *alternates) in zip(choices.picks, stock["selections"], strict=False):
        if chosen != pick.chosen.host.uuid:
            continue  # A rebuild claims nothing, so stock cannot be made to break a tie as we do.
        assert aggregates.zone(pick.chosen.host, "nova") == zone
        last = stock["rounds"][-1]
        expected = pytest.approx([last[node] for node, _ in alternates], abs=TOLERANCE)
        assert [last[alt.host.uuid] for alt in pick.alternates] == expected
        assert {alt.host.cell for alt in pick.alternates} <= {pick.chosen.host.cell}


@pytest.mark.parametrize(
    "count", [200, pytest.param(20_000, marks=[pytest.mark.long, pytest.mark.timeout(7200)])]
)
def test_survivors_scores_and_winner_equal_stocks(nova_env, tmp_path, count):
    batches, ours = [], []
    for first in range(0, count, CASES_PER_CONFIGURATION):
        sections = random_fleets.configuration(first)
        cases = [random_fleets.case(seed) for seed in range(first, first + CASES_PER_CONFIGURATION)]
        ours += decide_all(sections, cases)
        batches.append({"conf": sections, "cases": cases})
    answers = [
        answer for batch in ask_stock(nova_env, "stock_fleets.py", batches, tmp_path) for answer in batch
    ]
    outcomes, rejecting = Counter(), set()
    for (case, choices, rounds), stock in zip(ours, answers, strict=True):
        records = [choices.refusal, *(pick.record for pick in choices.picks)]
        stages = [stage for record in records if record for stage in record.stages if stage.reasons]
        rejecting.update(stage.name for stage in stages)
        if stock.get("metric_missing"):
            # Stock fails the request, and we exclude the host.
            assert "MetricsWeigher" in {stage.name for stage in stages}, f"seed {case['seed']}"
            outcomes["metric missing"] += 1
            continue
        try:
            compare(choices, rounds, stock)
        except AssertionError as difference:
            raise AssertionError(f"seed {case['seed']}") from difference
        outcomes["refused" if choices.refusal else "placed"] += 1
        outcomes["a filter raised"] += len(stock["raised"])
    print(dict(outcomes))
    assert outcomes["placed"] > count / 2
    assert outcomes["refused"] > count / 10
    assert set(random_fleets.FILTERS) - rejecting == {"AllHostsFilter"}

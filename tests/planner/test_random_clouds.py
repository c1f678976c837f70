"""Plans on seeded random clouds: how good they are, and that stock's filters accept every step."""

from collections import Counter
from functools import partial

import msgspec
import pytest

from schedsvc.planner import capacity, goals, maintenance, rebalance
from tests.nova.differential.oracle import ask_stock
from tests.planner import exact
from tests.planner.planning import STOCK, cloud_of, drain, invalid_steps
from tests.planner.random_clouds import KINDS, RandomCloud

WITHOUT_NUMA = ("general", "ssd", "gpu")
LONG = [pytest.mark.long, pytest.mark.timeout(3600)]


@pytest.mark.parametrize("count", [6, pytest.param(400, marks=LONG)])
def test_clouds_over_95_percent_full_drain_in_nearly_the_fewest_moves(nova_env, tmp_path, count):
    plans, totals = [], Counter()
    for seed in range(count):
        cloud = RandomCloud(seed, 48 * (size := 1 + seed % 3))
        hosts, known_moves = cloud.with_drainable_hosts(size, detours=(0, 2, 0, 5)[seed % 4])
        assert cloud.utilisation > 0.95
        plans.append((snapshot := cloud.snapshot(), plan := drain(snapshot, *hosts)))
        if not plan.stuck:
            assert sorted(name for wave in plan.waves for name in wave.emptied) == hosts
            residents = sum(len(host.servers) for host in cloud.hosts if host.name in hosts)
            totals.update(drained=1, moves=len(plan.moves), known=known_moves, residents=residents)
            totals["good"] += len(plan.moves) <= 1.1 * known_moves
    print(dict(totals))
    assert totals["good"] >= 0.95 * count
    # Every server on a drained host must move, so no plan can have fewer moves than that.
    assert totals["moves"] <= 1.1 * totals["residents"]
    assert invalid_steps(nova_env, tmp_path, plans) == []


@pytest.mark.parametrize("count", [8, pytest.param(60, marks=LONG)])
def test_small_drains_are_near_an_exact_solvers(count):
    totals = Counter()
    for seed in range(count):
        cloud = RandomCloud(seed, 8, kinds=WITHOUT_NUMA, zones=["az1"])
        hosts, _ = cloud.with_drainable_hosts(1, detours=seed % 4)
        plan, fewest = drain(cloud.snapshot(), *hosts), exact.fewest_moves(cloud, hosts)
        if not plan.stuck:
            assert len(plan.moves) >= fewest
            totals.update(drained=1, moves=len(plan.moves), fewest=fewest, best=len(plan.moves) == fewest)
    print(dict(totals))
    assert totals["drained"] >= 0.95 * count
    assert totals["moves"] <= 1.1 * totals["fewest"]


def test_the_hosts_that_could_not_be_lost_are_an_exact_solvers():
    verdicts = Counter()
    for seed in range(8):
        cloud = RandomCloud(seed, 9, 0.8 + seed % 4 * 0.02, WITHOUT_NUMA, ["az1"])
        unsafe = [
            h.name for h in cloud.hosts if exact.fewest_moves(cloud, [h.name], others_may_move=False) is None
        ]
        assert capacity.report(cloud_of(cloud.snapshot(), evacuating=True), []).unsafe_hosts == unsafe
        verdicts.update(unsafe=len(unsafe), safe=len(cloud.hosts) - len(unsafe))
    assert min(verdicts.values()) >= 10


def test_as_many_fit_as_stocks_filters_let_in(nova_env, tmp_path):
    snapshot = RandomCloud(1, 12, 0.6).snapshot()
    cloud = cloud_of(snapshot, evacuating=True)
    rooms = capacity.report(cloud, cloud.templates()).flavors
    (expected,) = ask_stock(
        nova_env, STOCK, [{"snapshot": snapshot, "rooms": msgspec.to_builtins(rooms)}], tmp_path
    )
    assert [room.fit for room in rooms] == expected
    assert sum(map(bool, expected)) > len(expected) / 2


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 20), marks=LONG)])
@pytest.mark.parametrize("numa", [False, True])
def test_maintenance_at_70_percent_takes_few_waves_and_moves(nova_env, tmp_path, seeds, numa):
    plans = []
    for seed in seeds:
        drawn = RandomCloud(seed, (72, 120, 240)[seed % 3], 0.7, KINDS if numa else WITHOUT_NUMA)
        assert 0.67 < drawn.utilisation < 0.73
        cloud = cloud_of(snapshot := drawn.snapshot())
        plans.append((snapshot, plan := maintenance.plan(cloud, range(len(drawn.hosts)))))
        rounds = sum(bool(wave.emptied) for wave in plan.waves)
        print(f"{len(plan.waves)} waves, {rounds} rounds, {len(plan.moves) / len(cloud.home):.2f} moves each")
        assert sorted(name for wave in plan.waves for name in wave.emptied) == sorted(
            h.name for h in drawn.hosts
        )
        # Servers of different NUMA topologies reach a host in separate waves of one round.
        assert (rounds if numa else len(plan.waves)) <= 12
        assert len(plan.moves) <= 1.3 * len(cloud.home)
    assert invalid_steps(nova_env, tmp_path, plans) == []


def test_the_other_plans_reach_their_goals_by_valid_steps(nova_env, tmp_path):
    plans = []
    for seed in range(2):
        drawn = RandomCloud(seed, 36, 0.6)
        plan = goals.consolidate(cloud_of(snapshot := drawn.snapshot()))
        plans.append((snapshot, plan))
        assert sum(len(wave.emptied) for wave in plan.waves) >= 0.8 * 36 * (1 - drawn.utilisation)

        cloud = cloud_of(snapshot)
        before = cloud.utilisation()
        plans.append((snapshot, plan := rebalance.plan(cloud)))
        assert cloud.utilisation().max() < before.max() - 0.05
        assert len(plan.moves) < len(cloud.home) / 4

        cloud = cloud_of(snapshot := RandomCloud(seed, 36, 0.85).snapshot())

        def fit(cloud=cloud):
            return sum(room.fit for room in capacity.report(cloud, ["g16-48"]).flavors)

        wanted = fit() + 5
        plans.append(
            (snapshot, plan := goals.make_room(cloud, partial(cloud.new_resident, "g16-48", None), wanted))
        )
        assert (plan.stuck, fit() >= wanted) == ([], True)
        assert 0 < len(plan.moves) <= 10
    assert invalid_steps(nova_env, tmp_path, plans) == []


def test_stock_rejects_a_wrong_plan(nova_env, tmp_path):
    """The judge of the tests above can fail."""
    drawn = RandomCloud(0, 12)
    source, destination = drawn.hosts[0], drawn.hosts[2]
    moves = [{"id": server.uuid, "from": source.name, "to": destination.name} for server in source.servers]
    steps = invalid_steps(
        nova_env, tmp_path, [(drawn.snapshot(), {"waves": [{"moves": moves, "emptied": []}]})]
    )
    assert "no room for" in steps[0]

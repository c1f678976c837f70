"""Compare our filters and weighers with Cinder's, on the same random cases and random numbers."""

import functools
import json
import re
import subprocess
from collections import Counter
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
from oslo_config import cfg

from schedsvc.config import volume as volume_config
from schedsvc.engine import expressions
from schedsvc.volume import specs
from schedsvc.volume.pool import Service
from schedsvc.volume.pool_cache import PoolCache
from schedsvc.volume.reports import Report
from schedsvc.volume.request import Facts, Home
from schedsvc.volume.selector import PoolSelector
from tests.lab.basics import write_ini
from tests.volume import random_cases

pytestmark = pytest.mark.xdist_group("stock_cinder")
# Stock takes this for a function call, and so reads all the rest of the expression another way.
NAME_BEFORE_KEYWORD = re.compile(r"[A-Za-z] +(and|or)")
LONG = [pytest.mark.long, pytest.mark.timeout(7200)]


@pytest.fixture(scope="module")
def ask_stock(cinder_env):
    argv = [cinder_env / "bin/python", "-P", "-W", "ignore", Path(__file__).with_name("stock.py")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as oracle:

        def ask(question):
            print(json.dumps(question), file=oracle.stdin, flush=True)
            return json.loads(oracle.stdout.readline())

        yield ask


@functools.lru_cache(maxsize=1)
def policy_of(conf_json, folder):
    options = {k: ",".join(v) if isinstance(v, list) else v for k, v in json.loads(conf_json).items()}
    conf = cfg.ConfigOpts()
    conf(
        ["--config-file", str(write_ini(folder / "case.conf", {"DEFAULT": options}))], default_config_dirs=[]
    )
    return volume_config.load_policy(conf)


def ours(case, policy):
    """Return the scores of the pools that pass, and the chosen pool."""
    pool_cache = PoolCache(case["conf"]["max_over_subscription_ratio"])
    services = [Service(**backend["service"]) for backend in case["backends"]]
    pool_cache.set_services(services)
    for service, backend in zip(services, case["backends"], strict=True):
        pool_cache.set_report(service.backend, Report(backend["capabilities"], datetime(2000, 1, 1)))
    homes = {volume["id"]: Home(volume["host"], volume["cluster_name"]) for volume in case["volumes"]}
    facts = Facts(homes, Counter(home.host for home in homes.values()), case["server_host"])
    selector, operation = PoolSelector(policy, pool_cache.fleet.hosts()), case["operation"]

    def read(spec, properties=None):
        return replace(specs.request(operation, spec, properties), facts=facts, seed=case["seed"])

    request = read(case["spec"], case["properties"])
    if operation == "extend_volume":
        request = replace(request, size=case["new_size"] - request.size)
        decision = selector.place(request, case["home"])
    elif operation == "retype_volume":
        request = replace(request, current_pool=case["home"])
        decision = selector.retype(request, case["policy"] != "never")
    elif operation == "create_group":
        members = [request, *map(read, case["other_members"])]
        decision = selector.group(members, read({"volume_properties": {"size": 0}}))
    else:
        decision = selector.place(request, case["spec"].get("resource_backend"))
    ranking = selector.rank(request)
    scores = dict(zip((pool.name for pool in ranking.hosts), ranking.totals.tolist(), strict=True))
    return scores, decision.host and decision.host.name


def expected_winner(case, stock):
    """Return stock's choice, adjusted for our deliberate preference for an untried pool on a retry."""
    tried, source = (
        case["properties"].get("retry", {}).get("backends", ()),
        case["spec"].get("resource_backend"),
    )
    if stock["chosen"] not in tried:
        return stock["chosen"]
    allowed = [name for name, _ in stock["ranking"] if source in (None, name, name.partition("#")[0])]
    return next((name for name in allowed if name not in tried), stock["chosen"])


def verdict(case, stock, scores, chosen):
    if case["operation"] == "create_group" and (stock["odd"] or "TypeError" in stock.get("error", "")):
        # A pool that is odd for one of the types is excluded for that type only, so probing cannot tell.
        return "a group with odd pools"
    if "error" in stock:
        stacking = (
            case["conf"]["capacity_weight_multiplier"] <= 0 and "max() arg is an empty" in stock["error"]
        )
        return "stock cannot stack on unknown capacities" if stacking else "DIFFERENT"
    if scores != pytest.approx(dict(stock["ranking"]), rel=1e-9, abs=1e-9):
        return "DIFFERENT"
    if chosen != expected_winner(case, stock):
        return "DIFFERENT"
    return (
        "same, once odd pools are excluded" if stock["odd"] else f"same, {'placed' if chosen else 'refused'}"
    )


@pytest.mark.parametrize("count", [300, pytest.param(20_000, marks=LONG)])
def test_survivors_scores_and_winner_are_stocks(ask_stock, tmp_path, count):
    tally, differences = Counter(), []
    for seed in range(count):
        case = random_cases.case(seed)
        stock, (scores, chosen) = ask_stock(case), ours(case, policy_of(json.dumps(case["conf"]), tmp_path))
        tally[outcome := verdict(case, stock, scores, chosen)] += 1
        if outcome == "DIFFERENT":
            differences.append(f"seed {seed}: stock {stock}; ours {scores}, {chosen}")
    print(dict(tally))
    assert not differences, "\n".join(differences[:10])
    assert tally["same, placed"] > count * 0.4
    assert tally["same, refused"] > count * 0.1


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=LONG)])
def test_expressions_differ_only_in_the_listed_ways(ask_stock, count):
    """`as_stock` removes the other differences. The logged warning depends on it being exact."""
    scopes = {
        "volume": {"size": 10, "id": "abc"},
        "stats": {"free_capacity_gb": 80.75, "total_capacity_gb": 100, "host": "a@b#c", "QoS_support": True},
        "capabilities": {"iops": "500", "tier": ["ssd"], "total_capacity_gb": "infinite"},
        "extra": {"tier": "ssd"},
        "qos": {"limit": "2.5"},
    }
    scopes["stats"] |= {"allocated_capacity_gb": 0, "reserved_percentage": 5}
    differences, valued = [], 0
    for seed in range(count):
        text = random_cases.CaseGenerator(seed).any_expression(2)
        if NAME_BEFORE_KEYWORD.search(text):
            continue
        try:
            parsed = expressions.parse(text)
            values = {each: scopes.get(each.scope, {}).get(each.name) for each in parsed.variables}
            value = repr(expressions.evaluate(parsed, values, as_stock=True))
        except expressions.ExpressionError:
            value = None
        valued += value is not None
        if value != (stock := ask_stock({"expression": text, "scopes": scopes})["value"]):
            differences.append(f"{text}: stock {stock}, ours {value}")
    assert not differences, "\n".join(differences[:20])
    assert valued > count * 0.25

"""Our Placement query, and our notifications, equal stock's."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from schedsvc.compute.host import Aggregate, Host
from schedsvc.compute.query.prefilters import PrefilterOptions
from schedsvc.compute.refusal import Refusal
from schedsvc.engine.contracts import InvalidRequest
from schedsvc.nova import notifications, request
from schedsvc.nova.db.aggregates import Aggregates
from schedsvc.nova.neutron import Neutron
from schedsvc.nova.scheduling import no_valid_host
from schedsvc.nova.scheduling.gather import Gatherer
from schedsvc.rpc.messages import Message
from tests.lab.environments import environment
from tests.nova.differential import random_queries
from tests.nova.differential.oracle import ask_stock


class FakeNeutron(Neutron):
    def __init__(self, network):
        self._network = network
        self.placement = SimpleNamespace(
            of_provider=lambda segment, *_: frozenset(network["segments"][segment])
        )

    def get(self, path, call, as_caller=False):
        url = urlsplit(path)
        collection, _, wanted = url.path.partition("/")
        entries = self._network[collection]
        if wanted:
            return {collection[:-1]: next(each for each in entries if each["id"] == wanted)}
        network = parse_qs(url.query).get("network_id")
        return {collection: [each for each in entries if not network or each["network_id"] in network]}


def ours(case, call, version, reporting=()):
    """`reporting` are the providers that have whichever trait is asked for."""
    switches = PrefilterOptions(**case["conf"]["scheduler"], **case["conf"]["workarounds"])
    hosts = [Host("h/n", "h", "n", each) for each in case["named_nodes"]]
    versions = {"oldest_version": min(case["oldest_compute"], version), "newest_version": version}
    cell = SimpleNamespace(nodes=SimpleNamespace(**versions, hosts=lambda: hosts))
    aggregates = Aggregates([Aggregate("", each["metadata"], each["uuid"]) for each in case["aggregates"]])
    placement = SimpleNamespace(candidates=lambda *_: {"allocation_requests": reporting})
    cloud = SimpleNamespace(neutron=FakeNeutron(case["network"]), placement=placement)
    try:
        queries = Gatherer(cloud, SimpleNamespace(switches=switches), call).queries([cell], aggregates)
    except Refusal as refusal:
        return {"refused": str(no_valid_host.error_for_caller(refusal))}
    except InvalidRequest as error:
        return {"invalid": str(error)}
    return {"queries": [[list(pair) for pair in query.parameters()] for query in queries]}


def without_changes(value):
    if isinstance(value, dict):
        return {key: without_changes(item) for key, item in value.items() if key != "nova_object.changes"}
    return [without_changes(item) for item in value] if isinstance(value, list) else value


def check_notifications(call, stock):
    member_of = [
        each.split(",") for each in (call.spec.get("requested_destination") or {}).get("aggregates") or ()
    ]
    assert notifications.versioned(call.request.spec, member_of) == without_changes(stock["versioned"])
    sent, expected = notifications.unversioned(call.request.spec)["request_spec"], stock["unversioned"]
    # For these two, stock sends the objects' internal state, including the caller's token.
    for each in (sent, expected):
        each["instance_properties"] |= {"pci_requests": "", "numa_topology": ""}
    assert sent == expected


@pytest.mark.parametrize(
    "count", [300, pytest.param(20_000, marks=[pytest.mark.long, pytest.mark.timeout(7200)])]
)
def test_the_query_equals_stocks(nova_env, tmp_path, count):
    cases = [random_queries.case(seed) for seed in range(count)]
    outcomes, parameters = Counter(), set()
    for case, stock in zip(cases, ask_stock(nova_env, "stock_queries.py", cases, tmp_path), strict=True):
        call = request.decode(Message("select_destinations", {"spec_obj": stock["spec"]}))
        check_notifications(call, stock)
        (outcome,) = stock.keys() & {"queries", "refused", "invalid"}
        outcomes[outcome] += 1
        result = ours(case, call, stock["version"])
        # nova-api rejects an invalid flavor or image first, so for those only a crash would matter.
        if outcome == "queries":
            assert result == {"queries": stock["queries"]}, f"seed {case['seed']}"
        elif outcome == "refused":
            assert "queries" not in result, f"seed {case['seed']}"
            # Where there are several causes, each side may name another.
            outcomes["in the same words"] += result == {"refused": stock["refused"]}
        for query in stock.get("queries", ()):
            parameters.update(word for pair in query for word in ",".join(pair).replace(":", ",").split(","))
    print(dict(outcomes))
    assert outcomes["queries"] > 0.7 * count
    assert outcomes["in the same words"] > max(0.03 * count, 0.75 * outcomes["refused"])
    rare = {
        "COMPUTE_REMOTE_MANAGED_PORTS",
        "MEM_ENCRYPTION_CONTEXT",
        "PCPU",
        "same_subtree",
        "!in",
        "in_tree",
    }
    assert rare <= parameters


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("release", "version"), [("2024.1", 67), ("2024.2", 67), ("2025.1", 68), ("2025.2", 70), ("2026.1", 72)]
)
def test_the_query_equals_that_of_the_clouds_own_release(tmp_path, release, version):
    env = environment(Path(__file__).parents[2] / "lab" / release / "nova-requirements.txt")
    cases = [random_queries.case(seed) for seed in range(1000)]
    answers, compared = ask_stock(env, "stock_queries.py", cases, tmp_path), 0
    for case, stock in zip(cases, answers, strict=True):
        assert stock["version"] == version
        if "spec" not in stock:
            continue
        call = request.decode(Message("select_destinations", {"spec_obj": stock["spec"]}))
        result = ours(case, call, version, ["a compute that reports a TPM's model"] * (release != "2024.1"))
        if "queries" in stock:
            assert result == {"queries": stock["queries"]}, f"seed {case['seed']}"
            compared += 1
        elif "refused" in stock:
            assert "queries" not in result, f"seed {case['seed']}"
    assert compared > 0.6 * len(cases)

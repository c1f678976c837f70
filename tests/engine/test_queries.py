"""The query hint and the operators of extra specs."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsvc.engine import queries, specs
from schedsvc.engine.contracts import InvalidRequest
from tests.engine.arbitrary import json_values

HOST = {("free",): 50, ("service", "zone"): "az1"}
OPERATORS = ["=", "<", ">=", "in", "not", "or", "and"]


@pytest.mark.parametrize(
    ("query", "matches"),
    [
        ([], True),
        ([">=", "$free", 50], True),
        ([">", "$free", 10, 60], False),
        (["in", "$service.zone", "az1", "az2"], True),
        (["and", ["<", "$free", 60], ["=", "$service.zone", "az2"]], False),
        (["not", ["=", "$free", 1]], True),
        (["=", "$nothing", 1], False),
    ],
)
def test_queries(query, matches):
    assert queries.parse(json.dumps(query)).matches(HOST.get) is matches


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1", "not JSON"),
        ('{"a": 1}', "must be a JSON list"),
        ('["~", 1]', "no operator '~'"),
        ('["not",' * 33 + "1" + "]" * 33, "nested deeper than 32"),
        ("[" * 8000 + "]" * 8000, "nested deeper than 32"),
        ('["or"' + ",1" * 9000 + "]", "longer than 16384"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_query_names_its_cause(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        queries.parse(text)


QUERIES = st.recursive(
    json_values("$free", "$", "$a.b", *OPERATORS),
    lambda inner: st.builds(
        lambda sign, rest: [sign, *rest], st.sampled_from(OPERATORS), st.lists(inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(max_examples=250)
@given(QUERIES.map(json.dumps) | st.text(), json_values())
def test_any_query_is_refused_or_answered(text, value):
    # A TypeError is how a query tells its filter that this host's value cannot be compared.
    with contextlib.suppress(InvalidRequest):
        query = queries.parse(text)
        with contextlib.suppress(TypeError):
            assert query.matches(lambda _: value) in (True, False)


@pytest.mark.parametrize(
    ("spec", "passes", "fails"),
    [
        ("ssd", "ssd", "SSD"),
        ("5", "5", 5),
        ("True", "True", True),
        ("ss.*", "ss.*", "ssd"),
        ("= 5", 6, 4),
        ("== 5", "5.0", "five"),
        ("<= 5 ignored", 5, None),
        ("s< b", "a", "b"),
        ("<in> sd", "ssd", "hdd"),
        ("<is> True", "yes", False),
        ("<or> a <or> b", "b", "<or>"),
    ],
)
def test_spec_operators(spec, passes, fails):
    assert (specs.matcher(spec)(passes), specs.matcher(spec)(fails)) == (True, False)

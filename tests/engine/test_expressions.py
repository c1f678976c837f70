import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsvc.engine.expressions import ExpressionError, Variable, evaluate, parse, syntax
from tests.engine.arbitrary import json_values

VALUES = {Variable("volume", "size"): 10, Variable("stats", "ratio"): 1.5, Variable("extra", "text"): "12"}
TOKENS = [
    *"+-*/^<>!?:,()",
    "==",
    "<>",
    "and",
    "or",
    "not",
    "max",
    "abs",
    "0",
    "9",
    "99999",
    "0.5",
    "'a'",
    "v.a",
    "v.b",
]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * 3 ^ 2", 19),
        ("-2 ^ 2", -4),
        ("2 ^ 3 ^ 2", 512),
        ("7 / 2", 3.5),
        ("1 < volume.size <= 10", True),
        ("not (1 > 2)", True),
        ("not 1 > 2", False),
        ("1andvolume.size", 10),
        ("0ornot 0", True),
        ("max(1, abs(-7), 3) - min(4, 5)", 3),
        ("extra.text + 1", 13),
        ("'ssd' == \"ssd\"", True),
        ("volume.size > 5 ? 100 : 25", 100),
    ],
)
def test_values(text, value):
    assert evaluate(parse(text), VALUES) == value


@pytest.mark.parametrize(
    ("text", "ours", "stocks"),
    [
        ("1 and 1 and 0", 0, 1),
        ("0 or 0 or 1", 1, 0),
        ("stats.ratio > 1", True, False),
        ("0 ? 1 : 0 ? 2 : 3", 3, 0),
        ("volume.size and 1", 1, None),
    ],
)
def test_what_stock_misreads_is_evaluated_as_written(text, ours, stocks):
    assert evaluate(parse(text), VALUES) == ours
    with pytest.raises(ExpressionError) if stocks is None else contextlib.nullcontext():
        assert evaluate(parse(text), VALUES, as_stock=True) == stocks


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 +", "unexpected end at column 4"),
        ("1 $ 2", r"unexpected '\$' at column 3"),
        ("volume.name > 1", "volume.name is not set"),
        ("1 / 0", "division by zero"),
        ("__import__('os')", "is not a function"),
        ("9 ^ 9 ^ 9 ^ 9", "too large"),
        ("'a' * 99999999999", "too long"),
        ("(" * 25 + "1" + ")" * 25, "nested deeper than 24"),
        ("-" * 3000 + "1", "nested deeper than 24"),
        ("1+" * syntax.MAX_LENGTH + "1", "longer than 4096"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_their_cause(text, cause):
    with pytest.raises(ExpressionError, match=cause):
        evaluate(parse(text), VALUES)


def test_the_limits_themselves_are_accepted():
    assert evaluate(parse("(" * 24 + "1" + ")" * 24), {}) == 1
    assert evaluate(parse("1+" * 2047 + "1"), {}) == 2048


WELL_FORMED = st.recursive(
    st.sampled_from(["0", "99999", "0.5", "'a'", "v.a", "v.b"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from([*(f"({{}} {s} {{}})" for s in "+-*/^<,"), "max({}, {})", "-{}", "abs({})"]),
        inner,
        inner,
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(
    WELL_FORMED | st.lists(st.sampled_from(TOKENS), max_size=12).map(" ".join) | st.text(),
    json_values(),
    json_values(),
)
def test_any_text_on_any_values_gives_a_value_or_an_expression_error(text, a, b):
    with contextlib.suppress(ExpressionError):
        value = evaluate(parse(text), {Variable("v", "a"): a, Variable("v", "b"): b})
        assert isinstance(value, int | float | complex | str | list)

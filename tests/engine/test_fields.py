import math
from types import MappingProxyType

import pytest

from schedsvc.engine import fields
from schedsvc.engine.contracts import InvalidRequest, Rejection


@pytest.mark.parametrize(
    ("check", "value", "expected"),
    [
        (fields.whole, 4, 4),
        (fields.whole, 4.0, 4),
        (fields.whole, "4", 4),
        (fields.number, 0.5, 0.5),
        (fields.boolean, False, False),
        (fields.text, "", ""),
        (fields.optional_text, None, None),
        (fields.name, "a", "a"),
        (fields.mapping, MappingProxyType({"a": 1}), MappingProxyType({"a": 1})),
        (fields.optional_mapping, None, {}),
        (fields.sequence, (1, 2), [1, 2]),
        (fields.optional_sequence, None, []),
        (fields.texts, "ab", ("ab",)),
        (fields.texts, ["a", "b"], ("a", "b")),
        (fields.texts, None, ()),
        (fields.text_values, {"a": 1, "b": "c"}, {"a": "1", "b": "c"}),
    ],
)
def test_a_valid_value_is_returned_in_its_type(check, value, expected):
    result = check(value, "a.b")
    assert result == expected
    assert type(result) is type(expected)


@pytest.mark.parametrize(
    ("check", "value", "message"),
    [
        (fields.whole, "many", "a.b must be a whole number of at least 0, not 'many'"),
        (fields.whole, None, "a.b must be a whole number of at least 0, not None"),
        (fields.whole, True, "a.b must be a whole number of at least 0, not True"),
        (fields.whole, -1, "a.b must be a whole number of at least 0, not -1"),
        (fields.whole, 1.5, "a.b must be a whole number of at least 0, not 1.5"),
        (fields.whole, math.inf, "a.b must be a whole number of at least 0, not inf"),
        (fields.whole, 2**63, f"a.b must be a whole number of at most {2**63 - 1}, not {2**63}"),
        (fields.number, math.nan, "a.b must be a number of at least 0, not nan"),
        (fields.number, "1", "a.b must be a number of at least 0, not '1'"),
        (fields.number, True, "a.b must be a number of at least 0, not True"),
        (fields.boolean, 1, "a.b must be true or false, not 1"),
        (fields.text, None, "a.b must be text, not None"),
        (fields.optional_text, 7, "a.b must be text, not 7"),
        (fields.name, "", "a.b must be a name, not ''"),
        (fields.mapping, None, "a.b must be an object, not None"),
        (fields.optional_mapping, [], "a.b must be an object, not []"),
        (fields.sequence, None, "a.b must be a list, not None"),
        (fields.optional_sequence, "ab", "a.b must be a list, not 'ab'"),
        (fields.texts, ["a", 1], "a.b must be a list of text, not ['a', 1]"),
        (fields.text_values, {"c": None}, "a.b.c must be text, not None"),
    ],
)
def test_the_error_names_the_path_and_the_value(check, value, message):
    with pytest.raises(InvalidRequest) as raised:
        check(value, "a.b")
    assert str(raised.value) == message


def test_a_default_replaces_only_a_missing_number():
    assert [fields.whole(value, "n", default=7) for value in (None, 0)] == [7, 0]


def test_limits_are_inclusive():
    assert fields.whole(-2, "n", least=-2, most=-2) == -2
    assert fields.sequence([1], "n", most=1) == [1]
    with pytest.raises(fields.BadField, match="a list of at most 1 entries"):
        fields.sequence([1, 2], "n", most=1)
    with pytest.raises(fields.BadField, match="an object of at most 0 entries"):
        fields.mapping({"a": 1}, "n", most=0)


def test_the_message_is_one_short_line():
    message = str(fields.BadField("a\nb", "text", ["\n" * 10_000] * 10_000))
    assert message.isprintable()
    assert len(message) < 300


def test_the_error_converts_to_a_rejection():
    rejection = fields.BadField("pools", "a list", 7).as_rejection("bad_report")
    assert rejection == Rejection("bad_report", "pools", "a list", 7)


def test_nesting_counts_dicts_and_lists():
    assert not fields.too_deep([1, {"a": [1]}], 2)
    assert fields.too_deep([1, {"a": [[]]}], 2)

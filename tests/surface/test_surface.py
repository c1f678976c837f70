"""Nothing that a release made public may be removed or changed. README.md says what to do if one fails."""

import pytest

from tests.surface import daemons, declarations, outputs, pins


def test_commands_and_flags():
    pins.check("commands", declarations.commands())


def test_options():
    pins.check("options", declarations.options())


def test_entry_points():
    pins.check("entry-points", declarations.entry_points())


def test_python_api():
    pins.check("python-api", declarations.python_api())


def test_labels_of_counters():
    pins.check("counters", declarations.counters())


def test_table_columns(tmp_path):
    pins.check("tables", outputs.tables(tmp_path))


def test_json_output_for_data_that_a_release_stored(tmp_path):
    pins.check("json", outputs.json_output(tmp_path / "commands"))


def test_rpc_methods_http_routes_and_metrics(lab, rabbitmq):
    pins.check("daemons", daemons.daemons(lab, rabbitmq))


def test_additions_pass_and_each_removal_or_change_is_named():
    pinned = {"a": {"kept": "1", "removed": "2", "changed": "3", ".empty": "{}"}, "b": {}}
    current = {"a": {"kept": "1", "changed": "4", "added": "5", ".empty.key": "6"}, "c": {}}
    assert pins.breaking_changes(pinned, current) == [
        "[a] removed was removed",
        "[a] changed changed from `3` to `4`",
        "[b] was removed",
    ]


@pytest.mark.parametrize(
    ("signature", "is_compatible"),
    [
        ("(renamed, /, b, c=1, *, d=2)", True),
        ("(a, /, b, c=1, added=0, *, d=2)", True),
        ("(a, /, b, c=1, *args, added=0, d=2, **kwargs)", True),
        ("(a, /, b, c=1, *, d=2, required)", False),
        ("(a, /, b, inserted=0, c=1, *, d=2)", False),
        ("(a, /, renamed, c=1, *, d=2)", False),
        ("(a, /, b, c=9, *, d=2)", False),
        ("(a, /, b, c, *, d=2)", False),
        ("(a, /, b, *, c=1, d=2)", False),
        ("(a, /, b, c=1)", False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(signature, is_compatible):
    assert pins.is_compatible("def (a, /, b, c=1, *, d=2)", f"def {signature}") is is_compatible


def test_the_range_of_an_option_may_only_widen():
    assert pins.is_compatible("from 1 to 10", "from 0 to None")
    assert not pins.is_compatible("from 1 to 10", "from 2 to 10")
    assert not pins.is_compatible("from 1 to None", "from 1 to 10")

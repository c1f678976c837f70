"""Find the `filter_function`s and `goodness_function`s that cannot work, or that stock reads otherwise."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from schedsvc.engine.expressions import Expression, ExpressionError, Variable, evaluate, parse
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.check.conf_lines import Line, enabled_backends
from schedsvc.insight.check.ineffective_options import Mistake
from schedsvc.snapshot import case_keys
from schedsvc.volume.functions import FILTER_STATS, STATS

FUNCTIONS = {"filter_function": "DriverFilter", "goodness_function": "GoodnessWeigher"}

_SCOPES = ("stats", "capabilities", "volume", "extra", "qos")
_CONSEQUENCES = {"filter_function": "no volume passes", "goodness_function": "the pool scores 0"}
_MOST_FUNCTIONS = 50
_MOST_VARIABLES = 8
_AT_THE_BACKEND = "correct it at the backend"


def _suggestion(word: str, known: Collection[str], form: str = "{}") -> str:
    close = difflib.get_close_matches(word, sorted(known), 1, 0.7)
    return f"did you mean {form.format(close[0])}?" if close else _AT_THE_BACKEND


def _never_set(variable: Variable, key: str, report: Mapping[str, Any] | None) -> Mistake | None:
    scope, name = variable
    if scope not in _SCOPES:
        return Mistake(f"but there is no `{scope}.`", _suggestion(scope, _SCOPES, f"{{}}.{name}"))
    if scope == "stats" and name not in (stats := FILTER_STATS if key == "filter_function" else STATS):
        fix = _suggestion(name, stats, "stats.{}")
        return Mistake(
            "which is not one of the stats", f"{fix} All that a pool reports is in `capabilities.`"
        )
    if scope == "volume" and name not in case_keys.VOLUME:
        return Mistake("which is not a field of a volume", _suggestion(name, case_keys.VOLUME, "volume.{}"))
    if scope == "capabilities" and report is not None and report.get(name) is None:
        return Mistake("which the pool does not report", _suggestion(name, report, "capabilities.{}"))
    return None


def _always_wrong(expression: Expression, key: str) -> str | None:
    """Why it has no usable value, whether its variables are numbers or text."""
    variables, fault = expression.variables, None
    if len(variables) > _MOST_VARIABLES:
        return None
    for values in product(*((10**n + 7, "text") for n in range(len(variables)))):
        try:
            value = evaluate(expression, dict(zip(variables, values, strict=True)))
        except ExpressionError as error:
            fault = fault or f"fails ({error})"
            continue
        if variables:
            return None
        if key == "filter_function":
            return None if value else "is always false"
        return None if isinstance(value, int | float) and 0 <= value <= 100 else "is not from 0 to 100"
    return fault


def of_function(
    key: str, text: str, where: str, enabled: Collection[str], report: Mapping[str, Any] | None = None
) -> Iterator[Mistake]:
    """`report` is the pool's, if the function came from one."""
    label = f"the {key} of {plain(where)}"
    if (plugin := FUNCTIONS[key]) not in enabled:
        yield Mistake(f"{label} has no effect: {plugin} is not enabled", f"enable {plugin}")
        return
    try:
        expression = parse(text)
    except ExpressionError as error:
        yield Mistake(f"{label} cannot be parsed: {error}", _AT_THE_BACKEND)
        return
    for variable in expression.variables:
        if unset := _never_set(variable, key, report):
            reads = f"{label} reads {plain('.'.join(variable))}"
            yield Mistake(f"{reads}, {unset.detail}; wherever it does, {_CONSEQUENCES[key]}", unset.fix)
        value = report.get(variable.name) if report and variable.scope in ("stats", "capabilities") else None
        if key == "filter_function" and isinstance(value, float) and not value.is_integer():
            detail = f"{label} reads {variable.name}, now {value}, whose fraction cinder-scheduler would drop"
            yield Mistake(detail, "make sure that no threshold depends on the rounding")
    if expression.misread_by_stock:
        yield Mistake(
            f"{label}, {quoted(text)}, is evaluated as written, but cinder-scheduler reads only "
            "two operands of a chain, and fails on a name directly before `and` or `or`",
            "add brackets, so that both read it alike",
        )
    if fault := _always_wrong(expression, key):
        fix = f"{_AT_THE_BACKEND}; a variable is written like volume.size or capabilities.utilization"
        yield Mistake(f"{label}, {quoted(text)}, {fault}, so {_CONSEQUENCES[key]}", fix)


def in_files(lines: Sequence[Line], enabled: Collection[str]) -> Iterator[Mistake]:
    latest = {line.place: line for line in lines}
    backends = enabled_backends(lines)
    for line in latest.values():
        if line.name not in FUNCTIONS or not line.value:
            continue
        if not backends or line.section in {*backends, "backend_defaults"}:
            yield from of_function(line.name, line.value, f"[{line.section}]", enabled)
        elif line.section == "DEFAULT":
            detail = f"{line.label} has no effect: backends do not read it from there"
            yield Mistake(detail, "move it to [backend_defaults], or to a backend's section")
        else:
            detail = f"{line.label} has no effect on this host: enabled_backends does not list that section"
            yield Mistake(detail, "add it there, or correct the section's name")


def in_reports(pools: Mapping[str, Mapping[str, Any]], enabled: Collection[str]) -> Iterator[Mistake]:
    """One pool speaks for all that have the same function and report the same keys."""
    alike = {
        (key, str(report[key]), frozenset(report)): name
        for name, report in pools.items()
        for key in FUNCTIONS
        if report.get(key)
    }
    for (key, text, _), name in list(alike.items())[:_MOST_FUNCTIONS]:
        yield from of_function(key, text, name, enabled, pools[name])

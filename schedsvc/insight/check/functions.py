"""Find the `filter_function`s and `goodness_function`s that cannot work, or that stock reads differently."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from schedsvc.engine.expressions import Expression, ExpressionError, Variable, evaluate, parse
from schedsvc.engine.text import plain, quoted
from schedsvc.insight.check.conf_lines import Line, enabled_backends
from schedsvc.insight.check.findings import Problem
from schedsvc.snapshot import case_keys
from schedsvc.volume.functions import FILTER_STATS, STATS

FUNCTIONS = {"filter_function": "DriverFilter", "goodness_function": "GoodnessWeigher"}

_SCOPES = ("stats", "capabilities", "volume", "extra", "qos")
_CONSEQUENCES = {"filter_function": "no volume passes", "goodness_function": "the pool scores 0"}
_MAX_FUNCTIONS = 50
_MAX_VARIABLES = 8
_WHERE_REPORTS_ARE = "All that a pool reports is in `capabilities.`"
_FIX_AT_BACKEND = "correct it at the backend"


def _suggestion(word: str, known: Collection[str], form: str = "{}") -> str:
    close = difflib.get_close_matches(word, sorted(known), 1, 0.7)
    return f"did you mean {form.format(close[0])}?" if close else _FIX_AT_BACKEND


def _undefined_variable(variable: Variable, key: str, report: Mapping[str, object] | None) -> Problem | None:
    scope, name = variable
    if scope not in _SCOPES:
        return Problem(f"but there is no `{scope}.`", _suggestion(scope, _SCOPES, f"{{}}.{name}"))
    if scope == "stats" and name not in (stats := FILTER_STATS if key == "filter_function" else STATS):
        fix = _suggestion(name, stats, "stats.{}")
        return Problem("which is not one of the stats", f"{fix} {_WHERE_REPORTS_ARE}")
    if scope == "volume" and name not in case_keys.VOLUME:
        return Problem("which is not a field of a volume", _suggestion(name, case_keys.VOLUME, "volume.{}"))
    if scope == "capabilities" and report is not None and report.get(name) is None:
        return Problem("which the pool does not report", _suggestion(name, report, "capabilities.{}"))
    return None


def _why_never_usable(expression: Expression, key: str) -> str | None:
    """Say why the expression never gives a usable value, with numbers or text as its variables."""
    variables, failure = expression.variables, None
    if len(variables) > _MAX_VARIABLES:
        return None
    for values in product(*((10**n + 7, "text") for n in range(len(variables)))):
        try:
            value = evaluate(expression, dict(zip(variables, values, strict=True)))
        except ExpressionError as error:
            failure = failure or f"fails ({error})"
            continue
        if variables:
            return None
        if key == "filter_function":
            return None if value else "is always false"
        return None if isinstance(value, int | float) and 0 <= value <= 100 else "is not from 0 to 100"
    return failure


def _check_function(
    key: str, text: str, source: str, enabled: Collection[str], report: Mapping[str, object] | None = None
) -> Iterator[Problem]:
    """Check one function. `report` is the pool's capability report, if the function came from one."""
    label = f"the {key} of {plain(source)}"
    if (plugin := FUNCTIONS[key]) not in enabled:
        yield Problem(f"{label} has no effect: {plugin} is not enabled", f"enable {plugin}")
        return
    try:
        expression = parse(text)
    except ExpressionError as error:
        yield Problem(f"{label} cannot be parsed: {error}", _FIX_AT_BACKEND)
        return
    for variable in expression.variables:
        if unset := _undefined_variable(variable, key, report):
            reads = f"{label} reads {plain('.'.join(variable))}"
            yield Problem(f"{reads}, {unset.detail}; wherever it does, {_CONSEQUENCES[key]}", unset.fix)
        value = report.get(variable.name) if report and variable.scope in ("stats", "capabilities") else None
        if key == "filter_function" and isinstance(value, float) and not value.is_integer():
            detail = f"{label} reads {variable.name}, now {value}, whose fraction cinder-scheduler would drop"
            yield Problem(detail, "make sure that no threshold depends on the rounding")
    if expression.misread_by_stock:
        yield Problem(
            f"{label}, {quoted(text)}, is evaluated as written, but cinder-scheduler reads only "
            "two operands of a chain, and fails on a name directly before `and` or `or`",
            "add brackets, so that both read it alike",
        )
    if failure := _why_never_usable(expression, key):
        fix = f"{_FIX_AT_BACKEND}; a variable is written like volume.size or capabilities.utilization"
        yield Problem(f"{label}, {quoted(text)}, {failure}, so {_CONSEQUENCES[key]}", fix)


def in_files(lines: Sequence[Line], enabled: Collection[str]) -> Iterator[Problem]:
    latest = {line.key: line for line in lines}
    backends = enabled_backends(lines)
    for line in latest.values():
        if line.name not in FUNCTIONS or not line.value:
            continue
        if not backends or line.section in {*backends, "backend_defaults"}:
            yield from _check_function(line.name, line.value, f"[{line.section}]", enabled)
        elif line.section == "DEFAULT":
            detail = f"{line.label} has no effect: backends do not read it from there"
            yield Problem(detail, "move it to [backend_defaults], or to a backend's section")
        else:
            detail = f"{line.label} has no effect on this host: enabled_backends does not list that section"
            yield Problem(detail, "add it there, or correct the section's name")


def in_reports(pools: Mapping[str, Mapping[str, object]], enabled: Collection[str]) -> Iterator[Problem]:
    """Check reported functions, once for all pools that have the same function and report the same keys."""
    samples = {
        (key, str(report[key]), frozenset(report)): name
        for name, report in pools.items()
        for key in FUNCTIONS
        if report.get(key)
    }
    for (key, text, _), name in list(samples.items())[:_MAX_FUNCTIONS]:
        yield from _check_function(key, text, name, enabled, pools[name])

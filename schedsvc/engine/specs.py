"""The operators of extra specs: `>= 5`, `<is> True`, `<or> ssd <or> nvme` and the rest."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from oslo_utils.strutils import bool_from_string

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import plain, quoted

Matcher = Callable[[Any], bool]

MAX_PATTERN = 1000
_PATTERN_MEMORY = 1 << 20

_ON_NUMBERS: dict[str, Callable[[float, float], bool]] = {
    "=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
}
_ON_VALUES: dict[str, Callable[[Any, str], bool]] = {
    "s==": operator.eq,
    "s!=": operator.ne,
    "s<": operator.lt,
    "s<=": operator.le,
    "s>": operator.gt,
    "s>=": operator.ge,
    "<in>": operator.contains,
    "<is>": lambda value, word: bool_from_string(value) == bool_from_string(word),
}


@lru_cache(maxsize=64)
def _compiled(pattern: str) -> Any:
    """RE2 takes time in proportion to the value's length, whatever the pattern. Text is the complaint."""
    import re2

    if len(pattern) > MAX_PATTERN:
        return f"longer than {MAX_PATTERN} characters"
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, _PATTERN_MEMORY
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error as error:
        complaint = error.args[0]
        return plain(complaint.decode(errors="replace") if isinstance(complaint, bytes) else complaint, 80)


def _found_in(pattern: str, value: Any) -> bool:
    if isinstance(compiled := _compiled(pattern), str):
        raise InvalidRequest(f"<re> {quoted(pattern)} is not a usable pattern: {compiled}")
    return isinstance(value, str | int | float) and bool(compiled.search(str(value).encode(errors="replace")))


@lru_cache(maxsize=4096)
def matcher(spec: str | None) -> Matcher:
    """A test of reported values against `spec`. It raises TypeError for a value of the wrong kind."""
    sign, *words = (spec or "").split() or [""]
    if sign == "<or>":
        choices = words[::2]
        return lambda value: value in choices
    if sign == "<re>" and spec and words:
        return partial(_found_in, spec.split(maxsplit=1)[1].rstrip())
    if sign not in _ON_NUMBERS and sign not in _ON_VALUES:
        return lambda value: bool(value == spec)

    def matches(value: Any) -> bool:
        if value is None or not words:
            return False
        if sign in _ON_VALUES:
            return _ON_VALUES[sign](value, words[0])
        try:
            return _ON_NUMBERS[sign](float(value), float(words[0]))
        except (ValueError, OverflowError):
            return False

    return matches


@lru_cache(maxsize=4096)
def flavor_matcher(spec: str) -> Matcher:
    """`matcher` in the dialect of flavors, with `<all-in>` and no `<is>` or `<re>`. Values are text."""
    sign, *words = spec.split() or [""]
    if sign == "<all-in>":
        return lambda value: bool(words) and all(word in value for word in words)
    return (lambda value: bool(value == spec)) if sign in ("<is>", "<re>") else matcher(spec)

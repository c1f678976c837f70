"""Match values against extra specs that use operators, such as `>= 5` and `<or> ssd <or> nvme`."""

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
def _compile(pattern: str) -> Callable[[bytes], object] | str:
    """Return the pattern's search function, or an error message. RE2 runs in linear time on any pattern."""
    import re2

    if len(pattern) > MAX_PATTERN:
        return f"longer than {MAX_PATTERN} characters"
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, _PATTERN_MEMORY
    try:
        search: Callable[[bytes], object] = re2.compile(pattern.encode(errors="replace"), options).search
        return search
    except re2.error as error:
        message = error.args[0]
        return plain(message.decode(errors="replace") if isinstance(message, bytes) else message, 80)


def _found_in(pattern: str, value: object) -> bool:
    if isinstance(search := _compile(pattern), str):
        raise InvalidRequest(f"<re> {quoted(pattern)} is not a usable pattern: {search}")
    return isinstance(value, str | int | float) and bool(search(str(value).encode(errors="replace")))


@lru_cache(maxsize=4096)
def matcher(spec: str | None) -> Matcher:
    """Return a function that tests a value against `spec`, and raises TypeError if it has the wrong type."""
    operator_name, *words = (spec or "").split() or [""]
    if operator_name == "<or>":
        choices = words[::2]
        return lambda value: value in choices
    if operator_name == "<re>" and spec and words:
        return partial(_found_in, spec.split(maxsplit=1)[1].rstrip())
    if operator_name not in _ON_NUMBERS and operator_name not in _ON_VALUES:
        return lambda value: bool(value == spec)

    def matches(value: Any) -> bool:
        if value is None or not words:
            return False
        if operator_name in _ON_VALUES:
            return _ON_VALUES[operator_name](value, words[0])
        try:
            return _ON_NUMBERS[operator_name](float(value), float(words[0]))
        except (ValueError, OverflowError):
            return False

    return matches


@lru_cache(maxsize=4096)
def flavor_matcher(spec: str) -> Matcher:
    """Return a `matcher` of strings for a flavor's spec, which has `<all-in>` but no `<is>` or `<re>`."""
    operator_name, *words = spec.split() or [""]
    if operator_name == "<all-in>":
        return lambda value: bool(words) and all(word in value for word in words)
    return (lambda value: bool(value == spec)) if operator_name in ("<is>", "<re>") else matcher(spec)

"""The operators of extra specs: `>= 5`, `<is> True`, `<or> ssd <or> nvme` and the rest."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from oslo_utils.strutils import bool_from_string

Matcher = Callable[[Any], bool]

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


@lru_cache(maxsize=4096)
def matcher(spec: str | None) -> Matcher:
    """A test of reported values against `spec`. It raises TypeError for a value of the wrong kind."""
    sign, *words = (spec or "").split() or [""]
    if sign == "<or>":
        choices = words[::2]
        return lambda value: value in choices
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
    """`matcher` in the dialect of flavors, which has `<all-in>` and lacks `<is>`. Values are text."""
    sign, *words = spec.split() or [""]
    if sign == "<all-in>":
        return lambda value: bool(words) and all(word in value for word in words)
    return (lambda value: bool(value == spec)) if sign == "<is>" else matcher(spec)

"""Parse and evaluate the `query` hint, such as `["and", [">=", "$free_capacity_gb", 100], ...]`."""

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from schedsvc.engine.contracts import InvalidRequest
from schedsvc.engine.text import quoted

MAX_LENGTH = 16_384
MAX_NESTING = 32

Path = tuple[str, ...]
Lookup = Callable[[Path], object]
_Term = Callable[[Lookup], object]


def _first_against_rest(compare: Callable[[Any, Any], object]) -> Callable[[list[object]], bool]:
    # Do not short-circuit, so that an operand of the wrong type is an error in any position.
    return lambda values: len(values) > 1 and False not in [compare(values[0], v) for v in values[1:]]


_OPERATORS: dict[str, Callable[[list[object]], object]] = {
    "=": _first_against_rest(operator.eq),
    "<": _first_against_rest(operator.lt),
    ">": _first_against_rest(operator.gt),
    "<=": _first_against_rest(operator.le),
    ">=": _first_against_rest(operator.ge),
    "in": lambda values: len(values) > 1 and values[0] in values[1:],
    "not": lambda values: [not value for value in values],
    "or": any,
    "and": all,
}


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    paths: tuple[Path, ...]
    _root: _Term

    def matches(self, lookup: Lookup) -> bool:
        """Evaluate the query. `lookup` returns None for a missing attribute, and that operand is ignored."""
        result = self._root(lookup)
        return any(result) if isinstance(result, list) else bool(result)


def _compile(node: object, paths: dict[Path, None], depth: int) -> _Term:
    if isinstance(node, str) and node.startswith("$"):
        path = tuple(node[1:].split("."))
        paths[path] = None
        return lambda lookup: lookup(path)
    if not isinstance(node, list):
        constant = None if node == "" else node
        return lambda _: constant
    if not node:
        return lambda _: True
    if depth > MAX_NESTING:
        raise InvalidRequest(f"the query is nested deeper than {MAX_NESTING} levels")
    if not isinstance(node[0], str) or node[0] not in _OPERATORS:
        raise InvalidRequest(f"the query has no operator {quoted(node[0])}; use {' '.join(_OPERATORS)}")
    apply = _OPERATORS[node[0]]
    terms = [_compile(operand, paths, depth + 1) for operand in node[1:]]
    return lambda lookup: apply([value for term in terms if (value := term(lookup)) is not None])


@lru_cache(maxsize=256)
def parse(text: str) -> Query:
    if len(text) > MAX_LENGTH:
        raise InvalidRequest(f"the query is longer than {MAX_LENGTH} characters")
    try:
        tree = json.loads(text) or []
    except RecursionError:
        raise InvalidRequest(f"the query is nested deeper than {MAX_NESTING} levels") from None
    except ValueError as error:
        raise InvalidRequest(f"the query is not JSON: {error}") from None
    if not isinstance(tree, list):
        raise InvalidRequest(f"the query must be a JSON list, not {quoted(tree)}")
    paths: dict[Path, None] = {}
    root = _compile(tree, paths, 1)
    return Query(text, tuple(paths), root)

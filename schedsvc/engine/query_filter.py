"""The base class of JsonFilter, which applies the `query` hint to any kind of host."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic

from schedsvc.engine import queries
from schedsvc.engine.contracts import SKIP, Filter, InvalidRequest, R, Rejection
from schedsvc.engine.fleet import H, Hosts, Mask
from schedsvc.engine.text import quoted


def _lookup(attribute: Callable[[H, str], object], host: H, path: queries.Path) -> object:
    value = attribute(host, path[0])
    for step in path[1:]:
        if value is None:
            break
        if not isinstance(value, Mapping):
            raise TypeError(f"${'.'.join(path)} looks inside {quoted(value)}")
        value = value.get(step)
    return value


@dataclass(frozen=True, slots=True)
class _Inputs(Generic[H]):
    """A cache key that is equal for hosts on which the query reads equal values."""

    attribute: Callable[[H, str], object]
    paths: tuple[queries.Path, ...]

    def __call__(self, host: H) -> str:
        return repr([_lookup(self.attribute, host, path) for path in self.paths])


class QueryFilter(Filter[H, R]):
    @staticmethod
    @abstractmethod
    def attribute(host: H, name: str, /) -> object:
        """Return the value of `$name`, or None if the host has no such attribute."""

    @abstractmethod
    def hint(self, request: R, /) -> object: ...

    def prepare(self, request: R) -> object:
        if not (text := self.hint(request)):
            return SKIP
        if not isinstance(text, str):
            raise InvalidRequest(f"the hint query must be JSON text, not {quoted(text)}")
        return queries.parse(text)

    def check(self, host: H, query: queries.Query) -> Rejection | None:
        lookup = partial(_lookup, self.attribute, host)
        try:
            if query.matches(lookup):
                return None
            found = {".".join(path): lookup(path) for path in query.paths}
        except TypeError as error:
            return Rejection("query_not_comparable", str(error), query.text)
        return Rejection("query_false", wanted=query.text, found=found)

    def screen(self, hosts: Hosts[H], query: queries.Query) -> Mask:
        inputs = _Inputs(self.attribute, query.paths)
        return hosts.having(inputs, lambda host: self.check(host, query) is not None, query.text)

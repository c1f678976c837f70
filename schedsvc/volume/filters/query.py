from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from schedsvc.engine import queries
from schedsvc.engine.contracts import SKIP, Filter, InvalidRequest, Rejection
from schedsvc.engine.fleet import Hosts, Mask
from schedsvc.engine.text import quoted
from schedsvc.volume.attributes import attribute
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest


def _lookup(pool: Pool, path: queries.Path) -> Any:
    value = attribute(pool, path[0])
    for step in path[1:]:
        if value is None:
            break
        if not isinstance(value, Mapping):
            raise TypeError(f"${'.'.join(path)} looks inside {quoted(value)}")
        value = value.get(step)
    return value


@dataclass(frozen=True, slots=True)
class _Inputs:
    """Equal for pools on which a query reads equal values."""

    paths: tuple[queries.Path, ...]

    def __call__(self, pool: Pool) -> str:
        return repr([_lookup(pool, path) for path in self.paths])


class JsonFilter(Filter[Pool, VolumeRequest]):
    """The pool matches the hint `query`."""

    def prepare(self, request: VolumeRequest) -> object:
        text = request.hints.get("query")
        if not text:
            return SKIP
        if not isinstance(text, str):
            raise InvalidRequest(f"the hint query must be JSON text, not {quoted(text)}")
        return queries.parse(text)

    def check(self, pool: Pool, query: queries.Query) -> Rejection | None:
        try:
            if query.matches(partial(_lookup, pool)):
                return None
            found = {".".join(path): _lookup(pool, path) for path in query.paths}
        except TypeError as error:
            return Rejection("query_not_comparable", str(error), query.text)
        return Rejection("query_false", wanted=query.text, found=found)

    def screen(self, pools: Hosts[Pool], query: queries.Query) -> Mask:
        return pools.having(_Inputs(query.paths), lambda p: self.check(p, query) is not None, query.text)

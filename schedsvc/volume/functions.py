"""Run the `filter_function` or `goodness_function` that a backend reports."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

from schedsvc.engine.expressions import Expression, ExpressionError, Variable, evaluate, parse
from schedsvc.engine.text import plain, quoted
from schedsvc.volume.attributes import attribute
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

LOG = logging.getLogger(__name__)

T = TypeVar("T")

STATS = frozenset(
    {
        "host",
        "volume_backend_name",
        "vendor_name",
        "driver_version",
        "storage_protocol",
        "QoS_support",
        "total_capacity_gb",
        "allocated_capacity_gb",
        "free_capacity_gb",
        "reserved_percentage",
    }
)
FILTER_STATS = STATS | {"cluster_name", "backend_id"}
_POOL_SCOPES = ("stats", "capabilities")
_MAX_WARNINGS = 1000
_AS_STOCK = ContextVar("as_stock", default=False)


@contextmanager
def read_as_stock() -> Iterator[None]:
    """Evaluate functions with Cinder's errors, to find out whether those explain stock's choice."""
    token = _AS_STOCK.set(True)
    try:
        yield
    finally:
        _AS_STOCK.reset(token)


class PoolFunction(Generic[T]):
    """Evaluates one kind of function. `interpret` converts a value or an error to the plugin's result."""

    def __init__(
        self, capability: str, stats: frozenset[str], interpret: Callable[[object], T], exact: bool = True
    ) -> None:
        self._capability = capability
        self._stats = stats
        self._interpret = interpret
        self._exact = exact
        self._warned: set[str] = set()

    def text(self, pool: Pool) -> str | None:
        function = pool.capabilities.get(self._capability)
        return None if function is None else str(function)

    def inputs(self, pool: Pool) -> Hashable:
        """Return a cache key that is equal for pools on which the function gives equal results."""
        text = self.text(pool)
        if text is None:
            return None
        try:
            variables = parse(text).variables
        except ExpressionError:
            return text
        return text, repr([self._of_pool(v, pool) for v in variables if v.scope in _POOL_SCOPES])

    def results(self, text: str, pool: Pool, request: VolumeRequest) -> Iterator[T]:
        """Yield the result, or one for each spelling of the storage protocol if the function reads it."""
        try:
            expression = parse(text)
        except ExpressionError as error:
            yield self._interpret(error)
            return
        values = {
            v: self._of_pool(v, pool) if v.scope in _POOL_SCOPES else _of_request(v, request)
            for v in expression.variables
        }
        protocol = pool.capabilities.get("storage_protocol")
        readers = [v for v in values if v.scope in _POOL_SCOPES and v.name == "storage_protocol"]
        for spelling in protocol if readers and protocol and isinstance(protocol, list) else [protocol]:
            values.update(dict.fromkeys(readers, spelling))
            result = self._evaluate(expression, values, _AS_STOCK.get())
            self._warn_if_stock_differs(expression, values, result, pool)
            yield result

    def _of_pool(self, variable: Variable, pool: Pool) -> object:
        if variable.scope == "capabilities":
            return pool.capabilities.get(variable.name)
        return attribute(pool, variable.name) if variable.name in self._stats else None

    def _evaluate(self, expression: Expression, values: Mapping[Variable, object], as_stock: bool) -> T:
        try:
            return self._interpret(evaluate(expression, values, as_stock, self._exact))
        except ExpressionError as error:
            return self._interpret(error)

    def _warn_if_stock_differs(
        self, expression: Expression, values: Mapping[Variable, object], result: T, pool: Pool
    ) -> None:
        if expression.text in self._warned or len(self._warned) >= _MAX_WARNINGS:
            return
        fractions = any(isinstance(value, float) and not value.is_integer() for value in values.values())
        if not ((fractions and self._exact) or expression.misread_by_stock):
            return
        stock = self._evaluate(expression, values, as_stock=True)
        if stock != result:
            self._warned.add(expression.text)
            LOG.warning(
                "The %s of %s, %s, gives %s as written; cinder-scheduler would give %s",
                self._capability,
                plain(pool.name),
                quoted(expression.text),
                quoted(result),
                quoted(stock),
            )


def _of_request(variable: Variable, request: VolumeRequest) -> object:
    scope = {
        "volume": request.properties,
        "extra": request.extra_specs,
        "qos": request.properties.get("qos_specs"),
    }.get(variable.scope)
    return scope.get(variable.name) if isinstance(scope, Mapping) else None

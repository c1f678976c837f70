from collections.abc import Mapping
from dataclasses import dataclass, field

from schedsvc.engine.contracts import Filter, Rejection
from schedsvc.engine.expressions import ExpressionError
from schedsvc.engine.fleet import Floats, Hosts
from schedsvc.volume.functions import FILTER_STATS, PoolFunction
from schedsvc.volume.pool import Pool
from schedsvc.volume.request import VolumeRequest

_FALSE, _FAILED = "filter_function_false", "filter_function_failed"


@dataclass(frozen=True, slots=True)
class _Result:
    passes: bool
    error: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return "an error" if self.error else str(self.passes).lower()


def _interpret(value: object) -> _Result:
    return _Result(False, str(value)) if isinstance(value, ExpressionError) else _Result(bool(value))


class DriverFilter(Filter[Pool, VolumeRequest]):
    """Passes pools whose `filter_function` is true, and pools that have none."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        super().__init__(settings)
        self._function = PoolFunction("filter_function", FILTER_STATS, _interpret)

    def check(self, pool: Pool, request: VolumeRequest) -> Rejection | None:
        text = self._function.text(pool)
        if text is None:
            return None
        error = ""
        for result in self._function.results(text, pool, request):
            if result.passes:
                return None
            error = error or result.error
        return Rejection(_FAILED if error else _FALSE, error, found=text)

    def screen(self, pools: Hosts[Pool], request: VolumeRequest) -> Floats:
        def reason(pool: Pool) -> float:
            rejection = self.check(pool, request)
            return 0 if rejection is None else 1 + (rejection.code == _FAILED)

        return pools.per_value(self._function.inputs, reason)

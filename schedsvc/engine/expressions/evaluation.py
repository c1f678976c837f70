"""Evaluate a parsed expression."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from schedsvc.engine.expressions.syntax import (
    BeforeKeyword,
    Chain,
    Constant,
    Expression,
    ExpressionError,
    Node,
    Unary,
    Variable,
    from_text,
)
from schedsvc.engine.text import plain, quoted

# Python does not limit the size of integers or repeated strings, so these do.
_MAX_BITS = 65_536
_MAX_REPEATED = 65_536


def _power(base: Any, exponent: Any) -> object:
    if isinstance(base, int) and isinstance(exponent, int) and (base.bit_length() - 1) * exponent > _MAX_BITS:
        raise OverflowError("the power is too large")
    return base**exponent


def _product(left: Any, right: Any) -> object:
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, list):
            raise TypeError("a list cannot be multiplied")
        if isinstance(repeated, str) and isinstance(times, int) and len(repeated) * times > _MAX_REPEATED:
            raise OverflowError("the repeated text is too long")
    if (
        isinstance(left, int)
        and isinstance(right, int)
        and left.bit_length() + right.bit_length() > _MAX_BITS
    ):
        raise OverflowError("the product is too large")
    return left * right


_BINARY: dict[str, Callable[[Any, Any], object]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": _product,
    "/": lambda left, right: left / float(right),
    "^": _power,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
}
_PREFIXES: dict[str, Callable[[Any], object]] = {
    "+": lambda value: 1 * value,
    "-": lambda value: -1 * value,
    "!": operator.not_,
}
_FUNCTIONS: dict[str, Callable[..., object]] = {"abs": abs, "max": max, "min": min}


class _Evaluation:
    def __init__(self, values: Mapping[Variable, object], as_stock: bool, exact: bool) -> None:
        self._values = values
        self._as_stock = as_stock
        self._exact = exact and not as_stock

    def of(self, node: Node) -> object:
        if isinstance(node, Constant):
            return node.value
        if isinstance(node, Variable):
            return self._variable(node)
        if isinstance(node, Unary):
            return self._unary(node)
        if isinstance(node, BeforeKeyword):
            if self._as_stock:
                raise ExpressionError("Cinder cannot parse a name directly before 'and' or 'or'")
            return self.of(node.operand)
        return self._chain(node)

    def _variable(self, variable: Variable) -> int | float | str:
        value = self._values.get(variable)
        if isinstance(value, str):
            return from_text(value)
        if isinstance(value, float) and self._exact:
            return value
        if isinstance(value, int | float):
            return int(value)
        state = "is not set" if value is None else f"is {quoted(value)}, not a number or text"
        raise ExpressionError(f"{variable.scope}.{variable.name} {state}")

    def _unary(self, node: Unary) -> object:
        if node.sign in _PREFIXES:
            return _PREFIXES[node.sign](self.of(node.operand))
        if node.sign not in _FUNCTIONS:
            raise ExpressionError(f"{quoted(node.sign)} is not a function, and a name cannot hold digits")
        argument = self.of(node.operand)
        return _FUNCTIONS[node.sign](*(argument if isinstance(argument, list) else [argument]))

    def _chain(self, node: Chain) -> object:
        operands = node.operands
        if node.kind == "choice":
            operands = operands[:3] if self._as_stock else operands
            for condition, outcome in zip(operands[:-1:2], operands[1::2], strict=True):
                if self.of(condition):
                    return self.of(outcome)
            return self.of(operands[-1])
        if node.kind == "list":
            *items, last = map(self.of, operands)
            return items + (last if isinstance(last, list) else [last])
        if node.kind in ("and", "or"):
            # Do not short-circuit: as in Cinder, a missing variable is an error on either side.
            values = [self.of(operand) for operand in (operands[:2] if self._as_stock else operands)]
            return reduce(lambda a, b: (a and b) if node.kind == "and" else (a or b), values)
        left = self.of(operands[0])
        for sign, operand in zip(node.signs, operands[1:], strict=True):
            right = self.of(operand)
            if node.kind == "arithmetic":
                left = _BINARY[sign](left, right)
            elif _BINARY[sign](left, right):
                left = right
            else:
                return False
        return left if node.kind == "arithmetic" else True


def evaluate(
    expression: Expression, values: Mapping[Variable, object], as_stock: bool = False, exact: bool = True
) -> object:
    """Return the expression's value. With `as_stock`, reproduce the errors of Cinder's evaluator.

    Unless `exact` is true, float variables are truncated to integers, as Cinder always does.
    """
    try:
        return _Evaluation(values, as_stock, exact).of(expression.root)
    except ExpressionError:
        raise
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ExpressionError(plain(error)) from None

"""Parse and evaluate a backend's `filter_function` and `goodness_function`."""

from schedsvc.engine.expressions.evaluation import evaluate
from schedsvc.engine.expressions.syntax import Expression, ExpressionError, Variable, parse

__all__ = ["Expression", "ExpressionError", "Variable", "evaluate", "parse"]

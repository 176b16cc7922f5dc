"""The arithmetic of constraints. The same code serves single numbers and, with NumPy's functions, arrays of them.

It is all in floating point, so no power takes long. What has no finite value, such as 1 / 0, is NaN.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from simpleeval import SimpleEval

# Numbers that differ by less than this share of their size are equal, as 0.1 + 0.2 and 0.3 are on paper.
ROUNDING = 1e-14

ELEMENTARY = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "atan", "radians")
OF_SEVERAL = ("min", "max")
FUNCTIONS = ("abs", *OF_SEVERAL, "floor", "ceil", *ELEMENTARY)


def minus(left: Any, right: Any) -> Any:
    gap = left - right
    return gap * (abs(gap) >= ROUNDING * abs(left))


def _floor(value: Any) -> Any:
    return (value + ROUNDING * abs(value)) // 1


@dataclass(frozen=True)
class Arithmetic:
    """The few operations that differ between a number and an array."""

    library: Any  # `math` or `numpy`.
    number: Callable[[Any], Any]  # A value as a float. Text is NaN.
    where: Callable[[Any, Any, Any], Any]

    def evaluate(self, term: ast.expr, numbers: Mapping[str, Any]) -> Any:
        return SimpleEval(self._operators, self._functions, numbers).eval("", previously_parsed=term)

    def least(self, *values: Any) -> Any:
        """NaN if any of them is."""
        return functools.reduce(lambda one, other: self.where((one < other) | (one != one), one, other), values)

    def greatest(self, *values: Any) -> Any:
        return -self.least(*(-value for value in values))

    def finite(self, value: Any) -> Any:
        return self.where(abs(value) < math.inf, value, math.nan)

    def _or_nan(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any) -> Any:
            try:
                return self.finite(function(*arguments))
            except (ArithmeticError, ValueError):
                return math.nan

        return guarded

    @functools.cached_property
    def _operators(self) -> dict[type, Callable[..., Any]]:
        divide = self._or_nan(operator.truediv)
        return {
            ast.UAdd: operator.pos,
            ast.USub: operator.neg,
            ast.Add: lambda left, right: minus(left, -right),
            ast.Sub: minus,
            ast.Mult: operator.mul,
            ast.Div: divide,
            ast.FloorDiv: lambda left, right: _floor(divide(left, right)),
            ast.Mod: lambda left, right: minus(left, right * _floor(divide(left, right))),
            ast.Pow: self._or_nan(self.library.pow),
        }

    @functools.cached_property
    def _functions(self) -> dict[str, Callable[..., Any]]:
        own = {"abs": abs, "min": self.least, "max": self.greatest, "floor": _floor, "ceil": lambda x: -_floor(-x)}
        return {name: own.get(name) or self._or_nan(getattr(self.library, name)) for name in FUNCTIONS}


def as_number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, str) else float(value)
    except (TypeError, OverflowError):
        return math.nan


SCALARS = Arithmetic(math, as_number, lambda condition, if_so, if_not: if_so if condition else if_not)

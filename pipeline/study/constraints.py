"""One entry of `campaign.constraints`: comparisons of expressions over parameters and outputs."""

import ast
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pipeline.study.arithmetic import SCALARS, Arithmetic, minus
from pipeline.study.conditions import Comparison, Condition, names_in, parse

YES_OR_NO_MARGIN = 1.0  # The size of the margin where there is no distance to measure, as between two texts.


class Judgement(NamedTuple):
    """For one set of values, or as arrays for many."""

    holds: Any
    margin: Any


class Constraint:
    """Making one raises ValueError if the text is no constraint."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._condition = parse(text)
        self.comparisons = list(_comparisons(self._condition))
        self.names = {name for each in self.comparisons for side in each.sides for name in names_in(side)}
        if not self.names:
            raise ValueError("expected the name of a parameter or an output in it")

    def holds(self, values: Mapping[str, Any]) -> bool:
        """A comparison is false if a value is missing, or if one of its sides has none, as with sqrt(-1)."""
        return bool(self.judge(values).holds)

    def margin(self, values: Mapping[str, Any]) -> float:
        """By how much it holds, in its own units. It is negative if it is broken, and NaN if that cannot be told.

        It is 0 at the edge, where < and > are broken. With `and` the least margin counts, and with `or` the greatest.
        """
        return float(self.judge(values).margin)

    def judge(self, values: Mapping[str, Any], arithmetic: Arithmetic = SCALARS) -> Judgement:
        given = {name: values.get(name, math.nan) for name in self.names}
        holds, margin = _Judge(given, arithmetic).of(self._condition)
        for sign in (1, -1):
            margin = arithmetic.where(margin == sign * math.inf, sign * YES_OR_NO_MARGIN, margin)
        return Judgement(holds, margin + 0.0)  # The sum has no negative zero.


def _comparisons(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    else:
        for part in condition.parts:
            yield from _comparisons(part)


class _Judge:
    """A margin without a distance is infinite here, so that it gives way to any other that it is joined with."""

    def __init__(self, values: Mapping[str, Any], arithmetic: Arithmetic) -> None:
        self._values = values
        self._numbers = {name: arithmetic.number(value) for name, value in values.items()}
        self._arithmetic = arithmetic

    def of(self, condition: Condition) -> Judgement:
        if isinstance(condition, Comparison):
            return self._equality(condition) if condition.is_equality else self._order(condition)
        holds, margins = zip(*map(self.of, condition.parts), strict=True)
        if condition.needs_all:
            return Judgement(functools.reduce(operator.and_, holds), self._arithmetic.least(*margins))
        return Judgement(functools.reduce(operator.or_, holds), functools.reduce(self._greater_known, margins))

    def _greater_known(self, one: Any, other: Any) -> Any:
        is_unknown = other != other
        is_greater = (one > other) | (is_unknown & (one > -math.inf)) | ((one != one) & (other == -math.inf))
        return self._arithmetic.where(is_greater, one, other)

    def _excess(self, comparison: Comparison) -> Any:
        """Of the left side over the right."""
        left, right = (self._arithmetic.evaluate(side, self._numbers) for side in comparison.sides)
        return minus(left, self._arithmetic.number(right))

    def _order(self, comparison: Comparison) -> Judgement:
        excess = self._excess(comparison)
        margin = excess if comparison.sign.startswith(">") else -excess
        holds = margin >= 0 if comparison.sign.endswith("=") else margin > 0
        return Judgement(holds, self._arithmetic.finite(margin))

    def _equality(self, comparison: Comparison) -> Judgement:
        where, distance = self._arithmetic.where, abs(self._excess(comparison))
        is_equal, is_different = distance == 0, distance > 0
        if all(isinstance(side, ast.Name | ast.Constant) for side in comparison.sides):
            left, right = map(self._as_given, comparison.sides)
            is_text = (distance != distance) & (left == left) & (right == right)
            is_equal, is_different = is_equal | (is_text & (left == right)), is_different | (is_text & (left != right))
        holds, is_broken = (is_equal, is_different) if comparison.sign == "==" else (is_different, is_equal)
        shortfall = where(distance > 0, distance, math.inf)
        return Judgement(holds, where(holds, math.inf, where(is_broken, -shortfall, math.nan)))

    def _as_given(self, side: ast.expr) -> Any:
        return self._values[side.id] if isinstance(side, ast.Name) else ast.literal_eval(side)

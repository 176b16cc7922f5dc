"""One entry of `campaign.constraints`: a comparison of expressions over parameters and outputs."""

import ast
import itertools
import math
from collections.abc import Mapping
from typing import Any

from simpleeval import SimpleEval

_FUNCTIONS = {"abs": abs, "min": min, "max": max, "sqrt": math.sqrt, "exp": math.exp, "log": math.log}


class Constraint:
    def __init__(self, text: str) -> None:
        self.text = text
        self._tree = ast.parse(text.strip(), mode="eval").body
        self.names = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)} - _FUNCTIONS.keys()

    def holds(self, values: Mapping[str, Any]) -> bool:
        """It does not if a value is missing, or the expression has none."""
        try:
            return bool(self._value(self._tree, values))
        except (ArithmeticError, ValueError, KeyError):
            return False

    def margin(self, values: Mapping[str, Any]) -> float:
        """By how much it holds, in its own units. It is negative if it is broken, and NaN if that cannot be told."""
        tree = self._tree
        if not isinstance(tree, ast.Compare):
            return math.nan
        try:
            sides = [self._value(side, values) for side in (tree.left, *tree.comparators)]
        except (ArithmeticError, ValueError, KeyError):
            return math.nan
        gaps = zip(tree.ops, itertools.pairwise(sides), strict=True)
        return float(
            min(right - left if isinstance(op, ast.Lt | ast.LtE) else left - right for op, (left, right) in gaps)
        )

    def _value(self, node: ast.expr, values: Mapping[str, Any]) -> Any:
        names = {name: values[name] for name in self.names}
        return SimpleEval(names=names, functions=_FUNCTIONS).eval(self.text, previously_parsed=node)

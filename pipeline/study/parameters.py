"""One entry of a study's `[parameters]` table."""

import math
import sys
from decimal import Decimal
from typing import Any, Self

from pydantic import Field, model_validator

from pipeline.study.base import Finite, Model, Positive, Value, repeats, shown

# How far from the study a value lies that it could not have produced. The unit is the width of a range.
OTHER_SETTING_DISTANCE = 0.25  # A parameter that is unknown or extra, or has another fixed value.
MAX_DISTANCE = 1.0  # A choice that is not on offer. No number counts as further out than this.

FINEST_STEP = 1e-12  # As a share of the values' size. Floating point could not keep finer steps apart.
ON_STEP = 1e-9  # A number within this share of a step from a value is that value, as 3 * 0.05 is 0.15.


class Parameter(Model):
    """A range (`low`, `high`), a list of `choices`, or a fixed `value`.

    Planners work on the unit interval; `from_unit` and `to_unit` translate. There, each whole number, step and choice
    owns an interval of its own.
    """

    low: Finite | None = None
    high: Finite | None = None
    log: bool = False
    integer: bool = False
    step: Positive | None = None
    choices: list[Value] | None = Field(None, min_length=1)
    value: Value = None
    start: Value = None
    spread: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_value_is_fixed(cls, table: Any) -> Any:
        return table if isinstance(table, dict) else {"value": table}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        ranged = self.low is not None or self.high is not None or self.log or self.integer or bool(self.step)
        forms = [ranged, self.choices is not None, self.fixed]
        if forms.count(True) != 1:
            raise ValueError("expected one of {low = ..., high = ...}, {choices = [...]} or a fixed value")
        if ranged:
            if self.low is None or self.high is None or not 0 < self.high - self.low < math.inf:
                raise ValueError(f"low = {shown(self.low)}, high = {shown(self.high)}: expected low < high")
            if self.log and self.low <= 0:
                raise ValueError(f"low = {self.low}: with log = true, low must be above 0")
            if self.integer and not (self.low.is_integer() and self.high.is_integer()):
                raise ValueError(f"low = {self.low}, high = {self.high}: with integer = true, expected whole numbers")
            self._require_usable_step(self.low, self.high)
        if self.choices and repeats(self.choices):
            raise ValueError(f"choices = {shown(self.choices)}: expected distinct values")
        if self.start is not None and not self.holds(self.start):
            raise ValueError(f"start = {shown(self.start)}: expected {self.domain}")
        return self

    def _require_usable_step(self, low: float, high: float) -> None:
        if self.step is None:
            return
        if self.log:
            raise ValueError(
                f"step = {self.step:g} spaces the values evenly, and log = true does not. "
                "Take one of them out, or list the values, as in choices = [1, 2, 4, 8]"
            )
        if self.integer and not self.step.is_integer():
            raise ValueError(f"step = {self.step:g}: with integer = true, expected a whole number")
        if self.step < (finest := FINEST_STEP * max(abs(low), abs(high))):
            raise ValueError(f"step = {self.step:g}: expected at least {finest:g}, or no step")
        if self.size < 2:
            raise ValueError(
                f"step = {self.step:g} leaves only one value; expected at most high - low = {high - low:g}"
            )

    @property
    def fixed(self) -> bool:
        return self.value is not None

    @property
    def listed(self) -> list[Any]:
        """The choices or the fixed value. A range has none."""
        return [self.value] if self.fixed else self.choices or []

    @property
    def all_values(self) -> list[Any]:
        """Of a parameter with a finite `size`."""
        spacing = self.step or 1
        return self.listed or [self.nearest((self.low or 0) + place * spacing) for place in range(int(self.size))]

    @property
    def decimals(self) -> int:
        """The decimal places that a value of a range with a step can have."""
        return max(-int(Decimal(repr(number or 0)).as_tuple().exponent) for number in (self.low, self.step))

    @property
    def domain(self) -> str:
        """The accepted values, in words."""
        if self.fixed:
            return f"the fixed value {shown(self.value)}"
        if self.choices:
            return f"one of {shown(self.choices)}"
        kind = "whole number" if self.integer else "number"
        steps = f" in steps of {self.step:.15g}" if self.step else ""
        return f"a {kind} from {self.low:g} to {self.high:g}{steps}"

    def holds(self, value: Any) -> bool:
        """Whether the parameter may take `value`."""
        if self.low is None or self.high is None:
            return value in (self.choices or [self.value])
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        if self.step and not self.integer:
            is_near = self.low - self.step < value < self.high + self.step
            return is_near and abs(value - self.nearest(value)) <= ON_STEP * self.step
        if self.step and (value - int(self.low)) % int(self.step):
            return False
        return self.low <= value <= self.high and (not self.integer or value == int(value))

    def canonical(self, value: Any) -> Any:
        """A value that the parameter holds, as the type that the study gives it: 3 and not 3.0."""
        if self.choices:
            return self.choices[self.choices.index(value)]
        return self.value if self.fixed else self.nearest(value)

    def stand_in(self, value: Any) -> Any:
        """The held value that is most like any `value`. For one of another kind, it is where searches begin."""
        if self.holds(value) or self._is_on_scale(value):
            return self.canonical(value)
        return self.from_unit(0.5) if self.start is None else self.canonical(self.start)

    def distance(self, value: Any) -> float:
        """How far any `value` lies from its stand-in. It is 0 only if the parameter holds it."""
        if self.holds(value):
            return 0.0
        if value is None or self.fixed:
            return OTHER_SETTING_DISTANCE
        if not self._is_on_scale(value) or (self.log and value <= 0):
            return MAX_DISTANCE
        gap = abs(self.to_unit(value) - self.to_unit(self.nearest(value)))
        return min(max(gap, sys.float_info.epsilon), MAX_DISTANCE)

    def _is_on_scale(self, value: Any) -> bool:
        """Whether this is a range and `value` a number, inside it or not."""
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return self.low is not None and is_number and math.isfinite(value)

    @property
    def size(self) -> float:
        """How many values there are to choose from."""
        if self.choices:
            return len(self.choices)
        if self.step:
            return math.floor(((self.high or 0) - (self.low or 0)) / self.step + self._slack) + 1
        return (self.high or 0) - (self.low or 0) + 1 if self.integer else math.inf

    @property
    def _slack(self) -> float:
        """In steps, how far rounding may have moved `high` from the last value."""
        largest = max(abs(self.low or 0), abs(self.high or 0))
        return max(ON_STEP, 4 * math.ulp(largest) / (self.step or 1))

    def from_unit(self, position: float) -> Any:
        """The value at `position` in [0, 1]."""
        if self.low is None or self.high is None:
            choices = self.choices or [self.value]
            return choices[min(int(position * len(choices)), len(choices) - 1)]
        first, last = self.ends
        point = first + float(position) * (last - first)
        return self.nearest(math.exp(point) if self.log else point)

    def to_unit(self, value: Any) -> float:
        """The position of `value` in [0, 1]."""
        if self.choices:
            return (self.choices.index(value) + 0.5) / len(self.choices)
        first, last = self.ends
        return float((math.log(value) if self.log else value) - first) / (last - first)

    def nearest(self, number: float) -> float:
        """The value of a range that is nearest to `number`."""
        number = min(max(float(number), self.low or 0.0), self.high or 0.0)
        if self.step:
            low = self.low or 0.0
            place = min(round((number - low) / self.step), self.size - 1)
            number = min(round(low + place * self.step, self.decimals), self.high or 0.0) + 0.0  # Never -0.0.
        return round(number) if self.integer else number

    @property
    def ends(self) -> tuple[float, float]:
        """A range's ends on its own scale, half a step wider if it has steps or whole numbers."""
        if self.step:
            first = (self.low or 0.0) - self.step / 2
            return first, first + self.size * self.step
        margin = 0.5 if self.integer else 0.0
        low, high = (self.low or 0.0) - margin, (self.high or 0.0) + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)

"""Making numbers and lists small enough for the page."""

import math
from collections.abc import Sequence
from typing import Any


def short(value: Any) -> Any:
    """A float to five digits, or None if JSON lacks it."""
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    rounded = float(f"{value:.5g}")  # This takes the largest floats to infinity.
    return rounded if math.isfinite(rounded) else value


def thinned[T](items: Sequence[T], most: int) -> Sequence[T]:
    """At most that many, evenly spaced, with the last."""
    if not items:
        return []
    stride = math.ceil(len(items) / max(most, 1))
    first = (len(items) - 1) % stride
    return items[first::stride]

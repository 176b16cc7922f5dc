"""Values as text, for the terminal and the page alike."""

import re
from collections.abc import Mapping
from typing import Any

_ESCAPES_AND_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """A solver's words, without anything that a terminal would obey."""
    return _ESCAPES_AND_CONTROLS.sub("", text)


def first_line(text: str) -> str:
    """Of a reason, that is all but the end of the log."""
    return next(iter(text.strip().splitlines()), "")


def number(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def counted_noun(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={number(value)}" for name, value in values.items())


def hours(value: float) -> str:
    """To three digits, or to the hour if it has more."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def interval(estimate: dict[str, float] | None) -> str | None:
    """An estimate from `summary.json`, as its mean and, if it has one, the half-width of its interval."""
    if estimate is None:
        return None
    mean = float(estimate["mean"])  # The summary has infinity as text.
    if estimate["high"] is None:
        return f"{mean:.5g}"
    half_width = float(estimate["high"]) - mean
    rounded = float(f"{half_width:.2g}")
    return f"{mean:.5g} +/- {rounded:g}"

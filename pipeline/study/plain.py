"""Turning the values of a study that is given in Python into those that a study file could have."""

import logging
import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from pipeline.errors import InputError
from pipeline.study.load import flatten

logger = logging.getLogger(__name__)

MAX_ITEMS = 1_000_000
MAX_DEPTH = 30
_TAKES_FUNCTION = re.compile(r"(sweep\.)?(experiment\.(function|score)|campaign\.planner|abort\.rules\..+\.function)")
_PARAMETER = re.compile(r"parameters\.[^.]+")


def wrong_type(name: str, value: Any, accepted: str) -> InputError:
    return InputError(f"{name} = {reprlib.repr(value)} (of type {type(value).__name__}): expected {accepted}")


def plain(value: Any, key: str = "", depth: int = 0) -> Any:
    """A copy made of dicts, lists, text and numbers. A function stays, if the setting `key` takes one."""
    if depth > MAX_DEPTH:
        raise InputError(f"{key:.60}: its tables or lists are nested more than {MAX_DEPTH} deep, or contain themselves")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # Of a member of an enum, this is its value.
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, np.floating):
        return float(str(value))  # So that float32(0.1) is 0.1.
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, Mapping):
        return {_name(name, key): plain(item, f"{key}.{name}".lstrip("."), depth + 1) for name, item in value.items()}
    if callable(value) and _TAKES_FUNCTION.fullmatch(key):
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if hasattr(value, "__array__") and not callable(value):
        array = np.asarray(value)
        if array.ndim == 0 and not isinstance(value, np.generic):
            return plain(array[()], key, depth + 1)
        if array.ndim:
            return _items(array, key, depth)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return _items(value, key, depth)
    raise wrong_type(key, value, _accepted(value))


def _accepted(value: Any) -> str:
    if callable(value):
        settings = "experiment.function, experiment.score, campaign.planner and abort.rules.NAME.function"
        return f"a plain value. Only {settings} take a function"
    return "a number, a text, True, False, a path, a dict, or a list, tuple, range or array of those"


def _name(name: Any, key: str) -> str:
    if not isinstance(name, str):
        raise wrong_type(f"a key of {key or 'the study'}", name, "a text")
    return str.__str__(name)


def _items(values: Any, key: str, depth: int) -> list[Any]:
    if len(values[: MAX_ITEMS + 1] if isinstance(values, range) else values) > MAX_ITEMS:
        raise wrong_type(key, values, f"at most {MAX_ITEMS:,} values")
    if _PARAMETER.fullmatch(key) and isinstance(values, tuple | range) and depth <= len(key.split(".")):
        logger.warning(
            '%s = %s is fixed, and each run gets it as a list. To search, write {"low": ..., "high": ...} or '
            '{"choices": ...}',
            key,
            reprlib.repr(values),
        )
    return [plain(item, key, depth + 1) for item in values]


def settings_in(overrides: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A dotted key replaces what the study has there, as `--set` does. Nested tables are merged into the study's."""
    for key, value in plain(overrides).items():
        if isinstance(value, dict) and ("." not in key or key.startswith("sweep.")):
            yield from flatten(value, f"{key}.")
        else:
            yield key, value

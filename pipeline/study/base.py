"""What all models of user input share: strict keys, plain values, and errors that name the setting."""

import difflib
import json
import math
import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from pipeline.errors import InputError

IN_PYTHON = "<python>:"  # With its name, this refers to a function that `run_sweep` was given as an object.
MAX_CHOICES_SHOWN = 40
MIN_SIMILARITY = 0.4  # By difflib's measure, for a valid name to be suggested.


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not a known `kind`, with the nearest valid name and all the choices."""
    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=MIN_SIMILARITY)
    suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
    accepted = ", ".join(choices[:MAX_CHOICES_SHOWN])
    if len(choices) > MAX_CHOICES_SHOWN:
        accepted += ", ..."
    return f"unknown {kind} {name!r}.{suggestion} Accepted: {accepted}"


def repeats(values: list[Any]) -> list[Any]:
    """The values that equal an earlier one, as 1.0 does 1."""
    seen, repeated = set(), []
    for value in values:
        # Lists and tables cannot be hashed. The tuple keeps a string from matching their text.
        key = repr(value) if isinstance(value, list | dict) else (value,)
        if key in seen:
            repeated.append(value)
        seen.add(key)
    return repeated


def _is_nan(value: Any) -> bool:
    if isinstance(value, int):
        return False  # math.isnan overflows on a huge one.
    return isinstance(value, Real | Decimal) and math.isnan(value)


def _number(value: Any) -> Any:
    if isinstance(value, bool) or _is_nan(value):
        raise ValueError("expected a number")
    return value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if isinstance(value, dict):
        return float(value["$float"]) if "$float" in value else {key: _decode(item) for key, item in value.items()}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise ValueError("expected a number, a string, true, false, or a list of those")


def _encode(value: Any) -> Any:
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _reference(text: str) -> str:
    if not re.fullmatch(rf"((.+\.py|\w+(\.\w+)*):|{IN_PYTHON})\w+", text):
        raise ValueError('expected "file.py:name" or "package.module:name"')
    return text


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"expected a regular expression: {error}") from None
    if "\b" in text:
        raise ValueError("TOML reads \\b between double quotes as a backspace; write the pattern between single quotes")
    return text


Reference = Annotated[str, AfterValidator(_reference)]
Regex = Annotated[str, AfterValidator(_regex)]
Number = Annotated[float, BeforeValidator(_number), AfterValidator(_number)]  # The text "nan" becomes a float.
Finite = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
NotNegative = Annotated[Finite, Field(ge=0)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
# A user's value of any type. Strict JSON has no infinity, and the text "inf" must stay text, hence the tag.
Value = Annotated[Any, BeforeValidator(_decode), PlainSerializer(_encode, when_used="json")]


class Model(BaseModel):
    """An immutable table of settings that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if extra := table.keys() - cls.model_fields.keys():
            raise ValueError("; ".join(unknown("key", key, cls.model_fields) for key in sorted(extra)))
        return table


def shown(value: Any) -> str:
    """Write a value about as it would be typed in TOML."""
    if isinstance(value, float):
        return str(value)
    return "nothing" if value is None else json.dumps(value, default=str, ensure_ascii=False)


def explain(error: ValidationError, source: object) -> InputError:
    """Turn pydantic's findings into one line each: the setting, its value and what is accepted."""
    lines = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ").replace("Field required", "is required")
        if key and not isinstance(problem["input"], dict) and "api_key" not in key:
            key += f" = {shown(problem['input'])}"
        lines.append(f"{source}: {key}: {message}" if key else f"{source}: {message}")
    return InputError("\n".join(lines))


def validate[M: BaseModel](model: type[M], table: Any, source: object) -> M:
    """Build `model` from `table`, or raise an InputError that starts with `source`."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise explain(error, source) from None

"""Writing parameters into commands and templates: `{name}`, or `{name:10.3e}` with one of Python's format codes."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

# A code has no spaces, so that YAML's `{lr: 0.1}` is left alone; the exception is the sign in `{dt: 10.3e}`.
_NAME_AND_CODE = r"(?P<name>[^{}\s]+?)(?::(?P<code>[^{}\s:]+| (?:\d+|\d*\.\d+)[deEfFgG]))?"
# Other tools' templates double the braces, and may pad the name.
PLACEHOLDER = re.compile(rf"(?<!\$)\{{(?P<doubled>\{{ *)?{_NAME_AND_CODE}(?(doubled) *\}})\}}")

RUN_SEED = "run.seed"  # The one placeholder that is not a parameter.

NARROW_FIELD = 10  # Characters, as in the cards of many decks.
SMALLEST_WITHOUT_EXPONENT = 1e-8


def names_in(text: str) -> set[str]:
    return {found["name"] for found in PLACEHOLDER.finditer(text)}


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Replace each placeholder whose name is in `values`. Other braces, and `${name}`, stay as they are."""

    def replacement(found: re.Match[str]) -> str:
        whole_name = f"{found['name']}:{found['code']}"
        if whole_name in values:
            return written(values[whole_name])
        return written(values[found["name"]], found["code"]) if found["name"] in values else found[0]

    return PLACEHOLDER.sub(replacement, text)


def written(value: Any, code: str | None = None) -> str:
    """Raises ValueError if the format code does not suit the value."""
    if isinstance(value, list):
        return " ".join(written(item, code) for item in value)
    if isinstance(value, bool):
        if code and code.endswith("d"):
            return format(value, code)  # As 0 or 1.
        return format(str(value).lower(), code or "")
    if isinstance(value, float) and not code:
        return _float(value)
    return format(value, code or "")


def _float(value: float) -> str:
    """Exact, and with a decimal point: without one, YAML reads text and Fortran supplies its own."""
    text = re.sub(r"^(-?\d)e", r"\1.0e", str(value))
    if len(text) > NARROW_FIELD and SMALLEST_WITHOUT_EXPONENT <= abs(value) < 1:
        return f"{Decimal(text):f}"  # A field that cuts this short loses digits, and not the exponent.
    return text

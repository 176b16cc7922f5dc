"""Numbers as solvers print them."""

import functools
import math
import re
from collections.abc import Iterable

# Fortran drops the letter from an exponent of three digits, and fills a field that overflows with stars.
_NUMBER = re.compile(
    r"""(?P<sign>[+\-\N{MINUS SIGN}]?)(?:
        (?P<nan>[sq]?nan[sq]?(?![a-z])(?:\(\w*\))?|1\.\#[qs]?(?:nan|ind)\d*)
      | (?P<infinite>inf(?:inity)?(?![a-z])|1\.\#inf\d*|\*{2,})
      | (?P<grouped>\d{1,3}(?:,\d{3})+\.\d+|\d{1,3}(?:,\d{3}){2,})
      | (?P<digits>\d*\.\d+|\d+\.)(?P<bare>[+-]\d{3})(?![\d.])
      | (?P<mantissa>\d*\.\d+|\d+\.?)(?:[edq](?P<exponent>[+\-\N{MINUS SIGN}]?\d+))?
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_MAY_GO_ON = frozenset("0123456789.,+-#eEdDqQ")
_MORE_DIGITS = re.compile(r"[.,:_+\-/x]?\d", re.ASCII)


def parse(text: str) -> float | None:
    """The number that `text` is, with any brackets, comma or unit around it. None if it is none, or is ambiguous."""
    try:
        return float(text)
    except ValueError:
        text = text.strip().lstrip("([{\"'=\N{REPLACEMENT CHARACTER}")
    found = _NUMBER.match(text)
    return _value(found) if found and not _MORE_DIGITS.match(text, found.end()) else None


def captured(match: re.Match[str], name: str, others: Iterable[re.Match[str] | None] = ()) -> float | None:
    """The number that a pattern's group begins. Where the group stops short, as in `1.0` of `1.0+100`, all of it.

    `others` are what the other patterns found in the same line.
    """
    line, (start, end) = match.string, match.span(name)
    if end < len(line) and line[end] in _MAY_GO_ON:
        whole = _NUMBER.match(line, end - len(line[start:end].lstrip()))
        if whole and whole.end() > end and not _is_another_field(match, name, whole, others):
            return _value(whole)
    return parse(line[start:end])


def _is_another_field(
    match: re.Match[str], name: str, whole: re.Match[str], others: Iterable[re.Match[str] | None]
) -> bool:
    """Whether the text by which `whole` is longer than the group belongs to something else."""
    line, end = match.string, match.end(name)
    if _MORE_DIGITS.match(line, whole.end()) and line[whole.end()] == ".":
        return True  # A date or a version.
    if whole["grouped"] and "," in line[end : whole.end()]:
        before, after = line[: whole.start()], line[whole.end() :]
        if not before.strip() or before[-1] not in " \t=:" or re.match(r",\S", after):
            return True  # A row of comma-separated values.
    groups = (span for each in (match, *others) if each for span in each.regs[1:])
    if _has_fixed_width(match.re, name) or any(end <= first < whole.end() for first, _ in groups):
        return True
    if match.end() == end:
        return False
    # The pattern went on over that text. A wildcard can do without it, and a part that describes a field cannot.
    without = match.re.search(line[:end] + line[whole.end() :])
    return without is None or without.groupdict() != match.groupdict()


@functools.cache
def _has_fixed_width(pattern: re.Pattern[str], name: str) -> bool:
    """Whether the group is a column such as `.{6}`."""
    return bool(re.search(rf"\(\?P<{name}>(\.|\\\w|\[[^]]*\])\{{\d+\}}\)", pattern.pattern))


def _value(found: re.Match[str]) -> float:
    if found["nan"]:
        return math.nan
    digits = found["digits"] or found["mantissa"] or (found["grouped"] or "").replace(",", "")
    exponent = (found["bare"] or found["exponent"] or "0").replace("\N{MINUS SIGN}", "-")
    size = math.inf if found["infinite"] else float(f"{digits}e{exponent}")
    return size if found["sign"] in "+" else -size

"""Checking, before anything is submitted, that each parameter will reach the program as it is meant to."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.errors import InputError
from pipeline.experiment.command import TEMPLATE, read_template
from pipeline.study.base import shown
from pipeline.study.model import MAX_RUN_SEED
from pipeline.study.parameters import Parameter
from pipeline.study.placeholders import PLACEHOLDER, RUN_SEED, names_in, written
from pipeline.study.solver import Solver

SCRIPTS = (".py", ".sh", ".jl", ".pl", ".R", ".m")
MAX_SEARCHED_BYTES = 1 << 20
MIN_LIKENESS = 0.6  # For difflib to take one name for a misspelling of another.
MIN_LIKENESS_TO_SEED = 0.8  # Stricter, as braces around other names are no mistake.
_JINJA_FILTER = re.compile(r"\{\{ *([\w.]+) *\|")
_FIELD_WIDTH = re.compile(r"(?:.?[<>=^])?[-+ ]?z?#?(\d*)")  # In a format code: after fill, alignment and sign.


class _Placeholder(NamedTuple):
    where: str  # A template's name, or a setting.
    name: str
    code: str | None


class Templates:
    """The placeholders in a solver's commands and templates."""

    def __init__(self, solver: Solver, copied: dict[str, Path]) -> None:
        self._solver = solver
        self._copied = copied
        self._filtered: dict[str, str] = {}  # By name, where it stands with a Jinja filter.
        self._placeholders: list[_Placeholder] = []
        for where, text in _texts(solver, copied).items():
            for name in _JINJA_FILTER.findall(text):
                self._filtered[name] = where
            for name, code in dict.fromkeys((found["name"], found["code"]) for found in PLACEHOLDER.finditer(text)):
                self._placeholders.append(_Placeholder(where, name, code))
        self._used: set[str] = set()
        for where, name, code in self._placeholders:
            if where in ("experiment.log", "experiment.resume"):
                continue  # The name of the log that we follow tells the program nothing, and most runs never resume.
            self._used.add(name)
            if code:
                self._used.add(f"{name}:{code}")  # A parameter's own name may have a colon.

    def check(self, parameters: dict[str, Parameter]) -> Iterator[str]:
        """Give warnings, and raise InputError for what is certainly a mistake."""
        extremes = {RUN_SEED: [1, MAX_RUN_SEED]} | {name: _extremes(each) for name, each in parameters.items()}
        for name, where in self._filtered.items():
            if name in extremes:
                problem = f"{where}: {{{{ {name} | ... }}}} has a filter, which cannot be applied"
                raise InputError(f"{problem}; write {{{name}}}, or give a format code as in {{{name}:10.3e}}")
        for where, name, code in self._placeholders:
            if code and name in extremes:
                yield from _check_code(f"{where}: {{{name}:{code}}}", code, extremes[name])
            elif name not in extremes and difflib.get_close_matches(name, [RUN_SEED], cutoff=MIN_LIKENESS_TO_SEED):
                yield f"{where}: {{{name}}} is left as it is. For the run's seed, write {{{RUN_SEED}}}"
        for name, parameter in parameters.items():
            if self._solver.command and not parameter.fixed and name not in self._used:
                yield _explain_unused(name, self._used - extremes.keys(), self._copied)


def _texts(solver: Solver, copied: dict[str, Path]) -> dict[str, str]:
    """All that may have placeholders, by the name of its template or setting."""
    texts = {name: read_template(path) for name, path in copied.items() if name.endswith(TEMPLATE)}
    texts["experiment.setup"] = "\n".join(solver.setup)
    texts["experiment.command"] = solver.command or ""
    texts["experiment.resume"] = solver.resume if isinstance(solver.resume, str) else ""
    texts["experiment.stdin"] = solver.stdin or ""
    texts["experiment.log"] = solver.log or ""
    return texts


def _check_code(where: str, code: str, values: list[Any]) -> Iterator[str]:
    found = _FIELD_WIDTH.match(code)
    width = int(found[1]) if found and found[1] else 0
    for value in values:
        try:
            text = written(value, code)
        except (ValueError, TypeError) as error:
            expected = "expected one of Python's format codes, such as 10.3e for a number or 5d for a whole one"
            raise InputError(f"{where} cannot write {shown(value)} ({error}); {expected}") from None
        if isinstance(value, float) and value and not re.search(r"[1-9]|inf", text):
            raise InputError(f"{where} writes {value} as {text.strip()}; give it more decimals, or use e for f")
        if width > 1 and len(text) > width:
            yield f"{where} writes {shown(value)} as {text}, which overflows its field"


def _extremes(parameter: Parameter) -> list[Any]:
    if parameter.low is None or parameter.high is None:
        return parameter.choices or [parameter.value]
    return [parameter.nearest(parameter.low), parameter.nearest(parameter.high)]


def _explain_unused(name: str, unknown_names: set[str], copied: dict[str, Path]) -> str:
    """A parameter that reaches the program nowhere would be searched in vain."""
    problem = f"parameters.{name} is not used: {{{name}}} is neither in the command nor in a {TEMPLATE} file"
    if near := difflib.get_close_matches(name, unknown_names, n=1, cutoff=MIN_LIKENESS):
        raise InputError(f"{problem}. Is {{{near[0]}}} meant to be it?")
    for path in copied.values():
        if path.suffix in SCRIPTS or path.stat().st_size >= MAX_SEARCHED_BYTES:
            continue
        if name in names_in(read_template(path)):
            raise InputError(f"{problem}. To have it filled in {path.name}, rename that {path.name}{TEMPLATE}")
    return problem

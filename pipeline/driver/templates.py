"""Checking, before anything is submitted, that each parameter will reach the program as it is meant to."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.experiment.command import TEMPLATE, read_template
from pipeline.study.base import shown
from pipeline.study.parameters import Parameter
from pipeline.study.placeholders import PLACEHOLDER, names_in, written
from pipeline.study.solver import Solver

SCRIPTS = (".py", ".sh", ".jl", ".pl", ".R", ".m")
MAX_SEARCHED_BYTES = 1 << 20


class Templates:
    """The placeholders in a solver's commands and templates."""

    def __init__(self, solver: Solver, copied: dict[str, Path]) -> None:
        self._solver, self._copied = solver, copied
        texts = {name: read_template(path) for name, path in copied.items() if name.endswith(TEMPLATE)}
        texts["experiment.setup"] = "\n".join(solver.setup)
        texts |= {f"experiment.{key}": getattr(solver, key) or "" for key in ("command", "stdin", "log")}
        self._filtered = {name: where for where, text in texts.items() for name in re.findall(r"\{\{ *(\w+) *\|", text)}
        self._found = dict.fromkeys(
            (where, found["name"], found["code"])
            for where, text in texts.items()
            for found in PLACEHOLDER.finditer(text)
        )
        # The name of the log that we follow tells the program nothing.
        passed = [(name, code) for where, name, code in self._found if where != "experiment.log"]
        self._used = {name for name, _ in passed} | {f"{name}:{code}" for name, code in passed if code}

    def check(self, parameters: dict[str, Parameter]) -> Iterator[str]:
        """Give warnings, and raise InputError for what is certainly a mistake."""
        if name := next((name for name in self._filtered if name in parameters), None):
            problem = f"{self._filtered[name]}: {{{{ {name} | ... }}}} has a filter, which cannot be applied"
            raise InputError(f"{problem}; write {{{name}}}, or give a format code as in {{{name}:10.3e}}")
        for where, name, code in self._found:
            if code and name in parameters:
                yield from _check_code(f"{where}: {{{name}:{code}}}", code, parameters[name])
        for name, parameter in parameters.items():
            if self._solver.command and not parameter.fixed and name not in self._used:
                yield _explain_unused(name, self._used - parameters.keys(), self._copied)


def _check_code(where: str, code: str, parameter: Parameter) -> Iterator[str]:
    for value in _extremes(parameter):
        try:
            text = written(value, code)
        except (ValueError, TypeError) as error:
            expected = "expected one of Python's format codes, such as 10.3e for a number or 5d for a whole one"
            raise InputError(f"{where} cannot write {shown(value)} ({error}); {expected}") from None
        if isinstance(value, float) and value and not re.search(r"[1-9]|inf", text):
            raise InputError(f"{where} writes {value} as {text.strip()}; give it more decimals, or use e for f")
        width = re.match(r"(?:.?[<>=^])?[-+ ]?z?#?(\d*)", code)
        if width and width[1] and len(text) > int(width[1]) > 1:
            yield f"{where} writes {shown(value)} as {text}, which overflows its field"


def _extremes(parameter: Parameter) -> list[Any]:
    if parameter.low is None or parameter.high is None:
        return parameter.choices or [parameter.value]
    return [parameter.nearest(parameter.low), parameter.nearest(parameter.high)]


def _explain_unused(name: str, unknown_names: set[str], copied: dict[str, Path]) -> str:
    """A parameter that reaches the program nowhere would be searched in vain."""
    problem = f"parameters.{name} is not used: {{{name}}} is neither in the command nor in a {TEMPLATE} file"
    if near := difflib.get_close_matches(name, unknown_names, 1, 0.6):
        raise InputError(f"{problem}. Is {{{near[0]}}} meant to be it?")
    for path in (path for path in copied.values() if path.stat().st_size < MAX_SEARCHED_BYTES):
        if name in names_in(read_template(path)) and path.suffix not in SCRIPTS:
            raise InputError(f"{problem}. To have it filled in {path.name}, rename that {path.name}{TEMPLATE}")
    return problem

"""Whether a constraint makes sense with a study's parameters and solver."""

import ast
import math
import re
from collections.abc import Iterator, Mapping

from pipeline.study.arithmetic import as_number
from pipeline.study.base import shown, unknown
from pipeline.study.conditions import Comparison, names_in, text_of, without_quotes
from pipeline.study.constraints import Constraint
from pipeline.study.parameters import Parameter
from pipeline.study.solver import Solver

Parameters = Mapping[str, Parameter]


def problems_with(constraint: Constraint, parameters: Parameters, solver: Solver) -> Iterator[str]:
    """The likeliest cause comes first."""
    for name in sorted(parameters.keys() - constraint.names):
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w|\s*\()", without_quotes(constraint.text)) and not name.isdigit():
            yield f"the parameter {name!r} is not read as a name there. Write it between backticks, as `{name}`"
    for comparison in constraint.comparisons:
        yield from _with_text(comparison, parameters)
        yield from _with_equality(comparison, parameters)
    outputs = {*solver.pattern_names, "score"}
    for name in sorted(constraint.names & outputs & parameters.keys()):
        yield f"{name} is both a parameter and an output; rename one of them"
    if solver.command and not solver.score:  # Otherwise only a run can show what the user's function returns.
        for name in sorted(constraint.names - outputs - parameters.keys()):
            known = [*parameters, *sorted(outputs)]
            yield f"it is no parameter, and no pattern reads it: {unknown('name', name, known)}"


def _is_text(parameter: Parameter | None) -> bool:
    """Whether it is never a number."""
    return bool(parameter and parameter.listed and all(math.isnan(as_number(each)) for each in parameter.listed))


def _with_text(comparison: Comparison, parameters: Parameters) -> Iterator[str]:
    for side, other in (comparison.sides, comparison.sides[::-1]):
        if (text := text_of(other)) is not None:
            (name,) = names_in(side)
            if name not in parameters:
                yield f"only a parameter can be compared with text: {unknown('parameter', name, parameters)}"
            elif not (parameters[name].fixed or parameters[name].holds(text)):  # A fixed one may be swept.
                yield f"{name} is never {shown(text)}; it is {parameters[name].domain}"
            continue
        is_with_parameter = comparison.is_equality and isinstance(other, ast.Name) and other.id in parameters
        if is_with_parameter and isinstance(side, ast.Name):
            continue
        for name in sorted(names_in(side)):
            if _is_text(parameter := parameters.get(name)) and parameter and parameter.choices:
                yield (
                    f"{name} is {parameter.domain}, and no number. "
                    f"Compare it with text in quotes, as in {name} == {parameter.choices[0]!r}"
                )


def _with_equality(comparison: Comparison, parameters: Parameters) -> Iterator[str]:
    """No search would ever hit one exact value of a continuous quantity."""
    nodes = [node for side in comparison.sides for node in ast.walk(side)]
    rounds = any(isinstance(node, ast.FloorDiv) or getattr(node, "id", "") in ("floor", "ceil") for node in nodes)
    if comparison.sign != "==" or rounds:
        return
    names = sorted(set().union(*map(names_in, comparison.sides)))
    advice = "Allow a band, as in abs(a - b) <= 0.01"
    for name in names:
        if name in parameters and not parameters[name].fixed and parameters[name].size == math.inf:
            yield f"{name} is continuous, so == would never hold. {advice}, give it a step, or let the solver derive it"
    numbers = [side.value for side in comparison.sides if isinstance(side, ast.Constant)]
    if set(names) - parameters.keys() and any(isinstance(each, float) and not each.is_integer() for each in numbers):
        yield f"an output is hardly ever exactly equal to a fraction. {advice}"

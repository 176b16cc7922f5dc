"""Reading and checking `campaign.constraints`, and ranges with a `step`."""

import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.driver.constraints import doubtful_names
from pipeline.driver.preflight import inspect
from pipeline.errors import InputError
from pipeline.planners.space import Space
from pipeline.study.base import validate
from pipeline.study.constraints import Constraint
from pipeline.study.load import load_study
from pipeline.study.model import CampaignSpec
from pipeline.study.parameters import Parameter
from tests.support import MOODY, spec

SPACE = {
    "a": {"low": 0, "high": 1},
    "b": {"low": -0.3, "high": 1, "step": 0.1},
    "n": {"low": 1, "high": 64, "integer": True, "log": True},
    "scheme": {"choices": ["upwind", "central"]},
    "depth": {"choices": [1, 4, "auto"]},
    "learning-rate": {"low": 1e-3, "high": 1, "log": True},
    "mesh": 64,
}
PROGRAM = {"command": "solver", "patterns": [r"(?P<score>\S+) (?P<stress>\S+) (?P<mesh>\S+)"]}
quickly = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def refusal(**tables):
    with pytest.raises(InputError) as caught:
        validate(CampaignSpec, {"experiment": PROGRAM, "parameters": SPACE} | tables, "study.toml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "values", "holds", "margin"),
    [
        ("a + b <= 0.3", {"a": 0.1, "b": 0.2}, True, 0),
        ("a + b - 0.3 > 0", {"a": 0.1, "b": 0.2}, False, 0),
        ("a <= 1e-20", {"a": 2e-20}, False, -1e-20),
        ("1 <= a < 4", {"a": 3}, True, 1),
        ("not 1 <= a < 4", {"a": 3}, False, -1),
        ("a < 1 and b < 1", {"a": 0, "b": 3}, False, -2),
        ("b == 0 or a / b < 2", {"a": 1, "b": 0}, True, 1),
        ("s == 'x' or a < 1", {"s": "y", "a": 9}, False, -8),
        ("s not in ['x', 'a=b']", {"s": "a=b"}, False, -1),
        ("s != t", {"s": "x", "t": "y"}, True, 1),
        ("a % 0.1 == 0 and floor(a / 0.1) == 3", {"a": 0.3}, True, 1),
        ("errors == 0", {"errors": 5}, False, -5),
        ("converged == true", {"converged": 1.0}, True, 1),
        ("`lambda` * pi < max(log, 4)", {"lambda": 1, "log": 0}, True, 4 - math.pi),
        ("\N{MICRO SIGN} < 1", {"\N{MICRO SIGN}": 0}, True, 1),
        ("a ** 2 < 1e15", {"a": 1e7}, True, 9e14),
        ("a ** a ** a > 1", {"a": 99}, False, math.nan),
        ("not sqrt(a) < 1", {"a": -1}, False, math.nan),
        ("min(1, a) < 2", {"a": math.nan}, False, math.nan),
        ("a != 1", {}, False, math.nan),
    ],
)
def test_a_constraint_says_whether_it_holds_and_by_how_much(text, values, holds, margin):
    assert Constraint(text).holds(values) is holds
    assert Constraint(text).margin(values) == pytest.approx(margin, nan_ok=True, abs=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a + <= 1", "cannot read it"),
        ("a + b", "a + b compares nothing"),
        ("a < 1 and b", "b compares nothing"),
        ("a + b = 1", "= does not compare"),
        ("a =< 1", "write <="),
        ("a^2 < 1", "write **"),
        ("a < 1 && b < 1", "the word and"),
        ("a < 1, b < 1", "its own string"),
        ("np.sqrt(a) < 1", "Did you mean 'sqrt'?"),
        ("min(a) < 1", "expected min(a, b, ...)"),
        ("output.stress < 1", "without a prefix"),
        ("[a for a in b] < 1", "cannot be used"),
        ("a < 9**9**9", "too large"),
        ("1 < 2", "the name of a parameter or an output"),
        ("a + b == 1", "a is continuous"),
        ("stress == 0.5", "hardly ever"),
        ("learning-rate < 0.1", "as `learning-rate`"),
        ("scheme == upwind", "scheme == 'upwind'"),
        ("scheme < 1", "no number"),
        ("scheme == 'upwnd'", 'never "upwnd"'),
        ("shceme == 'upwind'", "Did you mean 'scheme'?"),
        ("a < '1'", "without quotes"),
        ("stres < 1", "Did you mean 'stress'?"),
        ("mesh < 100", "both a parameter and an output"),
    ],
)
def test_a_mistake_in_a_constraint_is_named(text, message):
    said = refusal(campaign={"constraints": ["a < 1", text]})
    assert "campaign.constraints.1 = " in said and message in said


WORDS = ["a", "b", "`c d`", "'x'", "1", "0", "1e999", "2j", "None", "sqrt", "min", "not", "and", "or", "in", "is"]


@quickly
@given(st.lists(st.sampled_from([*WORDS, *"()[],.+-*/%<>`'\\\0", "**", "==", "<=", "\n"]), max_size=9).map(" ".join))
def test_any_text_is_refused_or_can_be_judged(text):
    try:
        constraint = Constraint(text)
    except ValueError:
        return
    assert constraint.holds({"a": 0, "b": "x"}) in (True, False)


def joined(parts, signs):
    return st.tuples(parts, st.sampled_from(signs), parts).map(lambda three: f"({' '.join(three)})")


TERMS = st.recursive(
    st.sampled_from(["a", "b", "n", "depth", "`learning-rate`", "mesh", "0.1", "2"]),
    lambda term: (
        joined(term, ["+", "-", "*", "/", "//", "%", "**"])
        | st.builds("{}({})".format, st.sampled_from(["sqrt", "log", "abs", "ceil"]), term)
        | st.builds("max({}, {})".format, term, term)
    ),
    max_leaves=4,
)
CONDITIONS = joined(TERMS, ["<", ">=", "!="]) | st.sampled_from(["scheme == 'upwind'", "depth != 'auto'", "b == 0"])


@quickly
@given(joined(CONDITIONS, ["and", "or", "and not"]))
def test_arrays_of_positions_are_judged_as_each_point_is(text):
    try:
        study = spec(parameters=SPACE, campaign={"constraints": text})
    except ValueError:
        return
    space, positions = Space(study), np.random.default_rng(0).random((25, 6))
    assert space.allowed(positions).tolist() == [not study.problem_with(space.params(at)) for at in positions]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["campaign.constraints=['x < 0.2', 'x < 0.9', 'x > 0.3']"], 'keeps "x < 0.2" and "x > 0.3", where x is a'),
        (["parameters.x=0.5", "campaign.constraints='x < 0.2'"], "x is the fixed value 0.5"),
        (["campaign.start=[{x=0.5}]", "campaign.constraints='x < 0.2'"], "start.0 has x = 0.5; expected values that"),
        (["parameters.x.start=0.5", "campaign.constraints='x < 0.2'"], "parameters.x.start = 0.5: expected"),
    ],
)
def test_constraints_that_leave_no_room_are_refused_before_the_queue(overrides, message):
    with pytest.raises(InputError, match=message):
        inspect(load_study(MOODY, ["campaign.planner=bayes", *overrides]))


def test_an_output_that_the_function_never_mentions_gets_a_warning(tmp_path):
    (tmp_path / "solver.py").write_text("return {'stress': 1}")
    study = spec(parameters={"width": SPACE["a"]}, campaign={"constraints": ["stress + widht < 1"]})
    (warning,) = doubtful_names(study, [tmp_path / "solver.py"])
    assert "widht is taken for an output" in warning and "Did you mean 'width'?" in warning


@pytest.mark.parametrize(
    "table", [{"abort": {"prune": "stress"}}, {"campaign": {"target": 0}}, {"campaign": {"tolerance": 0}}]
)
def test_what_goes_by_one_score_is_refused_with_several_objectives(table):
    solver = PROGRAM | {"goal": {"score": "maximize", "stress": "minimize"}}
    assert "has several objectives" in refusal(experiment=solver, **table)


@quickly
@given(st.integers(-999, 999), st.integers(1, 99), st.integers(1, 40), st.integers(-12, 3))
def test_a_range_with_a_step_has_its_values_as_they_would_be_typed(low, step, count, exponent):
    typed = [float(Decimal(low + place * step).scaleb(exponent)) for place in range(count + 1)]
    parameter = Parameter(low=typed[0], high=typed[-1], step=float(Decimal(step).scaleb(exponent)))
    assert repr(parameter.all_values) == repr(typed)
    assert [parameter.from_unit(parameter.to_unit(value)) for value in typed] == typed
    assert [parameter.from_unit(0), parameter.from_unit(1)] == [typed[0], typed[-1]]
    assert all(map(parameter.holds, typed)) and not parameter.holds((typed[0] + typed[1]) / 2)


def test_steps_stop_short_of_high_and_take_the_nearest_value_for_one_between():
    whole, gap = Parameter(low=2, high=13, step=4, integer=True), Parameter(low=0, high=1, step=0.05)
    assert repr(whole.all_values) == "[2, 6, 10]" and not whole.holds(4) and whole.stand_in(13) == 10
    assert gap.canonical(3 * 0.05) == 0.15 and gap.distance(3 * 0.05) == 0
    assert gap.stand_in(0.16) == 0.15 and 0 < gap.distance(0.16) < 0.01


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"step": 0}, "greater than 0"),
        ({"step": 10}, "only one value"),
        ({"step": 1e-20}, "expected at least"),
        ({"step": 2, "log": True}, "choices = "),
        ({"step": 0.5, "integer": True}, "a whole number"),
        ({"step": 2, "start": 2}, "in steps of 2"),
    ],
)
def test_an_unusable_step_is_refused(table, message):
    assert message in refusal(parameters={"x": {"low": 1, "high": 9} | table})

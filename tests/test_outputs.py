"""The scalars that a run gives, and a goal table that names some of them, through a real keeper."""

import io
import math
from pathlib import Path

import numpy as np
import pytest

from pipeline.campaign.lifecycle import Purpose
from pipeline.cli import main
from pipeline.errors import InputError
from pipeline.experiment.observer import Observer
from pipeline.records.experiment import Status, StopCause
from pipeline.records.trace import TraceBuilder
from pipeline.rules import Lessons, Watch
from pipeline.study.base import validate
from pipeline.study.model import CampaignSpec
from tests.support import spec

GOAL = {"drag": "minimize", "lift": "maximize"}
PATTERNS = [r"step (?P<step>\S+) res (?P<res>\S+)", r"drag (?P<drag>\S+)", r"lift (?P<lift>\S+)"]
FINISH = {"rules": {"converged": {"metric": "res", "below": 0.1, "action": "finish"}}}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The tests share their files, and so their fork servers."""
    home = tmp_path_factory.mktemp("study")
    (home / "post.py").write_text("def measure(folder, trace): return {'lift': len(trace), 'mass': 6}")
    (home / "solver.py").write_text(
        "import fractions, numpy as np\nfrom math import inf, nan\n"
        "def run(params, report):\n"
        "    exec(params['first'])\n"
        "    return eval(params['returns'])"
    )
    return home


@pytest.fixture
def function(execute, home, tmp_path):
    """Runs lines of Python as a function."""

    def call(returns, first="", goal="maximize", abort=None, **options):
        settings = spec(experiment={"function": "solver.py:run", "goal": goal}, abort=abort or {})
        return execute(settings, home, tmp_path, {"first": first, "returns": returns}, **options)

    return call


@pytest.fixture
def program(execute, home, tmp_path):
    def call(text, abort=None, **experiment):
        table = {"command": "echo {x}", "patterns": PATTERNS, "goal": GOAL, **experiment}
        return execute(spec(experiment=table, abort=abort or {}), home, tmp_path, {"x": text}).outcome

    return call


def test_every_scalar_is_an_output_whether_or_not_the_run_can_lead(function):
    scalars = "a=1, b=np.float32(2), c=True, d=np.bool_(0), e=np.array(5), f=fractions.Fraction(1, 2), g=inf"
    others = "row=np.ones(1), text='3', label=np.str_('4'), z=np.complex128(1), none=None, hidden=np.ma.masked"
    expected = {"a": 1, "b": 2, "c": 1, "d": 0, "e": 5, "f": 0.5, "g": math.inf}
    best, beaten, infeasible = (
        function(f"dict(score={score}, {scalars}, {others})", best=1) for score in (2, 0, "inf")
    )
    assert best.outcome.outputs == beaten.outcome.outputs == infeasible.outcome.outputs == expected
    assert {*expected, "row", "text"} < set(np.load(io.BytesIO(best.output)))
    assert (beaten.output, infeasible.outcome.infeasible) == (b"", True)


def test_a_run_that_returns_as_it_converges_keeps_its_outputs(function):
    outcome = function("dict(score=1, mass=2)", "report(1, res=0.01)", abort=FINISH).outcome
    assert (outcome.verdict.cause, outcome.score, outcome.outputs) == (StopCause.CONVERGED, 1, {"mass": 2})


def test_too_many_scalars_are_refused(function):
    assert len(function("{'score': 1} | dict.fromkeys(range(999), 0)").outcome.outputs) == 999
    outcome = function("{'score': 1} | dict.fromkeys(range(1000), 0)").outcome
    assert (outcome.status, outcome.outputs) == (Status.FAILED, {})
    assert "1,001 single numbers; the limit is 1,000" in outcome.reason


@pytest.mark.parametrize("step", [r"(?P<step>\d+)", r"\d+"])
def test_a_value_printed_once_at_the_end_is_kept_and_is_no_step(step):
    patterns = [rf"step {step} res (?P<res>\S+)", r"mass (?P<mass>\S+)", r"cost (?P<cost>\S+) final (?P<score>\S+)"]
    abort = {"rules": {"late": {"text": "warning", "warmup": 3}}}
    trace = TraceBuilder()
    observer = Observer(
        spec(experiment={"command": "a", "patterns": patterns}, abort=abort), Path(), Lessons(), trace.add
    )
    observer.text("".join(f"step {n} res {n}\n" for n in range(1, 6)) + "mass 7\ncost 8 final 9\nwarning\n")
    assert trace.latest() == {"res": 5, "mass": 7, "cost": 8}
    assert (trace.counter.total, trace.counter.step, observer.verdict.step) == (5, 5, 5)


def test_a_run_that_resumes_at_its_very_end_keeps_the_values_that_it_prints_then():
    settings, trace = spec(experiment={"command": "a", "patterns": PATTERNS, "goal": GOAL}), TraceBuilder()
    observer = Observer(settings, Path(), Lessons(), trace.add, earlier=lambda _: [(1, {"res": 2}), (2, {"res": 1})])
    observer.text("step 0 res 9\ndrag 3\nlift 4\n")
    observer.finish()
    assert (trace.latest(), trace.counter.total) == ({"res": 1, "drag": 3, "lift": 4}, 2)
    assert observer.final_objectives == {"drag": 3, "lift": 4}


def test_without_step_numbers_a_second_stage_still_counts_its_steps():
    patterns, trace = [r"a (?P<a>\S+)", r"b (?P<b>\S+)", r"final (?P<score>\S+)"], TraceBuilder()
    Observer(spec(experiment={"command": "a", "patterns": patterns}), Path(), Lessons(), trace.add).text(
        "a 1\n" * 10 + "b 1\n" * 5
    )
    assert trace.counter.total == 14  # The first of them cannot be told from a value that is printed once.


@pytest.mark.parametrize(
    ("goal", "words"),
    [
        ("min", "experiment.goal = \"min\": expected 'maximize' or 'minimize', or a table"),
        (["drag"], "or a table of objectives"),
        ({}, "or a table of objectives"),
        ({"drag": "less"}, "drag = \"less\"; expected 'maximize' or 'minimize'"),
        ({"val": {"loss": "minimize"}}, "a dot between quotes"),
        ({"": "minimize"}, "'' cannot be an objective"),
        ({"a\nb": "minimize"}, "cannot be an objective"),
        ({"drag": "minimize", "score": "maximize"}, "put score first"),
        (dict.fromkeys("abcdefg", "minimize"), "has 7 objectives; expected at most 6"),
        ({"drag": "minimize", "lfit": "maximize"}, "unknown objective 'lfit'. Did you mean 'lift'?"),
        ({"step": "minimize"}, "No pattern can give an output that name"),
    ],
)
def test_a_bad_goal_is_refused_in_one_line(goal, words):
    table = {"experiment": {"command": "a", "patterns": PATTERNS, "goal": goal}, "parameters": {"x": 1}}
    with pytest.raises(InputError) as error:
        validate(CampaignSpec, table, "study")
    assert words in str(error.value) and "\n" not in str(error.value)


def test_a_functions_objectives_are_returned_or_reported_and_the_first_is_its_score(function):
    for first, returns, outputs in [
        ("", "dict(lift=2, drag=3, score=9)", {"lift": 2, "drag": 3, "score": 9}),
        ("report(1, drag=inf, lift=nan); report(2, drag=3, lift=2)", "None", {}),
        ("report(1, drag=5, lift=2)", "dict(drag=3)", {"drag": 3}),
        ("report(1, drag=3, lift=2)", "0", {"score": 0}),
    ]:
        outcome = function(returns, first, GOAL).outcome
        assert (outcome.status, outcome.score, outcome.outputs) == (Status.DONE, 3, outputs)
    assert function("{'val/loss': 4}", goal={"val/loss": "minimize"}).outcome.score == 4


def test_a_run_without_a_finite_objective_has_failed_and_the_reason_names_it(function):
    for first, returns, words, infeasible in [
        ("", "dict(drag=1, lfit=2)", "lift is missing", False),
        ("", "dict(drag=1, lift=np.ones(2))", "The run gave drag", False),
        ("", "dict(drag=1, lift=nan)", "the objective lift is nan", False),
        ("", "dict(lift=-inf)", "the objective lift is -inf", True),
        ("", "inf", "the objective drag is inf", True),
        ("report(1, drag=1, lift=inf)", "None", "the objective lift is inf", True),
    ]:
        outcome = function(returns, first, GOAL).outcome
        assert (outcome.status, outcome.score, outcome.infeasible) == (Status.FAILED, None, infeasible)
        assert words in outcome.reason


def test_only_a_rule_on_an_objective_makes_its_infinity_a_divergence():
    def verdict(**abort):
        stored = spec(experiment={"function": "a.py:b", "goal": GOAL}, abort=abort).model_dump_json()
        return Watch(CampaignSpec.model_validate_json(stored).abort).judge(1, {"drag": math.inf})

    assert verdict() is None
    assert verdict(metric="drag", threshold=10).cause is StopCause.DIVERGED


def test_arrays_are_kept_whenever_the_run_could_lead_but_never_for_a_control(function):
    returns, reports = "dict(field=[1, 2])", "report(1, drag=3, lift=2)"
    assert function("dict(drag=3, lift=2, field=[1, 2])", goal=GOAL, best=1).output
    assert function(returns, reports, {"drag": "minimize"}, best=5).output
    assert not function("dict(drag=3, field=[1, 2])", goal={"drag": "minimize"}, best=1).output
    assert not function(returns, reports, GOAL, purpose=Purpose.CONTROL).output


def test_a_programs_objectives_are_its_patterns_last_values(program):
    assert program("drag inf\nstep 1 res 1\ndrag 4\nlift 1\ndrag 3").score == 3
    assert "no line gave a readable lift" in program("drag 3").reason
    assert "no line gave a readable lift" in program("drag 3\nlift 1\nlift 1,5").reason
    assert "no line matched success" in program("drag 3\nlift 1", success="End").reason
    assert program("drag 3\nlift inf").infeasible


def test_a_converged_run_has_the_objectives_of_its_last_step(program, function):
    text = "step 1 res 1\ndrag 4\nlift 1\nstep 2 res 0.01\ndrag 3\nstep 3 res 0.001\ndrag 2"
    outcome = program(text, FINISH)
    assert (outcome.status, outcome.score, outcome.verdict.cause) == (Status.DONE, 3, StopCause.CONVERGED)
    assert "it had given no lift by then" in program(text.replace("lift", "other"), FINISH).reason
    reports = "for n in (1, 2, 3): report(n, res=0.2 ** n, drag=n, lift=0)"
    assert function("dict(drag=9, lift=9)", reports, GOAL, FINISH).outcome.score == 2


def test_a_score_function_adds_objectives_to_those_of_the_patterns(program):
    for abort in ({}, FINISH):
        outcome = program("step 1 res 0.01\ndrag 3", abort, score="post.py:measure")
        assert (outcome.status, outcome.score, outcome.outputs) == (Status.DONE, 3, {"lift": 2, "mass": 6})


@pytest.mark.parametrize(
    ("log", "code", "words"),
    [
        ("step 1 res 1\ndrag 3\nlift 2", 0, "Its objectives: drag = 3, lift = 2"),
        ("step 1 res 1\ndrag 3", 1, "No pattern found: lift"),
        ("step 1 res 1\ndrag 3\nlift nan", 1, "It would have failed: the objective lift is nan"),
        ("step 1 res 0\ndrag 3\nlift 2\nstep 2 res 0\ndrag 1", 0, "Its objectives: drag = 3, lift = 2"),
        ("step 1 res 0\ndrag 3\nstep 2 res 0\nlift 2", 1, "given no lift by then"),
    ],
)
def test_try_shows_the_objectives(tmp_path, capsys, log, code, words):
    (tmp_path / "old.log").write_text(log)
    (tmp_path / "study.toml").write_text(
        f"""
        parameters.x = 1
        abort.rules.converged = {{ metric = "res", below = 0.1, action = "finish" }}
        [experiment]
        command = "a"
        goal = {{ drag = "minimize", lift = "maximize" }}
        patterns = {str(PATTERNS).replace("\\\\", "\\")}
        """
    )
    assert main(["try", str(tmp_path / "study.toml"), str(tmp_path / "old.log")]) == code
    assert words in capsys.readouterr().out

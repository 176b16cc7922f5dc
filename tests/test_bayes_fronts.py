"""The `bayes` planner with constraints and with several objectives."""

import math

import moocore
import numpy as np
import pytest

from pipeline.planners import Planning
from pipeline.planners.improvement import OpenRegion
from pipeline.planners.observations import Observations
from pipeline.records.experiment import Experiment, Status
from pipeline.records.history import History
from pipeline.records.prior import earlier_result, numbered
from pipeline.study.model import CampaignSpec
from tests.support import SOLVERS

BOTH = {"near": "minimize", "far": "maximize"}


def study(goal="maximize", constraints=(), axes="xy"):
    return CampaignSpec(
        experiment={"function": "solver.py:solve", "goal": goal},
        parameters={name: {"low": 0, "high": 1} for name in axes},
        campaign={"constraints": list(constraints)},
    )


def play(spec, solve, rounds, prior=()):
    """`solve` gives a run's outputs, the score first, or None if it diverged."""
    history, planning = History(spec), Planning(spec, SOLVERS)
    history.prior = numbered(prior)
    for _ in range(rounds):
        for candidate in history.plan(planning.next(history, 6, 6)):
            if outputs := solve(**candidate.params):
                ending = {"status": "done", "steps": 100, "score": next(iter(outputs.values())), "outputs": outputs}
            else:
                ending = {"status": "aborted", "steps": 20}
            history.add(Experiment(**dict(candidate), **ending))
    return history


def trade_off(x, y):
    """The front is at y = 0.2, from (0, 0) to (1, 1)."""
    return {"near": x**2 + (y - 0.2) ** 2, "far": x - (y - 0.2) ** 2}


def volume(history):
    """It is 2/3 at best."""
    return moocore.hypervolume([(run.outputs["near"], -run.outputs["far"]) for run in history.front], ref=[1, 0])


@pytest.mark.parametrize("objectives", [2, 3, 4])
def test_a_certain_result_is_expected_to_add_just_its_hypervolume(objectives):
    rng = np.random.default_rng(objectives)
    front, points = rng.uniform(-0.2, 1, (12, objectives)), rng.uniform(-0.2, 1.3, (40, objectives))
    measure = moocore.Hypervolume(ref=np.zeros(objectives), maximise=True)
    added = [measure(np.vstack([front, point])) - measure(front) for point in points]
    assert OpenRegion(front).expected_cover(points.T, np.full(points.T.shape, 1e-9)) == pytest.approx(added, abs=1e-7)


def test_the_expected_hypervolume_is_that_of_random_draws():
    rng, front = np.random.default_rng(0), np.array([[1, 0.2], [0.6, 0.6], [0.1, 0.9]])
    measure = moocore.Hypervolume(ref=[0, 0], maximise=True)
    added = [measure(np.vstack([front, draw])) - measure(front) for draw in rng.normal(0.6, [0.3, 0.1], (3000, 2))]
    expected = OpenRegion(front).expected_cover(np.full((2, 1), 0.6), np.array([[0.3], [0.1]]))
    assert expected == pytest.approx([np.mean(added)], rel=0.08)


def test_it_fills_a_front_whose_objectives_have_opposite_goals():
    history = play(study(BOTH), trade_off, 4)
    assert volume(history) > 0.62 and len(history.front) >= 14


def test_it_keeps_to_the_part_of_a_front_that_is_stable_and_feasible():
    def solve(x, y):
        return trade_off(x, y) | {"load": x} if x < 0.8 else None

    late = play(study(BOTH, ["load >= 0.4"]), solve, 5).experiments[12:]
    assert sum(run.status is Status.DONE and run.params["x"] >= 0.4 for run in late) >= 12


def test_it_leaves_a_region_where_runs_give_no_second_objective():
    def solve(x, y):
        return trade_off(x, y) if x < 0.6 else {"near": 0.0}

    late = play(study(BOTH), solve, 6).experiments[18:]
    assert sum("far" in run.outputs for run in late) >= 11


def test_earlier_results_that_lack_an_output_neither_keep_nor_break_anything():
    prior = [earlier_result({"x": x, "y": 0.2}, Status.DONE, score=x, outputs={"near": x * x}) for x in (0.1, 0.5, 0.9)]
    history = play(spec := study(BOTH, ["far >= 0"]), trade_off, 4, prior)
    (seen := Observations(spec)).update(history)
    assert not any(seen.outcomes[field][:3].any() for field in ("kept", "broken", "eligible"))
    assert volume(history) > 0.6


@pytest.mark.parametrize("odd", [0.0, 1e308, -1e308])
def test_a_constant_or_extreme_objective_does_not_stop_it(odd):
    def solve(x, y):
        return {"near": x, "far": odd if y > 0.5 else 0.0, "third": y}

    history = play(study(BOTH | {"third": "minimize"}, ["far <= 1"]), solve, 3)
    assert history.champion.score < 0.1


def test_it_finds_an_optimum_on_a_constraint_on_outputs():
    history = play(study(constraints=["stress <= 50"]), lambda x, y: {"gain": x + y, "stress": 100 * (x**2 + y**2)}, 5)
    assert 0.99 < history.champion.score <= 1


def test_with_no_feasible_run_it_follows_the_margin():
    def solve(x, y, z):
        return {"gain": -x, "miss": math.dist((x, y, z), (0.9, 0.15, 0.8))}

    history = play(study(constraints=["miss <= 0.08"], axes="xyz"), solve, 5)
    assert len(history.not_feasible) > 6 and history.champion


@pytest.mark.parametrize("constraint", ["cracks <= 0", "load < 0.6 or load > 2"])
def test_it_learns_a_constraint_whose_margin_says_little(constraint):
    def solve(x, y):
        return {"gain": x - (y - 0.5) ** 2, "cracks": float(x >= 0.6), "load": x}

    assert 0.57 < play(study(constraints=[constraint]), solve, 6).champion.score < 0.6


def test_it_finds_an_optimum_on_the_edge_of_a_hundredth_of_the_box():
    def solve(x, y, z):
        return {"gain": -math.dist((x, y, z), (0.5, 0.5, 0.5))}

    spec = study(constraints=["x + y + z <= 0.39"], axes="xyz")
    history = play(spec, solve, 4)
    assert all(sum(run.params.values()) <= 0.39 for run in history.experiments)
    assert history.champion.score > -math.dist([0.13] * 3, [0.5] * 3) - 0.003

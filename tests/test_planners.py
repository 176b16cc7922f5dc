import math
import subprocess
import sys

import numpy as np
import pytest

from pipeline.errors import PipelineError
from pipeline.planners import Planning
from pipeline.records.history import History
from pipeline.study.load import load_study
from tests.support import REFERENCE, SOLVERS, ended, spec

SPACE = {
    "rate": {"low": 1e-4, "high": 0.1, "log": True},
    "layers": {"low": 1, "high": 8, "integer": True},
    "scheme": {"choices": ["upwind", "central"]},
    "mesh": 64,
}


def plan_round(history, count, base=SOLVERS):
    return Planning(history.spec, base).next(history, count, count)


def play(settings, score, rounds, count, steps=lambda params: 100, resumed=False):
    """A campaign whose solver is `score`, which gives None for a run that diverges."""
    history, planning = History(settings), Planning(settings, SOLVERS)
    for _ in range(rounds):
        history.plan(planned := plan_round(history, count) if resumed else planning.next(history, count, count))
        for candidate in planned:
            history.add(ended(candidate, score(candidate.params), steps=steps(candidate.params)))
    return history


def test_gaussian_makes_the_examples_draws():
    settings = load_study(REFERENCE).points[0].spec
    history = play(settings, lambda params: -abs(params["freq"] - 1), 1, 6)
    assert [run.params["freq"] for run in history.experiments] == list(1 + np.random.default_rng(100).normal(0, 0.8, 6))
    assert plan_round(history, 6)[0].params["freq"] == 1.0342665168714473


def test_gaussian_widens_while_nothing_survives():
    settings = spec(
        parameters={"x": {"low": -99, "high": 99, "start": 0, "spread": 1}}, campaign={"planner": "gaussian"}
    )
    spreads = [np.std([c.params["x"] for c in planned]) for planned in play(settings, lambda _: None, 3, 400).rounds]
    assert spreads == pytest.approx([1, 2, 4], rel=0.15)


@pytest.mark.parametrize("planner", ["bayes", "gaussian", "random", "planners.py:Tpe", "planners.py:Gest"])
def test_candidates_lie_in_the_space_and_depend_on_the_seed_alone(planner):
    def proposed(seed, space=SPACE, **options):
        start = [{"rate": 0.01, "layers": 2.0, "scheme": "upwind"}]
        settings = spec(parameters=space, campaign={"planner": planner, "seed": seed, "start": start})
        history = play(settings, lambda params: params["rate"] if params["layers"] < 7 else None, 4, 10, **options)
        return [run.params for run in history.experiments]

    space = spec(parameters=SPACE).parameters
    assert all(space[name].holds(params[name]) for params in proposed(0) for name in SPACE)
    assert {params["scheme"] for params in proposed(0)} == {"upwind", "central"}
    assert proposed(0) == proposed(0, dict(reversed(SPACE.items())))
    assert proposed(0) == proposed(0, resumed=True)
    assert proposed(0) != proposed(1)
    assert repr(proposed(0)[0]) == repr({"rate": 0.01, "layers": 2, "scheme": "upwind", "mesh": 64})


SQUARE = {name: {"low": 0, "high": 1} for name in "xy"}


def past_the_edge(params):
    """80% of the square is unstable."""
    return params["x"] + params["y"] - 0.632


def beside_the_edge(params):
    return None if past_the_edge(params) > 0 else params["x"] + params["y"] - (params["x"] - 0.4) ** 2


def blow_up_step(params):
    return 100 if past_the_edge(params) <= 0 else min(99, round(2 / past_the_edge(params)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "scale", [lambda s: s, lambda s: -(10 ** (-40 * s)), lambda s: 10 ** (40 * s), lambda s: s - 1e6]
)
def test_bayes_finds_an_optimum_beside_the_edge_on_any_scale(scale, seed):
    def score(params):
        return None if (value := beside_the_edge(params)) is None else scale(value)

    history = play(spec(parameters=SQUARE, campaign={"seed": seed}), score, 8, 6, blow_up_step)
    assert beside_the_edge(history.champion.params) > 0.615
    far_out = [sum(past_the_edge(c.params) > 0.15 for c in planned) for planned in history.rounds]
    assert sum(far_out[4:]) < sum(far_out[:4])
    assert len({repr(run.params) for run in history.experiments}) == 48


def test_bayes_follows_how_soon_runs_blew_up_to_a_small_stable_corner():
    def distance(params):
        return math.dist(params.values(), [0.9, 0.1, 0.8, 0.2])

    def play_with(steps):
        cube = spec(parameters={name: {"low": 0, "high": 1} for name in "abcd"})
        return play(cube, lambda params: 1.0 if distance(params) < 0.12 else None, 8, 6, steps).champion

    assert play_with(lambda params: min(100, 2 / max(distance(params) - 0.1, 0.02)))


def test_bayes_sees_through_noise():
    rng = np.random.default_rng(0)
    history = play(
        spec(parameters=SQUARE), lambda p: rng.normal(0, 0.03) - math.dist(p.values(), [0.3, 0.7]) ** 2, 10, 6
    )
    assert np.median([math.dist(run.params.values(), [0.3, 0.7]) for run in history.experiments[-18:]]) < 0.2


@pytest.mark.parametrize(
    "score", [lambda p: 1.0, lambda p: None, lambda p: 1.7e308 * (2 * p["x"] - 1), lambda p: 5e-324 * round(p["x"])]
)
def test_bayes_copes_with_scores_that_say_little(score):
    history = play(spec(parameters=SQUARE), score, 4, 5, steps=lambda params: 0)
    assert len({repr(run.params) for run in history.experiments}) == 20


def test_bayes_tries_each_point_of_a_small_space_once_and_then_stops():
    space = {"n": {"low": 1, "high": 5, "integer": True}, "kind": {"choices": ["a", "b"]}}
    history = play(spec(parameters=space), lambda params: params["n"], 2, 6)
    assert len({repr(run.params) for run in history.experiments}) == len(history.experiments) == 10
    assert history.conclusion() == ("done", "tried every combination of the parameters")


def test_bayes_fills_a_wide_round_and_keeps_away_from_pending_runs():
    history = play(spec(parameters=SQUARE), beside_the_edge, 2, 300, blow_up_step)
    planning = Planning(history.spec, SOLVERS)
    for _ in range(3):
        history.plan(planning.next(history, 2, 300))
    assert list(history.pending) == [f"it2-e{index}" for index in range(6)]
    assert len({repr(c.params) for planned in history.rounds for c in planned}) == 606


def test_other_planners_do_not_wait_for_scipy():
    code = "import sys, pipeline.planners.planning as p; p.built_in('gaussian', None); sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("name", "words"), [("Strays", "x = 7; expected a number from 0 to 1"), ("Breaks", "KeyError")]
)
def test_a_faulty_planner_is_named(name, words):
    with pytest.raises(PipelineError, match=f"planners.py:{name}.*{words}"):
        play(spec(campaign={"planner": f"planners.py:{name}"}), lambda params: 1.0, 2, 3)

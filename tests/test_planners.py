import numpy as np
import pytest

from pipeline.planners import plan_round
from pipeline.records.history import History
from pipeline.study.load import load_study
from tests.support import REFERENCE, ended, study

SPACE = {
    "rate": {"low": 1e-4, "high": 0.1, "log": True},
    "layers": {"low": 1, "high": 8, "integer": True},
    "scheme": {"choices": ["upwind", "central"]},
    "mesh": 64,
}


def play(settings, score, rounds, count):
    history = History(settings)
    for _ in range(rounds):
        history.plan(planned := plan_round(history, count))
        for candidate in planned:
            history.add(ended(candidate, score(candidate.params)))
    return history


def test_gaussian_makes_the_examples_draws():
    settings = load_study(REFERENCE).points[0].study
    history = play(settings, lambda params: -abs(params["freq"] - 1), 1, 6)
    assert [run.params["freq"] for run in history.experiments] == list(1 + np.random.default_rng(100).normal(0, 0.8, 6))
    assert plan_round(history, 6)[0].params["freq"] == 1.0342665168714473


def test_gaussian_widens_while_nothing_survives():
    settings = study(
        parameters={"x": {"low": -99, "high": 99, "start": 0, "spread": 1}}, campaign={"planner": "gaussian"}
    )
    spreads = [np.std([c.params["x"] for c in planned]) for planned in play(settings, lambda _: None, 3, 400).rounds]
    assert spreads == pytest.approx([1, 2, 4], rel=0.15)


@pytest.mark.parametrize("planner", ["gaussian", "random"])
def test_candidates_lie_in_the_space_and_depend_on_the_seed_alone(planner):
    def proposed(seed, space=SPACE):
        settings = study(parameters=space, campaign={"planner": planner, "seed": seed})
        return [run.params for run in play(settings, lambda params: params["rate"], 4, 10).experiments]

    space = study(parameters=SPACE).parameters
    assert all(space[name].holds(params[name]) for params in proposed(0) for name in SPACE)
    assert {params["scheme"] for params in proposed(0)} == {"upwind", "central"}
    assert proposed(0) == proposed(0, dict(reversed(SPACE.items())))
    assert proposed(0) != proposed(1)

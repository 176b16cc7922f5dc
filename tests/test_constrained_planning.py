"""What planners and learnt rules make of constraints and of several objectives."""

import json
import math

import numpy as np
import pytest

from pipeline.llm import planner as llm
from pipeline.planners import GestPlanner, OptunaPlanner, Planning
from pipeline.planners.space import Space
from pipeline.records.experiment import Status
from pipeline.records.history import CampaignStatus, History
from pipeline.records.prior import earlier_result, numbered
from pipeline.rules.deadline import learn_deadline
from pipeline.rules.learner import LATEST_RUNS, Learner, examples
from tests.support import SOLVERS, candidates, ended, spec
from tests.test_pruning import falling, watched

UNIT = {"low": 0, "high": 1}
SQUARE = {"x": UNIT, "y": UNIT}
TWO_GOALS = {"function": "solver.py:run", "goal": {"gain": "maximize", "mass": "minimize"}}


def play(study, rounds=3, count=5, resumed=False, prior=()):
    history, planning = History(study), Planning(study, SOLVERS)
    history.prior = numbered(prior)
    while len(history.rounds) < rounds and not history.reason_to_stop():
        history.plan(planned := (Planning(study, SOLVERS) if resumed else planning).next(history, count, count))
        for candidate in planned:
            x, *others = candidate.params.values()
            history.add(ended(candidate, x, outputs={"gain": x, "mass": x + sum(others)}))
    return history


@pytest.mark.parametrize("planner", ["bayes", "gaussian", "random", "llm", "planners.py:Tpe", "planners.py:Gest"])
def test_no_planner_leaves_a_region_of_one_per_cent(planner):
    space = {"x": UNIT, "y": UNIT | {"step": 0.001}}
    study = spec(parameters=space, campaign={"planner": planner, "constraints": "x + y <= 0.14"})
    points = [(run.params["x"], run.params["y"]) for run in play(study).experiments]
    assert len(set(points)) == 15 and all(x + y <= 0.14 and y == round(y, 3) for x, y in points)
    assert points == [(run.params["x"], run.params["y"]) for run in play(study, resumed=True).experiments]


def test_a_users_planner_that_knows_nothing_of_constraints_has_its_points_moved():
    runs = play(spec(campaign={"planner": "planners.py:Halves", "constraints": "x < 0.3"})).experiments
    moved = [run.params["x"] for run in runs if "moved" in run.rationale]
    assert len(runs) == 15 and all(run.params["x"] < 0.3 for run in runs) and min(moved) > 0.29


def test_a_region_that_random_draws_never_hit_is_sampled_evenly():
    names = [f"x{number}" for number in range(10)]
    in_order = " < ".join(names)  # One part in 3.6 million.
    space = Space(spec(parameters=dict.fromkeys(names, UNIT), campaign={"constraints": in_order}))
    drawn = space.uniform(500, np.random.default_rng(0))
    assert len(np.unique(drawn, axis=0)) == 500 and (np.diff(drawn) > 0).all()
    assert drawn.mean(axis=0) == pytest.approx(np.arange(1, 11) / 11, abs=0.06)


@pytest.mark.parametrize(("axes", "allowed"), [(2, 3), (7, 8)])
def test_a_finite_region_ends_when_its_points_are_used_up(axes, allowed):
    space = {f"x{number}": {"low": 0, "high": 0.9, "step": 0.1} for number in range(axes)}
    history = play(spec(parameters=space, campaign={"constraints": f"{' + '.join(space)} <= 0.1"}), rounds=9)
    assert len({repr(run.params) for run in history.experiments}) == len(history.experiments) == allowed
    assert history.reason_to_stop() == (CampaignStatus.DONE, "tried every allowed combination of the parameters")


def test_a_start_value_is_kept_while_the_other_parameters_make_room():
    study = spec(parameters=SQUARE | {"x": UNIT | {"start": 0.8}}, campaign={"constraints": "x + y <= 1"})
    first = play(study, rounds=1).experiments[0]
    assert first.proposer == "start" and first.params == {"x": 0.8, "y": pytest.approx(0.195, abs=0.005)}


def test_the_best_earlier_result_that_keeps_the_constraints_runs_first():
    results = [(0.9, {"mass": 0}), (0.7, {"mass": 9}), (0.6, {}), (0.5, {"mass": 0})]
    prior = [earlier_result({"x": x}, Status.DONE, score=x, outputs=outputs) for x, outputs in results]
    study = spec(campaign={"planner": "random", "constraints": ["x < 0.8", "mass < 1"]})
    firsts = [play(study, 1, prior=prior[:count]).experiments[0] for count in (4, 3, 2)]
    assert [run.params["x"] for run in firsts[:2]] == [0.5, 0.6] and firsts[2].proposer == "random"


def test_a_name_that_no_run_gives_fails_the_campaign_after_one_round():
    history = play(spec(campaign={"planner": "random", "constraints": "mas < 1"}))
    status, reason = history.conclusion()
    assert len(history.rounds) == 1 and status is CampaignStatus.FAILED and "Did you mean 'mass'?" in reason


@pytest.mark.parametrize(("outputs", "is_fault"), [({"gain": 1, "weight": 1}, True), ({"gain": -math.inf}, False)])
def test_runs_that_fail_for_lack_of_an_objective_end_the_campaign_unless_the_solver_gave_up(outputs, is_fault):
    history = History(spec(experiment=TWO_GOALS))
    for each in history.plan(candidates(0, 2)):
        assert not history.findings()
        history.add(ended(each, status=Status.FAILED, reports=5, outputs=outputs))
    assert ("experiment.goal needs mass" in history.conclusion()[1]) is is_fault


@pytest.mark.parametrize("planner", ["bayes", "gaussian", "planners.py:Tpe"])
def test_without_a_feasible_run_a_campaign_is_done_and_has_no_champion(planner):
    history = play(spec(campaign={"planner": planner, "rounds": 2, "constraints": "mass < -1"}))
    assert history.conclusion() == (CampaignStatus.DONE, "ran 2 rounds") and history.champion is None


def told(kind):
    """The adapter, after a run that is feasible, one that is not and one that diverged."""
    study = spec(experiment=TWO_GOALS, campaign={"constraints": "mass <= 2"})
    history, adapter = History(study), kind(study)
    planned = [
        each.model_copy(update={"params": params})
        for each, params in zip(candidates(0, 3), adapter.propose(history, 3, None), strict=True)
    ]
    for candidate, gain, mass in zip(history.plan(planned), (1, 4, None), (1, 5, 0), strict=True):
        history.add(ended(candidate, gain, metrics={"gain": gain or 0, "mass": mass}))
    adapter.propose(history, 1, None)
    return adapter


def test_optuna_is_told_each_objective_and_constraint():
    import optuna

    class Genetic(OptunaPlanner):
        def sampler(self, seed):
            return optuna.samplers.NSGAIISampler(seed=seed)

    study = told(Genetic)._optuna
    assert [each.name for each in study.directions] == ["MAXIMIZE", "MINIMIZE"]
    found = [(*trial.values, trial.constraints["mass <= 2"]) for trial in study.trials[:3]]
    assert found == [(1, 1, -1), (4, 5, 3), (1, 5, 3)]


def test_a_gest_generator_is_told_each_objective_and_constraint():
    class Listener(GestPlanner):
        def generator(self, vocs, seed):
            self.vocs, self.results = vocs, []
            return self

        def suggest(self, count):
            return [{"x": 0.5}] * count

        def ingest(self, results):
            self.results += results

    listener = told(Listener)
    assert [*listener.vocs.objectives, *listener.vocs.constraints] == ["gain", "mass", "constraint_0"]
    assert listener.results[1] == {"x": 0.5, "gain": 4, "mass": 5, "constraint_0": 3}


def test_the_model_is_shown_objectives_and_constraints_and_held_to_them():
    space = {"x": UNIT | {"step": 0.25}, "y": UNIT}
    study = spec(experiment=TWO_GOALS, parameters=space, campaign={"constraints": ["x <= y", "mass < 1"]})
    history = play(study, rounds=1)
    system, *_, user = (message["content"] for message in llm._prompt(history, 2, 10_000))
    question = json.loads(user)
    assert "maximize gain and minimize mass" in system and question["constraints"] == ["x <= y", "mass < 1"]
    assert all(run["feasible"] == (run["outputs"]["mass"] < 1) for run in question["runs"])
    assert '"enum": [0.0, 0.25, 0.5, 0.75, 1.0]' in json.dumps(llm._schema(study, 1))
    plan = llm.Plan(candidates=[{"params": {"x": x, "y": 0.6}} for x in (0.75, 0.3, 0.5)])
    assert [params["x"] for params, _ in llm._usable(plan, history)] == [0.5]


def test_runs_are_pruned_only_for_being_behind_a_feasible_one():
    study = spec(abort={"prune": "m"}, campaign={"constraints": "score <= 4"})
    runs = [
        watched(each, falling(decades), decades, study=study)
        for each, decades in zip(candidates(0, 6), (1, 2, 3, 4, 7, 8), strict=True)
    ]
    assert Learner(study, runs).lessons(1).cutoffs.champion == "it0-e3"
    assert Learner(study, runs[4:]).lessons(1).cutoffs is None


def test_the_deadline_is_a_feasible_runs_and_a_front_has_none():
    runs = [
        ended(each, steps, last_step=steps, stride=1, outputs={"steps": steps, "error": 1 / steps})
        for each, steps in zip(candidates(0, 3), (10, 50, 90), strict=True)
    ]
    solver, abort = {"function": "solver.py:run", "goal": "minimize"}, {"prune": "m"}
    study = spec(experiment=solver, abort=abort, campaign={"constraints": "error < 0.05"})
    assert learn_deadline(study, runs).step == 50
    front = spec(experiment=solver | {"goal": {"steps": "minimize", "error": "minimize"}}).experiment
    assert learn_deadline(study.model_copy(update={"experiment": front}), runs) is None


@pytest.mark.parametrize(
    ("tables", "peak_run"),
    [
        ({}, "it0-e2"),
        ({"campaign": {"constraints": "mass < 1.5"}}, "it0-e5"),
        ({"campaign": {"constraints": "mass < 0"}}, "it0-e5"),
        ({"experiment": TWO_GOALS}, "it0-e5"),
    ],
)
def test_the_learnt_threshold_makes_room_for_the_runs_that_can_win(tables, peak_run):
    study, runs = spec(abort={"metric": "m", "threshold": "auto"}, **tables), []
    for index, each in enumerate(candidates(0, 6)):
        run = watched(each, [1, 10 + index, *[1] * 20], 6 - index, study=study)
        runs.append(run.model_copy(update={"outputs": {"gain": 6 - index, "mass": 6 - index}}))
    assert Learner(study, runs).lessons(1).threshold.limit.peak_run == peak_run


def test_an_old_run_is_learnt_from_as_long_as_it_is_on_the_front():
    planned = candidates(0, LATEST_RUNS + 50)
    runs = [ended(each, each.index, outputs={"gain": each.index, "mass": bool(each.index)}) for each in planned]
    assert runs[0] in examples(runs, spec(experiment=TWO_GOALS)) and runs[0] not in examples(runs, spec())

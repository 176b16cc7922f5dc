"""`--amend` and `prior` with constraints and several objectives."""

import pytest

from pipeline.driver.freeze import freeze
from pipeline.driver.prior import EarlierResults
from pipeline.errors import InputError
from pipeline.planners import Planning
from pipeline.records.campaign import Result, Sources
from pipeline.records.folder import Folder
from pipeline.records.journal import Entry, Writer
from pipeline.study.load import Study, SweepPoint
from tests.support import ended, spec
from tests.test_amend import Sweep, champion_x

POINTS = (0.2, 0.4, 0.6, 0.8)
BOTH = {"gain": "maximize", "mass": "minimize"}  # The front is 0.8, 0.6 and 0.4.
REVERSED = dict(reversed(BOTH.items()))


def study_with(goal="maximize", **search):
    return spec(experiment={"function": "solver.py:run", "goal": goal}, campaign=search)


def run_campaign(out, goal="maximize", constraints=(), solver="a", amend=True, keeps_outputs=True):
    """One round at POINTS, and whatever an amendment then owes. Each run has arrays."""
    start = [] if out.exists() else [{"x": x} for x in POINTS]
    study = study_with(goal, constraints=list(constraints), start=start, rounds=1, candidates=4, confirm=0)
    sources = [Sources(checked={"solver.py": solver})]
    (campaign,) = freeze(Folder(out), Study("study", out, [SweepPoint({}, study)]), sources, 1, amend)
    common = {"round_size": 4, "version": len(campaign.frozen.amendments)}
    history = campaign.history()
    while planned := history.owed if history.rounds else Planning(study, out).next(history, 4, 4):
        entries = [Entry(planned=planned, **common)]
        for each in planned:
            x = each.params["x"]
            outputs = {"gain": 10 * x, "mass": abs(x - 0.4)}
            score = outputs.get(next(iter(study.experiment.objectives)), x)
            kept = {"outputs": outputs, "seed": 1} if keeps_outputs else {}
            entries.append(Entry(ended=ended(each, score, has_output=True, **kept), **common))
            campaign.outputs.path(each.id).parent.mkdir(parents=True, exist_ok=True)
            campaign.outputs.path(each.id).touch()
        Writer(campaign.journal_path).append(*entries)
        history = campaign.history()
    assert campaign.settle(history) and Result.of(history) == Result.of(campaign.lean_history())
    assert all(campaign.outputs.path(run.id).exists() for run in history.front)
    return history


def front(history):
    return [run.params["x"] for run in history.front]


def repeats(history):
    return [run.params["x"] for run in history.experiments if run.proposer == "repeat"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("text", ["x < 0.7", "mass < 0.3"])
def test_a_new_constraint_judges_the_old_runs_and_can_be_taken_back(out, text):
    run_campaign(out)
    history = run_campaign(out, constraints=[text])
    assert front(history) == repeats(history) == [0.6]
    history = run_campaign(out)
    assert history.champion.id == "it0-e3" and repeats(history) == [0.6]


def test_a_looser_constraint_repeats_the_run_that_now_leads(out):
    run_campaign(out, constraints=["mass < 0.1"])
    history = run_campaign(out, constraints=["mass < 0.3"])
    assert front(history) == repeats(history) == [0.6]


def test_runs_from_before_outputs_were_kept_are_repeated_until_one_is_feasible(out):
    run_campaign(out, keeps_outputs=False)
    history = run_campaign(out, constraints=["mass < 0.3"])
    assert repeats(history) == [0.8, 0.6] and front(history) == [0.6]


def test_one_objective_becomes_several_in_either_order_and_one_again(out):
    run_campaign(out)
    history = run_campaign(out, BOTH)
    assert front(history) == [0.8, 0.6, 0.4] and repeats(history) == [0.6, 0.4] and history.champion.score == 8
    history = run_campaign(out, REVERSED)
    assert front(history) == [0.4, 0.6, 0.8] and history.champion.score == 0
    assert run_campaign(out, {"gain": "maximize"}).champion.id == "it0-e3"
    assert repeats(run_campaign(out, BOTH)) == [0.6, 0.4]


def test_another_order_of_the_objectives_is_a_change(out):
    run_campaign(out, BOTH)
    with pytest.raises(InputError, match=r'experiment.goal was \["gain", "mass"\] and is now \["mass", "gain"\]'):
        run_campaign(out, REVERSED, amend=False)


def test_a_new_solver_runs_the_old_front_again(out):
    run_campaign(out, BOTH)
    history = run_campaign(out, BOTH, solver="b")
    assert front(history) == repeats(history) == [0.8, 0.6, 0.4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"constraints": ["mas < 1"]}, "Did you mean 'mass'?"),
        ({"goal": {"gain": "maximize", "mas": "minimize"}}, "Did you mean 'mass'?"),
        ({"goal": {"drag": "minimize"}}, "has no value for that. It has: gain, mass"),
    ],
)
def test_an_amendment_that_names_what_the_solver_never_gave_is_refused(out, change, message):
    run_campaign(out)
    with pytest.raises(InputError, match=message):
        run_campaign(out, **change)


def test_the_agents_keep_constraints_through_an_amendment(monkeypatch, out):
    sweep = Sweep(monkeypatch, out)
    assert champion_x(sweep.run("campaign.constraints='score < 0.45'")) == 0.4
    campaign = sweep.run("campaign.start=[]", "campaign.rounds=3", "campaign.constraints='0.55 < x < 0.61'")
    later = campaign.history().experiments[8:]
    assert len(later) == 5 and all(0.55 < run.params["x"] < 0.61 for run in later) and champion_x(campaign) >= 0.6


def test_a_folder_gives_its_outputs_and_is_scored_by_the_first_objective(out):
    run_campaign(out)
    results = EarlierResults(out.parent).results(study_with(REVERSED, prior="out"))
    assert [(run.score, run.values["gain"]) for run in results] == [(abs(x - 0.4), 10 * x) for x in POINTS]
    with pytest.raises(InputError, match="no value for this study's objective drag"):
        EarlierResults(out.parent).results(study_with({"drag": "minimize"}, prior="out"))


@pytest.mark.parametrize(
    "text",
    [
        "status,score,param.x,output.mass,output.gain,output.stress\ndone,9,0.5,2,1,3\naborted,,0.6,,,",
        "number,values_0,values_1,params_x,user_attrs_stress,state\n0,1,2,0.5,3,COMPLETE\n1,,,0.6,,FAIL",
        "X;Mass;Gain;Stress;Notes\n0,5;2;1;3;fine\n0,6;;diverged;;",
    ],
)
def test_a_table_gives_objectives_and_constrained_outputs(tmp_path, text):
    (tmp_path / "old.csv").write_text(text)
    done, lost = EarlierResults(tmp_path).results(study_with(BOTH, prior="old.csv", constraints="stress < 5"))
    assert done.score == 1 and done.outputs == {"gain": 1, "mass": 2, "stress": 3} and lost.score is None


def test_a_table_needs_each_objective_and_is_doubted_without_a_constrained_output(tmp_path):
    (tmp_path / "old.csv").write_text("x,gain,other\n0.5,1,2")
    earlier = EarlierResults(tmp_path)
    with pytest.raises(InputError, match="no column named mass"):
        earlier.results(study_with(BOTH, prior="old.csv"))
    earlier.results(study_with({"gain": "maximize"}, prior="old.csv", constraints="mass < 1"))
    assert "none of its results has mass" in earlier.warnings[0]

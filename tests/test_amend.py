"""`--amend`, with the real agents over simulated nodes. The solver there scores x, and diverges above x = 0.7."""

import shutil

import numpy as np
import pytest

import pipeline
from pipeline.analysis.replay import replay
from pipeline.driver.amend import MAX_REPEATS
from pipeline.driver.driving import driving
from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.errors import InputError
from pipeline.records.campaign import Result, Sources
from pipeline.records.experiment import Status
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.records.job import Shape
from pipeline.records.journal import Entry, Writer
from pipeline.report.gather import gather
from pipeline.report.progress import Follower
from pipeline.report.terminal import show_results
from pipeline.study.load import Study, SweepPoint, load_study
from tests import simulated_nodes
from tests.simulated_nodes import Nodes, SimulatedJob
from tests.support import MOODY, ROOT, SOLVERS, candidates, ended, rows, run, spec, summary

# The first two rounds: it0-e3 and it1-e3 diverge, it1-e2 crashes, and it1-e1 is the champion.
POINTS = [0.2, 0.3, 0.4, 0.8, 0.5, 0.6, 0.05, 0.9]
START = f"campaign.start=[{', '.join(f'{{x={x}}}' for x in POINTS)}]"
NO_START = "campaign.start=[]"


class Sweep:
    def __init__(self, monkeypatch, out):
        self.monkeypatch, self.out = monkeypatch, out

    def freeze(self, *settings, solver="a", amend=True, prior=None):
        study = load_study(MOODY, ["experiment.cores=1", START, *settings])
        sources = Sources(checked={"moody.py": solver})
        if prior:
            (read,) = inspect(load_study(MOODY, [f"campaign.prior=['{prior}']"]))
            sources.prior, sources.made = read.prior, read.made
        return freeze(Folder(self.out), study, [sources] * len(study.points), 1, amend)

    def work(self, campaign, nodes):
        stopped_by = SimulatedJob(self.monkeypatch, campaign, nodes or Nodes()).run()
        for job in Folder(self.out).open_jobs():
            job.close()
        return stopped_by

    def run(self, *settings, nodes=None, **options):
        campaigns = self.freeze(*settings, **options)
        for campaign in campaigns:
            campaign.reopen()
            if campaign.unfinished():
                assert self.work(campaign, nodes) is None
            assert Result.of(campaign.history()) == Result.of(campaign.lean_history())
        return campaigns[0]

    def caveats(self):
        return " ".join(gather(Folder(self.out)).comparison["caveats"])


@pytest.fixture
def fresh(monkeypatch, tmp_path):
    return Sweep(monkeypatch, tmp_path / "out")


@pytest.fixture
def sweep(fresh):
    assert fresh.run().result().champion.id == "it1-e1"
    return fresh


def repeats(campaign):
    return [each.params["x"] for each in campaign.history().experiments if each.proposer == "repeat"]


def champion_x(campaign):
    x = campaign.result().champion.params["x"]
    assert np.load(campaign.path / "champion.npz")["field"][0] == x and not campaign.result().damage
    return x


def lower_scores(monkeypatch, by):
    outcome = simulated_nodes.Outcome

    def lowered(*arguments, score=None, **fields):
        return outcome(*arguments, score=None if score is None else score - by, **fields)

    monkeypatch.setattr(simulated_nodes, "Outcome", lowered)


def test_the_guard_offers_to_amend_and_the_amendment_is_recorded_and_shown(sweep, capsys):
    wider = ("parameters.x.high=2", "campaign.rounds=3")
    with pytest.raises(InputError, match=r"parameters\.x\.high was 1\.0 and is now 2\.0\. Add --amend"):
        sweep.freeze(*wider, amend=False)
    before = Folder(sweep.out).campaigns["main"].history().experiments
    runs = sweep.run(*wider).history().experiments
    assert runs[:8] == before and len(runs) == 12 and max(each.params["x"] for each in runs) > 1
    assert sweep.run(*wider, amend=False).history().experiments == sweep.run(*wider).history().experiments == runs
    show_results(gather(Folder(sweep.out)))
    (amendment,) = summary(sweep.out)["main"]["amendments"]
    assert (amendment["changes"], amendment["first_round"]) == (["parameters.x.high was 1.0 and is now 2.0"], 2)
    assert f"amended at {amendment['time']}, before round 2: parameters.x.high" in capsys.readouterr().out


def test_a_narrower_range_gives_a_champion_inside_it_and_makes_its_freed_arrays_anew(sweep):
    campaign = sweep.run("parameters.x.high=0.45", NO_START)
    assert (champion_x(campaign), repeats(campaign), campaign.result().status) == (0.4, [0.4], "done")
    assert campaign.result().history == [0.3, 0.4]
    assert "2 with parameters outside the study" in sweep.caveats()
    undone = sweep.run()
    assert (undone.result().champion.id, champion_x(undone), repeats(undone)) == ("it1-e1", 0.6, [0.4])


@pytest.mark.parametrize(
    "change",
    [
        "parameters={x={low=0, high=1}, mode='fine', tally='', y={low=0, high=1}}",
        "parameters={x={low=0, high=1}, mode='fine', tally='', y=1}",
        "parameters.mode='other'",
        "parameters={x={low=0, high=1}, mode='fine'}",
    ],
)
def test_runs_with_other_parameters_are_kept_but_cannot_be_champion(sweep, change):
    campaign = sweep.run(change, NO_START)
    assert campaign.result().champion is None and not (campaign.path / "champion.npz").exists()
    assert "raise campaign.rounds" in sweep.caveats()
    campaign = sweep.run(change, NO_START, "campaign.rounds=4", amend=False)
    assert campaign.history().champion.round >= 2
    gather(Folder(sweep.out))
    table = rows(sweep.out / "experiments.csv")
    assert [(row["amendments"], row["barred"]) for row in table] == [("0", "parameters")] * 8 + [("1", "")] * 8
    assert "param.tally" in table[0]


def test_a_fixed_value_that_becomes_a_choice_leaves_the_champion_standing(sweep):
    campaign = sweep.run("parameters.mode={choices=['fine', 'other']}", NO_START)
    assert (campaign.result().champion.id, repeats(campaign)) == ("it1-e1", [])


def test_after_a_change_to_the_solver_the_champion_runs_again_before_it_stands(sweep):
    (campaign,) = sweep.freeze(solver="b")
    assert (campaign.result().status, campaign.result().champion) == ("incomplete", None)
    campaign = sweep.run(solver="b", amend=False)
    result = campaign.result()
    assert (result.status, result.champion.id, champion_x(campaign), repeats(campaign)) == (
        "done",
        "it1-e4",
        0.6,
        [0.6],
    )
    assert result.history == [None, 0.6]
    assert repeats(sweep.run("experiment.timeout_s=50", solver="b")) == [0.6]
    assert repeats(sweep.run("experiment.timeout_s=50", solver="c")) == [0.6, 0.6]


@pytest.mark.parametrize(("by", "repeated"), [(0.15, [0.6, 0.5]), (5, [0.6, 0.5, 0.4, 0.3, 0.2][:MAX_REPEATS])])
@pytest.mark.parametrize("overlap", ["false", "true"])
def test_an_old_score_never_beats_those_of_a_solver_that_scores_lower(sweep, monkeypatch, by, repeated, overlap):
    lower_scores(monkeypatch, by)
    campaign = sweep.run("campaign.rounds=3", f"campaign.overlap={overlap}", solver="b")
    champion = campaign.result().champion
    assert repeats(campaign) == repeated and champion.score == champion.params["x"] - by
    assert [len(each) for each in campaign.history().rounds] == [4, 4 + len(repeated), 4]
    assert "5 scored by an earlier solver" in sweep.caveats()


def test_a_solver_that_is_broken_by_an_amendment_loses_no_results(sweep):
    nodes = Nodes()
    nodes.is_down = True
    result = sweep.run("campaign.rounds=9", solver="broken", nodes=nodes).result()
    assert result.status == "failed" and "every run of round 2 failed" in result.reason
    assert champion_x(sweep.run("campaign.rounds=4", solver="mended")) >= 0.2
    assert not (sweep.out / "superseded").exists()


def test_old_runs_are_held_against_a_new_rule_by_their_traces(sweep):
    harmless = sweep.run("abort.rules.low={metric='size', below=-1}")
    assert (harmless.result().champion.id, harmless.history().barred) == ("it1-e1", {})
    strict = sweep.run("abort.rules.low={metric='size', below=1}")
    assert strict.result().champion is None and not repeats(strict)
    assert "5 against a rule" in sweep.caveats()
    assert replay([strict])[0]["good_runs_lost"] == 5
    assert sweep.run("abort.rules.low={metric='size', below=1}", "campaign.seed=1").result().champion is None
    assert champion_x(sweep.run()) == 0.6


def test_a_champion_that_cannot_be_held_against_a_new_rule_runs_again(sweep):
    assert repeats(sweep.run("abort.rules.fatal={text='ERROR'}")) == [0.6]


def test_a_champion_whose_trace_is_lost_runs_again_under_a_stricter_rule(sweep):
    shutil.rmtree(sweep.out / "campaigns" / "main" / "traces")
    assert repeats(sweep.run("abort.threshold=1")) == [0.6]


def test_runs_that_a_loosened_rule_aborted_stay_aborted_and_are_pointed_out(sweep):
    result = sweep.run("abort.threshold=1e12").result()
    assert (result.champion.id, result.counts["aborted"]) == ("it1-e1", 2)
    assert "has since changed (2) stay aborted" in sweep.caveats()


def test_an_aborted_point_runs_again_when_it_becomes_a_starting_point(sweep):
    sweep.run("abort.threshold=1e12", NO_START)
    assert champion_x(sweep.run("abort.threshold=1e12", "campaign.start=[{x=0.8}]")) == 0.8


def test_a_time_limit_bars_only_the_runs_that_took_longer(sweep):
    assert sweep.run("experiment.timeout_s=2").result().champion.id == "it1-e1"
    assert sweep.run("experiment.timeout_s=0.5").result().champion is None


def test_a_failure_that_is_retried_after_an_amendment_counts_as_a_new_run(sweep):
    campaign = sweep.run(solver="b")
    campaign.retry_failed()
    (retried,) = campaign.history().pending.values()
    Writer(campaign.journal_path).append(Entry(ended=ended(retried, 7.0), version=1))
    assert campaign.result().champion.id == "it1-e2"


def test_a_failure_outside_the_amended_range_is_not_retried(sweep):
    campaign = sweep.run("parameters.x.low=0.1", NO_START)
    campaign.retry_failed()
    assert campaign.result().counts["failed"] == 1 and not campaign.unfinished()


@pytest.mark.parametrize("size", [2, 7])
@pytest.mark.parametrize("overlap", ["false", "true"])
def test_later_rounds_have_the_new_size_and_earlier_ones_lack_nothing(sweep, size, overlap):
    campaign = sweep.run(f"campaign.candidates={size}", "campaign.rounds=4", f"campaign.overlap={overlap}", NO_START)
    history, result = campaign.history(), campaign.result()
    assert [len(history.finished(each)) for each in history.rounds] == [4, 4, size, size]
    assert (result.reason, result.damage) == ("ran 4 rounds", [])
    assert Follower(campaign).standing.leader == history.champion


def test_another_planner_learns_from_the_old_runs_and_the_repeat(sweep):
    campaign = sweep.run("campaign.planner=bayes", "campaign.candidates=2", "campaign.rounds=5", NO_START, solver="b")
    assert repeats(campaign) == [0.6] and champion_x(campaign) > 0.6


def test_a_new_starting_point_is_run(sweep):
    assert champion_x(sweep.run("campaign.start=[{x=0.2}, {x=0.65}]")) == 0.65


def test_a_campaign_that_had_converged_searches_the_wider_range(fresh):
    limits = ("campaign.tolerance=10", "campaign.rounds=9")
    assert len(fresh.run(*limits).result().history) == 2
    assert len(fresh.run(*limits, "parameters.x.low=-0.1").result().history) == 3


def test_the_opposite_goal_ranks_the_old_scores_anew(sweep):
    assert champion_x(sweep.run("experiment.goal=minimize")) == 0.2


def test_a_goal_that_changes_with_the_solver_is_refused(sweep):
    with pytest.raises(InputError, match="--amend cannot use the old scores, because the goal has changed"):
        sweep.freeze("experiment.goal=minimize", solver="b")


def test_a_score_from_elsewhere_is_refused(fresh):
    program = "experiment={{command='solve', cores=1, patterns=['s (?P<size>.+)', '{} (?P<score>.+)']}}"
    (campaign,) = fresh.freeze(program.format("lift"))
    Writer(campaign.journal_path).append(Entry(ended=ended(candidates(0, 1)[0], 1.0, metrics={"size": 1})))
    with pytest.raises(InputError, match="the score is now taken from somewhere else"):
        fresh.freeze(program.format("drag"))


def test_other_earlier_results_are_an_amendment_and_their_best_runs_next(sweep, tmp_path):
    (prior := tmp_path / "old.csv").write_text("x,score\n0.65,0.65\n0.25,0.25\n")
    with pytest.raises(InputError, match=r"campaign\.prior have changed\. Add --amend"):
        sweep.freeze(prior=prior, amend=False)
    campaign = sweep.run("campaign.rounds=3", prior=prior)
    first = campaign.history().rounds[2][0]
    assert (len(campaign.result().amendments), first.proposer, first.params["x"]) == (1, "prior", 0.65)


def test_bayes_tries_a_finite_space_again_with_another_fixed_parameter(fresh):
    finite = [NO_START, "campaign.planner=bayes", "parameters.x={choices=[0.2, 0.3, 0.4]}", "campaign.rounds=5"]
    fresh.run(*finite)
    result = fresh.run(*finite, "parameters={x={choices=[0.2, 0.3, 0.4]}, mode='fine', tally='', extra=1}").result()
    assert (result.status, result.counts["done"], result.champion.params["extra"]) == ("done", 6, 1)


def test_an_open_job_forbids_an_amendment_and_nothing_is_changed(sweep):
    folder = Folder(sweep.out)
    folder.new_job(list(folder.campaigns.values()), Shape(), "slurm")
    before = folder.manifest_path.read_bytes()
    with pytest.raises(InputError, match=r"--amend: job .* may still be at work"):
        sweep.freeze("parameters.x.high=2")
    assert folder.manifest_path.read_bytes() == before


def test_waiting_runs_go_on_afresh_unless_the_amended_study_could_not_propose_them(fresh):
    (campaign,) = fresh.freeze()
    planned = [each.model_copy(update={"params": campaign.spec.completed(each.params)}) for each in candidates(0, 4)]
    Writer(campaign.journal_path).append(Entry(planned=planned), Entry(ended=ended(planned[1], 9, metrics={"size": 0})))
    campaign.run_path("it0-e2").mkdir(parents=True)
    (campaign.run_path("it0-e2") / "restart").touch()
    campaign = fresh.run("parameters.x.low=0.2", "parameters.x.high=0.6", "campaign.rounds=1", NO_START, solver="b")
    assert [each.id for each in campaign.history().experiments] == ["it0-e1", "it0-e2", "it0-e4"]
    assert (campaign.result().status, campaign.result().champion.id, champion_x(campaign)) == ("done", "it0-e2", 0.5)
    assert (campaign.path / "runs" / "it0-e2.before-amendment.1" / "restart").exists()


def test_whichever_line_of_the_journal_is_damaged_no_old_score_stands(sweep, monkeypatch, tmp_path):
    lower_scores(monkeypatch, 5)
    settings = ("campaign.candidates=3", "campaign.rounds=3", NO_START)
    whole = sweep.run(*settings, solver="b")
    for segment in sorted(whole.journal_path.iterdir()):
        lines = segment.read_bytes().splitlines(keepends=True)
        for number in range(len(lines)):
            copy = Sweep(monkeypatch, shutil.copytree(sweep.out, tmp_path / f"{segment.stem}-{number}"))
            damaged = b"".join([*lines[:number], b"rubbish\n", *lines[number + 1 :]])
            (copy.out / segment.relative_to(sweep.out)).write_bytes(damaged)
            result = copy.run(*settings, solver="b", amend=False).result()
            assert (result.status, result.champion.score) == ("done", whole.result().champion.score)
            assert result.damage and sum(result.counts.values()) == len(whole.history().experiments)


def test_an_amended_campaign_that_has_lost_its_whole_journal_goes_on(sweep):
    shutil.rmtree(sweep.run(solver="b").journal_path)
    result = sweep.run("campaign.rounds=3", solver="b", amend=False).result()
    assert result.status == "done" and result.champion and "has lost 9" in result.damage[0]


def test_only_campaigns_that_were_amended_alike_are_compared(fresh):
    def left_out(thresholds, *settings):
        fresh.run(f"sweep.abort.threshold={thresholds}", *settings)
        return gather(Folder(fresh.out)).comparison["left_out"]

    wider = ("parameters.x.high=2", "campaign.rounds=3")
    assert not left_out([10, 20, 30])
    assert left_out([10, 20], *wider) == {"threshold-30": "not having had the same amendments as the others"}
    assert set(left_out([10, 20, 30, 40], *wider)) == {"threshold-40"}


def test_campaigns_that_began_under_different_studies_are_not_compared(fresh):
    fresh.run("sweep.abort.threshold=[10]")
    fresh.run("sweep.abort.threshold=[20]", solver="b")
    assert set(gather(Folder(fresh.out)).comparison["left_out"]) == {"threshold-10"}


def test_a_folder_of_format_1_can_be_amended(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "stored" / "format1", tmp_path / "out")
    before = pipeline.load_results(out)
    with driving(Folder(out), load_study(None, ["parameters.freq.high=6"]), 4, None, [], False, amend=True) as amended:
        assert not any(campaign.unfinished() for campaign in amended)
    after = pipeline.load_results(out)
    assert (after.experiments, after.campaigns) == (before.experiments, before.campaigns)
    assert np.array_equal(after.output("threshold-50")["wave"], before.output("threshold-50")["wave"])
    study = load_study(None, ["parameters.freq.high=6"])
    changed = [each.model_copy(update={"checked": dict.fromkeys(each.checked, "b")}) for each in inspect(study)]
    for campaign in freeze(Folder(out), study, changed, 4, amend=True):
        (repeat,) = campaign.history().owed
        assert repeat.params == before.folder.campaigns[campaign.id].history().champion.params


def test_a_folder_of_format_2_can_be_amended(tmp_path):
    folder = Folder(shutil.copytree(ROOT / "tests" / "stored" / "format2", tmp_path / "out"))
    old = folder.campaigns["mode-licensed"]
    champion = old.result().champion
    solver = old.spec.experiment.model_copy(update={"timeout_s": 900.0})
    point = SweepPoint(old.frozen.settings, old.spec.model_copy(update={"experiment": solver}))
    (new,) = freeze(folder, Study("study", old.frozen.base, [point]), [old.frozen.sources], 1, amend=True)
    assert (new.result().champion, new.result().counts) == (champion, old.result().counts)
    assert len(new.result().amendments) == 1 and pipeline.load_results(folder.path).output(new.id)["x"].any()


def test_interrupted_attempts_spend_the_budget():
    history = History(spec(campaign={"core_hours": 1, "candidates": 1}))
    (candidate,) = candidates(0, 1)
    history.add(ended(candidate, status=Status.INTERRUPTED, core_seconds=3000))
    history.add(ended(candidate, 1, core_seconds=700))
    assert (history.core_seconds, history.conclusion()[1]) == (3700, "spent its budget of 1 core-hours")


@pytest.mark.dragon
def test_a_mended_comment_costs_one_run(tmp_path):
    for name in ("moody.py", "moody.toml"):
        shutil.copy(SOLVERS / name, tmp_path)
    command = ("pipeline.campaign", "moody.toml", "--out", "out")
    run(*command, cwd=tmp_path)
    before = summary(tmp_path / "out")["main"]
    with (tmp_path / "moody.py").open("a") as solver:
        solver.write("# A comment.\n")
    assert "Add --amend" in run(*command, cwd=tmp_path, code=2).output
    assert "the file moody.py has changed" in run(*command, "--amend", cwd=tmp_path).output
    after = summary(tmp_path / "out")["main"]
    assert after["champion"] == {**before["champion"], "id": "it1-e4"}
    assert after["counts"]["done"] == before["counts"]["done"] + 1


def test_learnt_rules_bar_no_finished_run(sweep):
    before = sweep.run("campaign.rounds=2").history()
    learnt = ["abort.threshold=auto", f"abort.prune={before.spec.abort.metric}"]
    campaign = sweep.run("campaign.rounds=4", *learnt)
    history = campaign.history()
    assert (history.barred, history.amendments[0].repeats, len(history.rounds)) == ({}, [], 4)
    assert gather(Folder(sweep.out)).results[campaign.id].threshold["metric"] == before.spec.abort.metric
    assert replay([campaign])[0]["champions_unknown"] == 0
    assert sweep.run("campaign.rounds=5").history().conclusion()[0] == "done"

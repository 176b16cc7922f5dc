"""Outputs, feasibility and confirming runs in the tables, the terminal and the comparison."""

import json
import pickle
import shutil

import pytest

import pipeline
from pipeline.analysis.replay import replay
from pipeline.records.experiment import Audit, Status, StopCause, Verdict
from pipeline.records.history import RUNS_EXAMINED
from pipeline.report.gather import gather
from pipeline.report.progress import Follower
from pipeline.report.status import show_status
from pipeline.report.terminal import show_results
from tests.designs import CRASH, confirm, design_sweep, scores
from tests.support import rows, summary
from tests.test_streaming import READERS, peak_bytes

LIMITS = 'campaign.constraints=["stress <= 1e8", "gap >= 0.01"]'


def shown(folder, capsys):
    show_results(gather(folder))
    return capsys.readouterr().out


def stressed(score, stress, gap=1):
    return {"score": score, "outputs": {"stress": stress, "gap": gap}}


def audited(score):
    verdict = Verdict(rule="prune", step=1, evidence="", cause=StopCause.PRUNED)
    return {"verdict": verdict, "audit": Audit(status=Status.DONE, score=score, steps=10, extra_seconds=1)}


def test_every_run_has_its_outputs_whichever_campaign_first_names_them(tmp_path):
    odd, count = '=SUM(A1),"\n', RUNS_EXAMINED + 50

    def runs_for(spec):
        last = {"score": 0, "outputs": {odd: -1.5}} if spec.campaign.seed else CRASH
        return [*({"score": n, "seed": n + 1, "outputs": {"twice": 2 * n}} for n in range(count)), last]

    gather(design_sweep(tmp_path, runs_for, "sweep.campaign.seed=[0, 1]"))
    stored, loaded = rows(tmp_path / "experiments.csv"), pipeline.load_results(tmp_path).experiments
    for number, (text, row) in enumerate(zip(stored[:count], loaded, strict=False)):
        assert (row["seed"], row["output.twice"], row["output.amplitude"]) == (number + 1, 2 * number, 1)
        assert (float(text["output.twice"]), text[f"output.{odd}"], text["feasible"]) == (2 * number, "", "true")
    assert (stored[count]["feasible"], stored[count]["reason"], loaded[count]["feasible"]) == ("", "it crashed", None)
    assert (stored[-1][f"output.{odd}"], loaded[-1][f"output.{odd}"]) == ("-1.5", -1.5)


@pytest.mark.parametrize("reader", ["report", "load_results"])
def test_a_readers_memory_does_not_grow_with_runs_times_outputs(tmp_path, monkeypatch, reader):
    monkeypatch.setattr("pipeline.records.standing.UNSORTED_RUNS", 1)
    monkeypatch.setattr("pipeline.report.page.render", lambda *_: "")
    monkeypatch.setattr("pipeline.records.history.RUNS_EXAMINED", 1)
    monkeypatch.setattr("pipeline.analysis.shelf.MAX_BYTES_IN_MEMORY", 1000)

    def peak(runs):
        outputs = {f"value{number}": number + 0.5 for number in range(500)}
        folder = design_sweep(tmp_path / str(runs), lambda _: [{"score": 1, "outputs": outputs}] * runs)
        return peak_bytes(lambda: READERS[reader](folder))

    peak(1)  # It imports what it needs.
    assert peak(40) - peak(10) < 30 * 500 * 8


def test_loaded_results_outlast_their_folder_and_can_be_sent_to_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.analysis.shelf.MAX_BYTES_IN_MEMORY", 10)
    results = pipeline.load_results(design_sweep(tmp_path / "out", lambda _: scores(1, 2)).path)
    shutil.rmtree(tmp_path / "out")
    assert [row["score"] for row in pickle.loads(pickle.dumps(results)).experiments] == [1, 2]


def test_an_infeasible_run_is_counted_and_reaches_no_target(tmp_path, capsys):
    runs = [stressed(9, 2e8), stressed(5, 1)]
    folder = design_sweep(tmp_path, lambda _: runs, LIMITS, "campaign.rounds=2", "campaign.target=4", round_size=1)
    assert "infeasible" in shown(folder, capsys)
    assert [row["feasible"] for row in rows(tmp_path / "experiments.csv")] == ["false", "true"]
    main = summary(tmp_path)["main"]
    assert (main["infeasible"], main["nearest"], main["champion"]["score"]) == (1, None, 5)
    assert gather(folder).comparison["groups"][0]["compute_to_target"]["mean"] == 20


def test_without_a_feasible_run_the_nearest_is_named_whatever_the_constraints_units(tmp_path, capsys):
    runs = [stressed(1, 1, -5), stressed(2, 1.001e8), stressed(3, 9e8, -4), stressed(4, 8e8, -6), {"score": 5}]
    text = shown(design_sweep(tmp_path, lambda _: runs, LIMITS), capsys)
    words = "no run is feasible. The nearest is it0-e1, which breaks stress <= 1e8 by 1e+05."
    assert words in text and words in pipeline.load_results(tmp_path).answer
    assert summary(tmp_path)["main"]["nearest"]["breaks"] == [
        {"constraint": "stress <= 1e8", "by": pytest.approx(1e5), "missing": []}
    ]


def test_a_run_that_lacks_a_constraints_output_is_said_to(tmp_path, capsys):
    assert "gives no value for stress" in shown(design_sweep(tmp_path, lambda _: scores(1), LIMITS), capsys)


def test_an_audited_run_is_better_only_if_it_is_known_to_be_feasible(tmp_path):
    runs = [stressed(5, 1), audited(9)]
    free = gather(design_sweep(tmp_path / "free", lambda _: runs)).comparison
    bound = gather(design_sweep(tmp_path / "bound", lambda _: runs, LIMITS)).comparison
    assert free["warning"].startswith("False aborts") and bound["warning"].startswith("It is unknown")


def test_to_prune_an_infeasible_run_loses_nothing(tmp_path):
    runs = [stressed(5, 1), stressed(9, 2e8) | {"peak": 50}, stressed(7, 1) | {"peak": 50}]
    folder = design_sweep(tmp_path, lambda _: runs, LIMITS)
    (total,) = replay(folder.campaigns.values(), [], ["abort.rules.up={metric='amplitude', above=20, action='prune'}"])
    assert (total["pruned"], total["good_runs_lost"]) == (2, 1)


def test_a_confirmed_mean_stands_in_every_table_and_its_runs_are_paid_for(tmp_path, capsys):
    folder = design_sweep(tmp_path, lambda _: scores(1, 9, 3), "campaign.confirm=4", "campaign.target=8")
    confirm(folder.campaigns["main"], "it0-e1", [*scores(5, 6, 7), CRASH])
    text = shown(folder, capsys)
    assert "6 +/- " in text and "(3 runs)" in text and "taken as exact" not in text
    assert "1 of the 4 confirming runs" in text and "only a lucky score reached the target 8" in text
    results = pipeline.load_results(tmp_path)
    (group,), (row,) = results.summary["comparison"]["groups"], results.campaigns
    assert (group["score"]["mean"], group["reached_target"], group["compute"]["mean"]) == (6, 0, 70)
    assert (row["score"], row["selected_score"], row["confirmed_runs"], row["confirming_runs"]) == (6, 9, 3, 4)
    assert row["score_low"] < 6 < row["score_high"]
    assert [(each["round"], each["proposer"], each["confirms"]) for each in rows(tmp_path / "experiments.csv")[2:]] == [
        ("0", "test", ""),
        *[("", "confirm", "it0-e1")] * 4,
    ]
    assert results.history == [{"campaign": "main", "round": 0, "best": 9, "best_so_far": 9}]
    assert list(results.traces("main", ["it0-e1-c2"])) == ["it0-e1-c2"]
    hours = results.cost["core_hours"]
    assert (hours["finished"], hours["confirming"], hours["failed"]) == pytest.approx((0.03, 0.04, 0))


@pytest.mark.parametrize(("repeat", "steps"), [(9, 20), (8.5, 30)], ids=["exact", "noisy"])
def test_only_a_noisy_solver_needs_confirming_runs_to_reach_a_target(tmp_path, capsys, repeat, steps):
    folder = design_sweep(tmp_path, lambda _: scores(1, 9), "campaign.confirm=1", "campaign.target=8")
    confirm(folder.campaigns["main"], "it0-e1", scores(repeat))
    assert gather(folder).comparison["groups"][0]["compute_to_target"]["mean"] == steps
    assert shown(folder, capsys).count("should use its run's seed") == (repeat == 9)


def test_the_setting_with_the_luckier_score_loses_to_the_better_mean(tmp_path):
    settings = ["campaign.confirm=3", "sweep.abort.threshold=[10, 100]", "sweep.campaign.seed=[0, 1, 2]"]
    folder = design_sweep(tmp_path, lambda spec: scores(20 if spec.abort.threshold == 10 else 7), *settings)
    for campaign in folder.campaigns.values():
        mean = (1 if campaign.spec.abort.threshold == 10 else 6) + campaign.spec.campaign.seed / 10
        confirm(campaign, "it0-e0", scores(mean - 1, mean, mean + 1))
    assert gather(folder).comparison["recommended"] == {"abort.threshold": 100}


def test_two_seeds_that_agree_by_chance_prove_nothing_of_a_noisy_solver(tmp_path):
    settings = ["campaign.confirm=2", "sweep.abort.threshold=[10, 100]", "sweep.campaign.seed=[0, 1]"]
    folder = design_sweep(tmp_path, lambda _: scores(9), *settings)
    for campaign in folder.campaigns.values():
        confirm(campaign, "it0-e0", scores(1, 2 if campaign.spec.abort.threshold == 10 else 3))
    assert gather(folder).comparison["decisions"][0]["kind"] == "undecided"


def test_a_noisy_champion_that_is_not_confirmed_is_doubted(tmp_path, capsys):
    folder = design_sweep(tmp_path, lambda _: scores(1, 9), "campaign.confirm=5", "campaign.core_hours=0.025")
    confirm(folder.campaigns["main"], "it0-e0", scores(2), after=1, leader="it0-e0")
    text = shown(folder, capsys)
    assert "9 (unconfirmed)" in text and "may be lucky: campaign.core_hours ran out" in text
    assert json.loads((tmp_path / "summary.json").read_text())["comparison"]["exactness"] is None


def test_progress_names_confirming_runs_and_ends_no_round_twice(tmp_path, capsys):
    folder = design_sweep(tmp_path, lambda _: scores(1, 9), "campaign.confirm=3")
    follower = Follower(folder.campaigns["main"])
    confirm(folder.campaigns["main"], "it0-e1", [*scores(5), CRASH, None])
    assert list(follower.news()) == [
        "main: it0-e1-c1, a repeat of it0-e1, scored 5",
        "main: it0-e1-c2, a repeat of it0-e1, failed: it crashed",
    ]
    show_status(folder)
    assert "1/1, confirming" in capsys.readouterr().out

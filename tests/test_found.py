"""What the results say was found, on records written here."""

import os
import re
import shlex
import sys

import pytest

import pipeline
from pipeline.analysis.start import gain_over
from pipeline.cli.rerun import chosen_run
from pipeline.records.experiment import Status, StopCause, Verdict
from pipeline.report.gather import gather
from pipeline.report.terminal import MAX_ROWS, show_results
from tests.designs import CRASH, TWO_GOALS, confirm, design_sweep, points, scores

START = "campaign.start=[{freq=1.0}]"  # The first run of a design.
NO_START = "campaign.start=[]"
EXACT = "campaign.confirm=0"


def stopped(cause, **fields):
    return {"status": Status.ABORTED, "verdict": Verdict(rule="r", step=1, evidence="", cause=cause), **fields}


def found(folder):
    return pipeline.load_results(folder.path).summary["found"]


def rounds_of_two(out, runs, *settings):
    budget = [f"campaign.rounds={len(runs) // 2}", "campaign.candidates=2"]
    return design_sweep(out, lambda _: runs, NO_START, EXACT, *budget, *settings, round_size=2)


def test_a_plain_optimisation_leads_with_its_best_run_everywhere(tmp_path, capsys):
    settings = [START, EXACT, "experiment.goal=minimize", "campaign.candidates=3"]
    show_results(gather(design_sweep(tmp_path, lambda _: scores(8, 6, 7), *settings)))
    answer = pipeline.load_results(tmp_path).answer
    assert answer == (
        "The best score is 6 (lower is better), from run it0-e1, with freq = 1.001. "
        "That is 2 (25%) better than your start, which scored 8.\n"
        "The cost was 3 runs and 1.8 core-minutes."
    )
    assert capsys.readouterr().out.strip().startswith(answer)


@pytest.mark.parametrize(
    ("start", "score", "share"),
    [
        (4, 5, 0.25),
        (-4, -3, 0.25),
        (-1, 1, None),
        (0, 1, None),
        (0.1, 7, None),
        (1e-9, 1.5e-9, None),
        (-1, -1e-9, None),
    ],
)
def test_a_gain_has_a_percentage_only_where_that_means_something(start, score, share):
    gain = gain_over(start, score, sign=1, usual=-2)
    assert (gain.amount, gain.share) == (score - start, share)


@pytest.mark.parametrize(
    ("first", "words"),
    [
        (stopped(StopCause.DIVERGED), "Your start diverged"),
        (stopped(StopCause.PRUNED), "Your start was pruned"),
        (CRASH, "Your start failed"),
        ({"score": 9, "outputs": {"stress": 5}}, "Your start was infeasible"),
        ({"score": 9, "outputs": {"stress": 0}}, "That is your start"),
    ],
)
def test_a_start_without_a_gain_is_explained(tmp_path, first, words):
    runs = [first, {"score": 1, "outputs": {"stress": 0}}]
    (best,) = found(design_sweep(tmp_path, lambda _: runs, START, EXACT, 'campaign.constraints=["stress <= 1"]'))
    assert words in best["text"] and "%" not in best["text"]


def test_a_noisy_best_is_a_confirmed_mean_whose_interval_allows_for_the_choice(tmp_path):
    folder = design_sweep(tmp_path, lambda _: scores(1, 50), NO_START, "sweep.campaign.seed=[0, 1, 2]")
    confirm(folder.campaigns["seed-0"], "it0-e1", scores(4, 5, 6))
    confirm(folder.campaigns["seed-1"], "it0-e1", scores(5, 6, 7))
    (best,) = found(folder)
    own = folder.campaigns["seed-1"].result().champion.confirmed
    assert (best["campaign"], best["score"]["mean"], best["among"]) == ("seed-1", 6, 3)
    # Student's t with two degrees of freedom, at 95% and at 1 - 5% / 3.
    assert (best["score"]["high"] - 6) / (own.high - 6) == pytest.approx(7.6488 / 4.3027, rel=1e-4)
    assert "best of 3 champions, it may still be lucky" in best["text"]


def test_a_doubt_about_the_best_run_names_its_campaign(tmp_path):
    def runs_for(spec):
        return [*scores(1, 2), {"score": 5 + spec.campaign.seed, "steps": 1}]

    design_sweep(tmp_path, runs_for, NO_START, EXACT, "sweep.campaign.seed=[0, 1]")
    answer = pipeline.load_results(tmp_path).answer
    assert "In seed-1 (and likewise in 1 more), the champion it0-e2 ended far sooner" in answer


def test_each_problem_has_its_own_best(tmp_path):
    goals = 'sweep.experiment.goal=["maximize", "minimize"]'
    higher, lower = found(design_sweep(tmp_path, lambda _: scores(1, 2), NO_START, EXACT, goals))
    assert [(each["score"]["mean"], each["among"]) for each in (higher, lower)] == [(2, 1), (1, 1)]
    assert lower["text"].startswith('With experiment.goal = "minimize": The best score')


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([None, None], "No run has ended yet."),
        ([CRASH, CRASH], "Nothing was found, because the campaign failed."),
        ([stopped(StopCause.DIVERGED), CRASH], "Nothing was found. Of the runs: 1 aborted, 1 failed."),
        ([{"score": 1, "outputs": {"stress": 5}}] * 2, "Nothing was found, because no finished run is feasible."),
        ([{"score": 1, "outputs": {"stress": 0}}, None], "The best score so far is 1 "),
    ],
)
def test_a_sweep_without_a_final_champion_says_why(tmp_path, runs, words):
    (best,) = found(rounds_of_two(tmp_path, runs, 'campaign.constraints=["stress <= 1"]'))
    assert best["text"].startswith(words)


def test_every_run_on_a_front_has_a_command_that_repeats_it(tmp_path):
    folder = design_sweep(tmp_path / "a b", lambda _: points((3, 30), (4, 5), (1, 10)), TWO_GOALS, NO_START, EXACT)
    summary = pipeline.load_results(folder.path).summary
    assert "drag goes from 1 to 3 (lower is better) and lift goes from 10 to 30 (higher" in summary["answer"]
    repeated = []
    for run in summary["campaigns"][0]["front_runs"]:
        *_, command, out, name, run_id = shlex.split(run["rerun"])
        assert (command, out) == ("rerun", str(folder.path))
        repeated.append(chosen_run(folder.named(name), folder.named(name).history(), run_id).params)
    assert repeated == [{"freq": 1.002}, {"freq": 1}]


RISING = scores(1, 2, 3, 4, 5, 6, 7, 8)


@pytest.mark.parametrize(
    ("runs", "settings", "changes"),
    [
        (RISING, [], "--set campaign.rounds=7"),
        (RISING, ["campaign.core_hours=0.08"], "--set campaign.rounds=7 --set campaign.core_hours=0.12"),
        (points(*((-n, n) for n in range(8))), [TWO_GOALS], "--set campaign.rounds=7"),
        (RISING, ["campaign.target=8"], None),
        (scores(1, 2, 8, 4, 5, 6, 7, 8.01), [], None),
        (points((0, 0), (9, 9), *[(5, 0)] * 6), [TWO_GOALS], None),
    ],
)
def test_only_a_search_that_ran_out_while_it_gained_is_offered_more(tmp_path, runs, settings, changes):
    (best,) = found(rounds_of_two(tmp_path, runs, *settings))
    commands = [warning["command"] for warning in best["warnings"]]
    assert commands == ([f"python -m pipeline sweep local {tmp_path} {changes}"] if changes else [])


@pytest.mark.parametrize(
    ("runs", "setting", "words"),
    [
        (scores(2, 1), "parameters.freq={low=1, high=9, integer=true}", "may allow nothing beyond freq = 1"),
        (scores(2, 1), "sweep.parameters.freq.low=[1.0]", "set parameters.freq.low = 0.1"),
        ([{"score": 2}, None], "parameters.freq.low=1.0", "when all campaigns have ended"),
    ],
)
def test_no_command_is_given_that_could_do_harm_or_would_be_refused(tmp_path, runs, setting, words):
    (best,) = found(rounds_of_two(tmp_path, runs, setting))
    (warning,) = best["warnings"]
    assert words in warning["text"] and warning["command"] is None


@pytest.mark.parametrize("width", [80, 120])
def test_a_terminal_gets_a_few_lines_that_fit_and_whole_commands(tmp_path, capsys, monkeypatch, width):
    sweep = ["sweep.abort.threshold=[10, 1e4, 1e100]", f"sweep.campaign.seed={list(range(8))}"]
    gathered = gather(rounds_of_two(tmp_path, RISING, *sweep))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setitem(os.environ, "COLUMNS", str(width))
    monkeypatch.setitem(os.environ, "TERM", "xterm")
    show_results(gathered)
    lines = re.sub(r"\x1b\[[0-9;]*m", "", capsys.readouterr().out).splitlines()
    lines.remove("  " + gathered.summary["found"][0]["warnings"][0]["command"])
    assert max(map(len, lines)) <= width
    assert sum(bool(re.match(r"threshold-\S+ +done ", line)) for line in lines) == MAX_ROWS
    assert any(line.startswith("abort.threshold = 1e+100") for line in lines)

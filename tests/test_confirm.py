"""Confirming runs: the test for noise, the race, and what they leave on disk."""

import math
import random
import statistics

import numpy as np
import pytest

from pipeline.analysis.noise import caveats
from pipeline.planners import Planning
from pipeline.planners.confirmation import next_wave, noise_test
from pipeline.planners.observations import Observations
from pipeline.records.campaign import Result
from pipeline.records.experiment import Status
from pipeline.records.history import History
from pipeline.records.journal import Entry
from pipeline.records.lean import LeanHistory
from pipeline.records.race import deciding_values
from tests.simulated_nodes import Nodes, SimulatedJob, campaign_in
from tests.support import MOODY, SOLVERS, candidates, ended, rows, run, sets, spec, summary


def noisy(deviation, mean=lambda x: -((x - 0.3) ** 2)):
    return lambda x, rng: rng.gauss(mean(x), deviation)


def play(solver, seed=0, history=None, space=None, **search):
    """A whole campaign. `solver` gives None for a run that diverges."""
    search = {"confirm": None, "rounds": 4, "candidates": 6, "seed": seed, "planner": "random"} | search
    study = spec(campaign=search, parameters=space or {"x": {"low": 0, "high": 1}})
    history = history or History(study)
    history.spec, planning = study, Planning(study, SOLVERS)
    while history.conclusion()[0] == "incomplete":
        is_over = history.reason_to_stop()
        planned = next_wave(history) if is_over else [*planning.next(history, 6, 6), *noise_test(history)]
        assert planned
        history.plan(planned)
        for each in planned:
            score = solver(each.params["x"], random.Random(study.campaign.seed_of(each.id)))
            history.add(ended(each, score, steps=10, core_seconds=60))
    return history


@pytest.mark.parametrize("rounds", [1, 4])
@pytest.mark.parametrize("deviation", [0, 1e-14])
def test_an_exact_solver_pays_for_one_run_which_counts_as_compute_and_is_in_no_round(rounds, deviation):
    history = play(noisy(deviation, lambda x: 1 + x), rounds=rounds)
    result = Result.of(history)
    assert (result.confirming_runs, result.is_noisy, result.counts["done"]) == (1, False, 6 * rounds)
    assert (result.steps, result.core_seconds) == (60 * rounds + 10, 360 * rounds + 60)
    assert len(history.experiments) == 6 * rounds and [len(each) for each in history.rounds] == [6] * rounds
    confirmed = result.champion.confirmed
    assert confirmed.low == confirmed.mean == confirmed.high == result.champion.score == history.leader.score


def test_the_test_for_noise_goes_beside_the_second_round():
    (repeat,) = play(noisy(0)).confirmations.ended
    assert (repeat.confirming.after, repeat.round, repeat.proposer) == (6, 0, "confirm")


@pytest.mark.parametrize("confirm", [0, 1, 2, 3, 5, 12])
def test_confirm_is_the_most_that_is_spent(confirm):
    result = Result.of(play(noisy(0.1), confirm=confirm))
    assert result.confirming_runs == confirm
    assert (result.champion.confirmed is None) == (confirm == 0)


def test_a_clear_winner_gets_just_enough_repeats_for_an_interval():
    result = Result.of(play(noisy(0.01, lambda x: x), space={"x": {"choices": [0, 1, 2]}}, confirm=20))
    assert result.champion.params == {"x": 2} and result.confirming_runs <= 4
    assert result.champion.confirmed.low < 2 < result.champion.confirmed.high


def test_a_lucky_run_loses_the_race_and_the_interval_leaves_out_the_run_that_was_selected():
    def mean(x):
        return -0.1 - 0.2 * (x - 0.2) ** 2

    histories = [play(lambda x, rng: rng.gauss(mean(x), 0.002 + 0.15 * x**2), seed) for seed in range(20)]
    champions = [Result.of(history).champion for history in histories]
    regret = statistics.fmean(-0.1 - mean(each.params["x"]) for each in champions)
    assert regret < 0.3 * statistics.fmean(-0.1 - mean(history.leader.params["x"]) for history in histories)
    assert sum(each.confirmed.low <= mean(each.params["x"]) <= each.confirmed.high for each in champions) >= 18
    for history, champion in zip(histories, champions, strict=True):
        own = [each.score for each in history.confirmations.ended if each.original == champion.id]
        assert (champion.confirmed.mean, champion.confirmed.runs) == (pytest.approx(statistics.mean(own)), len(own))


def test_a_leader_that_diverges_with_other_seeds_is_passed_over():
    def solver(x, rng):
        return None if x > 0.7 and rng.random() < 0.7 else x

    histories = [play(solver, seed, confirm=24) for seed in range(8)]
    flaky = [history for history in histories if history.race.is_noisy and history.leader.params["x"] > 0.7]
    assert flaky and all(history.champion.params["x"] <= 0.7 for history in flaky)


def failing(history, *numbers):
    """Has the confirming runs with these numbers fail."""
    add = history.add

    def add_or_fail(run):
        fails = run.confirming and run.confirming.number in numbers
        return add(run.model_copy(update={"status": Status.FAILED, "score": None}) if fails else run)

    history.add = add_or_fail
    return history


def test_a_failed_test_is_made_again_and_is_no_sign_of_noise():
    result = Result.of(play(noisy(0), history=failing(History(spec()), 1)))
    assert (result.is_noisy, result.confirming_runs) == (False, 2)


def test_one_failed_repeat_does_not_cost_the_best_run_its_place_and_can_be_retried():
    history = play(noisy(0.01, lambda x: x), space={"x": {"choices": [0, 1, 100]}}, history=failing(History(spec()), 2))
    assert history.champion.params == {"x": 100}
    failed = history.confirmations.ended[1]
    history.take(Entry(retried=[failed.as_candidate()]))
    assert history.conclusion()[0] == "incomplete" and [each.id for each in history.race.pending] == [failed.id]


def test_a_coarse_score_that_agrees_is_checked_by_the_other_values_and_alone_gets_no_interval():
    accuracy = ended(candidates(0, 1)[0], 49 / 50, metrics={"loss": 0.1234567891})
    assert deciding_values(accuracy, spec()).keys() == {"score", "loss"}
    assert deciding_values(accuracy.model_copy(update={"score": math.pi}), spec()).keys() == {"score"}
    confirmed = Result.of(play(lambda x, rng: round(50 * x) / 50)).champion.confirmed
    assert confirmed.low is confirmed.high is None


def test_a_champion_that_could_not_be_tested_is_doubted():
    history = play(noisy(0.1), core_hours=0.01)
    assert "not tested for noise" in next(caveats(Result.of(history), history))


def test_the_largest_scores_can_be_raced():
    assert play(lambda x, rng: rng.choice([-1, 1]) * rng.uniform(1e308, 1.7e308)).champion


def test_the_planner_is_told_of_the_noise():
    for deviation in (0, 0.1):
        history = play(noisy(deviation))
        (seen := Observations(history.spec)).update(history)
        assert (seen.outcomes["better"] - seen.outcomes["worse"]) / 2 == pytest.approx(deviation, rel=0.5)


def test_a_spent_budget_of_hours_starts_no_race():
    result = Result.of(play(noisy(0.1), core_hours=0.2))
    assert (result.status, result.is_noisy, result.confirming_runs) == ("done", True, 1)


def test_more_rounds_bring_a_new_race_and_a_lean_history_agrees_in_any_order():
    history = play(noisy(0.1))
    first = len(history.confirmations.ended)
    play(noisy(0.1), history=history, rounds=6)
    assert len(history.race.runs) == first - 1 and len(history.confirmations.ended) == 2 * first - 1
    entries = [Entry(ended=each, round_size=6) for each in [*history.experiments, *history.confirmations.ended]]
    random.Random(0).shuffle(entries)
    assert Result.of(LeanHistory(history.spec, entries)) == Result.of(history)


def simulated(monkeypatch, out, seed, stop_at=None, overlap=False):
    """Through the real agents, in as many jobs as it takes. Each job ends after `stop_at` events."""
    settings = ["campaign.confirm=9", "campaign.rounds=3", "campaign.planner=bayes", "experiment.keep_runs=best"]
    campaign = campaign_in(out, *settings, f"campaign.overlap={str(overlap).lower()}")

    def end_job(job):
        if job.events == stop_at:
            job.supervisor.stop()

    for number in range(60):
        nodes = Nodes(seed + number, noise=0.3)
        if SimulatedJob(monkeypatch, campaign, nodes, end_job).run() is None:
            return campaign
    pytest.fail("it never ended")


def test_neither_timing_nor_the_ends_of_jobs_change_a_race_and_its_winner_has_arrays(tmp_path, monkeypatch):
    campaigns = [
        simulated(monkeypatch, tmp_path / str(seed), seed, stop_at) for seed, stop_at in enumerate([None, 11, 17])
    ]
    first, *others = (campaign.result() for campaign in campaigns)
    assert first.status == "done" and first.confirming_runs == 9 and not first.damage
    assert [(each.champion, each.confirming_runs) for each in others] == [(first.champion, 9)] * 2
    for campaign in campaigns:
        history = campaign.history()
        assert history.champion is not history.leader
        assert np.load(campaign.path / "champion.npz")["field"][0] == first.champion.params["x"]
        assert {path.stem for path in campaign.path.glob("outputs/*")} == {history.champion.id, history.leader.id}
        assert campaign.outputs.description(history.champion.id)
    # A search that goes on ends the race for the time being, which must not cost its winner the arrays.
    history.add(ended(candidates(3, 2)[0], -9))
    history.plan(candidates(3, 2))
    campaign.settle(history)
    assert history.champion is history.leader and campaign.outputs.path(first.champion.id).exists()


def test_a_campaign_with_overlap_has_its_race_too(tmp_path, monkeypatch):
    result = simulated(monkeypatch, tmp_path, 0, overlap=True).result()
    assert result.status == "done" and result.champion.confirmed.runs >= 3 and result.confirming_runs <= 9


@pytest.mark.dragon
def test_a_noisy_campaign_repeats_itself_and_keeps_the_arrays_of_its_champions_parameters(tmp_path, out):
    settings = ["experiment.function=dice.py:run", "campaign.confirm=8", "campaign.rounds=3"]
    settings += ["sweep.experiment.keep_runs=['all', 'best']"]
    output = run("pipeline.campaign", MOODY, "--out", out, *sets(*settings), cwd=tmp_path).output
    first, second = summary(out).values()
    assert first["champion"] == second["champion"] and first["champion"]["confirmed"]["runs"] >= 3, output
    table = [row for row in rows(out / "experiments.csv") if row["campaign"] == first["id"]]
    assert len({row["seed"] for row in table}) == len(table) == 20
    assert sum(row["proposer"] == "confirm" for row in table) == 8
    seeds = {int(row["seed"]) for row in table if row["experiment"].startswith(first["champion"]["id"])}
    assert np.load(out / "campaigns" / first["id"] / "champion.npz")["seed"][0] in seeds

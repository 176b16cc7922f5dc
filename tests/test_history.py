import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.records.experiment import Status
from pipeline.records.history import History
from tests.support import candidates, ended, history_of, study


@given(st.lists(st.none() | st.integers(0, 3), min_size=1, max_size=14), st.booleans(), st.randoms())
def test_the_champion_is_the_earliest_best_run_in_whatever_order_runs_end(scores, minimize, rng):
    history = History(study(experiment={"function": "a.py:b", "goal": "minimize" if minimize else "maximize"}))
    history.plan(planned := candidates(0, len(scores)))
    runs = [ended(candidate, score) for candidate, score in zip(planned, scores, strict=True)]
    for run in rng.sample(runs, len(runs)):
        history.add(run)
    best = (min if minimize else max)((score for score in scores if score is not None), default=None)
    assert history.champion == (None if best is None else runs[scores.index(best)])
    assert history.experiments == runs


def test_a_worse_round_does_not_replace_the_champion():
    history = history_of(study(), [1, 5], [None, None], [4, 2])
    assert (history.champion.id, history.champion.params, history.round_bests) == ("it0-e1", {"x": 0.5}, [5, None, 4])


def test_an_interrupted_run_stays_pending_and_a_final_outcome_never_changes():
    history = History(study())
    history.plan(planned := candidates(0, 1))
    history.add(ended(planned[0], status=Status.INTERRUPTED))
    assert (list(history.pending), history.experiments) == (["it0-e0"], [])
    history.add(ended(planned[0], 1))
    history.add(ended(planned[0], 2))
    assert (history.champion.score, history.counts) == (1, {Status.DONE: 1})


@pytest.mark.parametrize(
    ("search", "rounds", "status"),
    [
        ({"rounds": 2}, [[1]], "incomplete"),
        ({"rounds": 2}, [[None], [None]], "done"),
        ({"target": 3}, [[2.9]], "incomplete"),
        ({"target": 3}, [[3]], "done"),
        ({"tolerance": 0.5}, [[1]], "incomplete"),
        ({"tolerance": 0.5}, [[1], [None]], "incomplete"),
        ({"tolerance": 0.5}, [[5], [1], [1]], "incomplete"),
        ({"tolerance": 0.5}, [[5], [1], [4.5]], "done"),
    ],
)
def test_when_a_campaign_stops(search, rounds, status):
    assert history_of(study(campaign=search), *rounds).conclusion()[0] == status


def test_a_watched_metric_that_is_never_reported_fails_the_campaign():
    status, reason = history_of(study(abort={"metric": "growth"}), [1]).conclusion()
    assert status == "failed"
    assert "'growth'" in reason


def test_a_budget_of_core_hours_stops_after_the_round_that_spends_it():
    history = History(study(campaign={"core_hours": 1}))
    for number, status in enumerate(["incomplete", "done"]):
        history.plan(planned := candidates(number, 2))
        for candidate in planned:
            assert history.conclusion()[0] == "incomplete"
            history.add(ended(candidate, 1, core_seconds=1700))
        assert history.conclusion()[0] == status

"""`abort.prune`: what is learnt from earlier rounds, which runs that stops, and what planners make of them."""

import math
import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.llm.planner import _prompt
from pipeline.planners import GestPlanner, Planning
from pipeline.planners.instability import instabilities
from pipeline.planners.observations import Observations
from pipeline.records.experiment import Candidate, Status, StopCause
from pipeline.records.history import History
from pipeline.rules import Lessons, Watch
from pipeline.rules.deadline import learn_deadline
from pipeline.rules.guesses import guesses
from pipeline.rules.learner import Learner
from tests.support import SOLVERS, candidates, ended, rows, run, sets, spec, summary

STEPS = 100
PRUNING = spec(abort={"metric": "m", "threshold": 1e6, "prune": "m"})


def falling(decades, steps=STEPS):
    return [10 ** (-decades * step / STEPS) for step in range(1, steps + 1)]


def watched(candidate, values, score, lessons=None, study=PRUNING):
    watch, verdict = Watch(study.abort, lessons), None
    for step, value in enumerate(values, 1):
        if verdict := watch.judge(step, {"m": value}):
            break
    seen = {"initial": {"m": values[0]}, "metrics": {"m": value}, "curves": watch.curves(), "last_step": step}
    return ended(candidate, None if verdict else score, verdict=verdict, steps=step, **seen)


def first_round(examples, study=PRUNING):
    planned = candidates(0, len(examples))
    return [watched(each, *example, study=study) for each, example in zip(planned, examples, strict=True)]


def after(examples, values):
    """How a run with these values ends, in the round after the examples."""
    return watched(candidates(1, 1)[0], values, 0, Learner(PRUNING, first_round(examples)).lessons(1))


FORETOLD = [(falling(decades), decades) for decades in (1, 2, 3, 4, 5, 6)]


def test_a_run_that_is_far_behind_is_pruned_early_and_one_that_is_level_or_ahead_is_not():
    behind = after(FORETOLD, falling(1.5))
    assert (behind.status, behind.cause, behind.verdict.rule) == (Status.ABORTED, StopCause.PRUNED, "prune")
    assert behind.steps <= 20 and "it0-e5" in behind.verdict.evidence
    assert [after(FORETOLD, falling(decades)).status for decades in (6, 6.1, 20)] == [Status.DONE] * 3


@pytest.mark.parametrize(
    "shape", [lambda value: 1 - value, lambda value: math.log(value), lambda value: 1e-200 * value]
)
def test_the_direction_and_the_scale_are_learnt(shape):
    examples = [([shape(value) for value in values], score) for values, score in FORETOLD]
    assert after(examples, [shape(value) for value in falling(0.5)]).cause is StopCause.PRUNED
    assert after(examples, [shape(value) for value in falling(7)]).status is Status.DONE


def test_a_metric_may_be_better_where_it_falls_less():
    examples = [(falling(decades), -decades) for decades in range(1, 9)]
    assert after(examples, falling(9)).cause is StopCause.PRUNED
    assert after(examples, falling(0.5)).status is Status.DONE


def test_a_metric_that_says_nothing_seldom_prunes():
    pruned = 0
    for seed in range(40):
        draw = random.Random(seed).random
        examples = [(falling(6 * draw()), draw()) for _ in range(12)]
        pruned += after(examples, falling(6 * draw())).cause is StopCause.PRUNED
    assert pruned <= 4


def test_tied_scores_teach_no_order():
    diverged = [(falling(-decades), 0) for decades in (20, 30, 40)]
    assert after([(falling(7 - decades), 1) for decades in range(1, 7)] + diverged, falling(0.5)).status is Status.DONE


def test_where_curves_have_crossed_a_slow_starter_is_spared_and_a_fast_one_does_not_set_the_bar():
    def late(delay):
        """The longer it waits, the further it gets."""
        decades = [min(step, 10) / delay + max(step - 50, 0) * delay / 100 for step in range(1, STEPS + 1)]
        return [10**-each for each in decades], decades[-1]

    assert after([late(delay) for delay in (5, 6, 8, 10, 12, 14)], late(20)[0]).status is Status.DONE


def test_a_run_that_is_about_to_finish_is_not_pruned():
    def stumbles(at):
        return falling(6)[:at] + [1.0] * (STEPS - at)

    assert after(FORETOLD, stumbles(40)).cause is StopCause.PRUNED
    assert all(after(FORETOLD, stumbles(at)).steps in (*range(81), STEPS) for at in range(40, STEPS))
    # Runs may also be much shorter than the champion.
    short = after([*FORETOLD, (falling(1, steps=16), 0.16)], falling(1, steps=16))
    assert short.status is Status.DONE


def test_rounds_in_which_nothing_finishes_make_it_more_lenient():
    learner, lengths = Learner(PRUNING, first_round(FORETOLD)), []
    for number in range(1, 7):
        learner.add(latest := watched(candidates(number, 1)[0], falling(3), 3, learner.lessons(number)))
        lengths.append(latest.steps)
    assert lengths[0] < STEPS and STEPS in lengths


def test_lessons_depend_neither_on_the_order_of_arrival_nor_on_a_resume_nor_on_the_same_round():
    draw = random.Random(0)
    runs = [
        watched(candidate, falling(decades := draw.uniform(1, 6)), decades + draw.random())
        for number in range(5)
        for candidate in candidates(number, 70)
    ]
    live = Learner(PRUNING)
    for number in range(4):
        for each in draw.sample(runs[70 * number : 70 * (number + 1)], 70):
            live.add(each)
        live.lessons(number + 1)
    assert live.lessons(4).cutoffs and live.lessons(4) == Learner(PRUNING, runs).lessons(4)


NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 1.0, -1.0])
RUNS = st.tuples(st.lists(NUMBERS, min_size=1, max_size=30), NUMBERS)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(RUNS, min_size=2, max_size=8), st.lists(RUNS, min_size=1, max_size=3))
def test_any_curves_give_ordered_finite_guesses_and_spare_the_champions_twin(examples, later):
    study = spec(abort={"prune": "m"})
    runs = first_round(examples, study)
    lessons = Lessons(cutoffs=Learner(study, runs).lessons(1).cutoffs)
    values, score = max((each for each in examples if len(each[0]) > 2), key=lambda each: each[1], default=examples[0])
    assert watched(candidates(1, 1)[0], values, score, lessons, study).status is Status.DONE
    runs += [watched(each, *run, lessons, study) for each, run in zip(candidates(1, 3), later, strict=False)]
    for guess in guesses(study, runs, runs).values():
        assert -math.inf < guess.worse <= guess.score <= guess.better < math.inf


def test_a_guess_follows_the_curve_and_is_wider_where_the_metric_has_been_less_sure():
    def guess(examples, decades):
        cut_short = after(FORETOLD, falling(decades))
        return guesses(PRUNING, first_round(examples), [cut_short])[cut_short.id]

    for decades in (1.5, 2.5, 3.5):
        assert guess(FORETOLD, decades).score == pytest.approx(decades, abs=0.3)
    sure = guess(FORETOLD, 3.5)
    unsure = guess([(falling(decades), score) for decades, score in enumerate((3, 6, 1, 5, 2, 4), 1)], 3.5)
    assert 0 < 1.5 * (sure.better - sure.worse) < unsure.better - unsure.worse


def history_with(study, examples, later):
    history, first = History(study), first_round(examples, study)
    lessons = Learner(study, first).lessons(1)
    for each in first:
        history.add(each)
    for index, values in enumerate(later):
        candidate = Candidate(round=1, index=index, params={"x": 0.01 + index / 10}, proposer="start")
        history.add(watched(candidate, values, 0, lessons, study))
    return history


def test_the_planner_takes_a_pruned_run_for_stable_unless_it_was_blowing_up():
    history = history_with(PRUNING, FORETOLD, [falling(1.5), falling(-8), falling(-30), falling(-300)])
    stopped = [(each.verdict.rule, each.cause) for each in history.experiments[6:]]
    assert stopped == [("prune", "pruned"), ("prune", "pruned"), ("prune", "diverged"), ("threshold", "diverged")]
    (seen := Observations(PRUNING)).update(history)
    unstable, by_how_much = instabilities(seen.outcomes)
    assert unstable.tolist() == [False] * 7 + [True] * 3 and by_how_much[7] < by_how_much[8] < by_how_much[9]
    assert seen.outcomes["worse"][6] < seen.outcomes["merit"][6] < seen.outcomes["better"][6]


def test_until_runs_finish_the_planner_looks_for_those_that_stall_later():
    study = spec(abort={"rules": {"slow": {"metric": "m", "stall": 5}}})
    history = history_with(study, [([*falling(1, steps), *[1] * 50], 0) for steps in (5, 10, 20, 30, 40, 50)], [])
    assert {each.cause for each in history.experiments} == {"pruned"}
    assert Planning(study, SOLVERS).next(history, 6, 6)[0].params["x"] > 0.7


@pytest.mark.parametrize("offset", [-7, 0])
@pytest.mark.parametrize("penalty", [1e200, sys.float_info.max])
def test_a_penalty_among_the_scores_leaves_guesses_in_bounds(offset, penalty):
    examples = [(values, -penalty if score == 1 else score + offset) for values, score in FORETOLD]
    history = history_with(PRUNING, examples, [falling(0.2), falling(1.5), falling(3)])
    found = guesses(PRUNING, history.experiments, history.experiments).values()
    assert len(found) == 3 and all(-math.inf < guess.worse <= guess.better < 10 for guess in found)
    assert len(Planning(PRUNING, SOLVERS).next(history, 3, 6)) == 3


def test_a_stall_rule_on_a_rising_metric_teaches_no_edge():
    study = spec(abort={"rules": {"slow": {"metric": "m", "stall": 5, "goal": "maximize"}}})
    examples = [([1 + step * rate for step in range(STEPS)], rate) for rate in (0.01, 0.02, 0.03, 0.04, 0.05, 0.06)]
    history = history_with(study, examples, [[1e-6] + [0.5] * 99])
    (seen := Observations(study)).update(history)
    assert history.experiments[-1].cause is StopCause.PRUNED and not instabilities(seen.outcomes)[0].any()


def test_adapters_and_the_language_model_can_tell_a_pruned_run_from_a_diverged_one():
    told = []

    class Listener(GestPlanner):
        def generator(self, vocs, seed):
            return self

        def suggest(self, count):
            return [{"x": 0.5}] * count

        def ingest(self, results):
            told.extend(result["score"] for result in results)

    history = history_with(PRUNING, FORETOLD, [falling(3.5), falling(-300)])
    Listener(PRUNING).propose(history, 1, None)
    pruned, diverged = told[6:]
    assert diverged == 1 and 2 < pruned < 3.5
    assert _prompt(history, 1, 10_000)[-1]["content"].count("likely score between") == 1


def test_a_campaign_spends_fewer_steps_on_as_good_a_champion_and_repeats_itself_after_a_resume():
    def play(resumed=False, **abort):
        study = spec(parameters={name: {"low": 0, "high": 1} for name in "xyz"}, abort=abort)
        history, planning, learner = History(study), Planning(study, SOLVERS), Learner(study)
        for number in range(7):
            if resumed:
                planning, learner = Planning(study, SOLVERS), Learner(study, history.experiments)
            history.plan(planned := planning.next(history, 6, 6))
            lessons = learner.lessons(number)
            for candidate in planned:
                decades = 8 * math.exp(-4 * math.dist(candidate.params.values(), (0.2, 0.7, 0.8)) ** 2)
                history.add(latest := watched(candidate, falling(decades), decades, lessons, study))
                learner.add(latest)
        return history

    plain, pruning = play(), play(prune="m")
    assert pruning.steps < 0.75 * plain.steps and pruning.champion.score > 7.95
    assert play(resumed=True, prune="m").experiments == pruning.experiments


def deadline_of(runs, sign=-1, abort=None):
    solver = {"function": "solver.py:run", "goal": "minimize" if sign < 0 else "maximize"}
    return learn_deadline(spec(experiment=solver, abort=abort or {"prune": "m"}), runs)


def finished(*runs):
    return [
        ended(candidate, score, last_step=step, stride=1, seconds=seconds)
        for candidate, (score, step, seconds) in zip(candidates(0, len(runs)), runs, strict=True)
    ]


@pytest.mark.parametrize("sign", [-1, 1])
def test_where_the_score_is_the_steps_a_run_is_stopped_once_it_has_taken_more_than_the_champion(sign):
    runs = finished(*((-sign * score, step, 0) for score, step in [(70, 70), (40, 40), (1e9, 100)]))
    lessons = Lessons(deadline=deadline_of(runs, sign))
    assert watched(candidates(1, 1)[0], falling(1, 40), 0, lessons).status is Status.DONE
    slower = watched(candidates(1, 1)[0], falling(1), 0, lessons)
    assert (slower.cause, slower.steps) == (StopCause.PRUNED, 41)


def test_where_the_score_is_the_time_the_deadline_allows_for_starting_up():
    deadline = deadline_of(finished((20, 5, 23), (50, 5, 53.2), (90, 5, 93.1)))
    assert not deadline.evidence(step=1e9, seconds=23.2) and deadline.evidence(seconds=26)


@pytest.mark.parametrize(
    "runs",
    [
        [(40, 40, 0)],  # One run may be a coincidence.
        [(100, 100, 0), (100, 100, 0)],
        [(80, 40, 0), (140, 70, 0), (200, 100, 0)],  # Each step may cost less with other parameters.
        [(40, 40, 0), (70, 70, 0), (75, 100, 0)],
        [(0.5, 9, 0.6), (0.6, 9, 1.1), (0.7, 9, 0.9)],
        [(1, 1, 0), (2, 2, 0)],
    ],
)
def test_a_score_that_only_resembles_the_steps_or_the_time_sets_no_deadline(runs):
    assert deadline_of(finished(*runs)) is None


def test_a_stage_before_the_one_that_is_scored_sets_no_deadline():
    runs = [each.model_copy(update={"steps": 200 + each.last_step}) for each in finished((40, 40, 0), (70, 70, 0))]
    assert deadline_of(runs) is None


def test_a_score_that_is_reported_as_it_goes_is_the_deadline_and_a_finish_rule_alone_goes_by_nothing_else():
    finishing = {"rules": {"small": {"metric": "m", "below": 1e-9, "action": "finish"}}}
    runs = finished((40, 40, 0), (70, 70, 0))
    assert deadline_of(runs, abort=finishing) is None
    running = [each.model_copy(update={"initial": {"score": 1}, "metrics": {"score": each.score}}) for each in runs]
    watch = Watch(spec(abort=finishing).abort, Lessons(deadline=deadline_of(running, abort=finishing)))
    verdicts = (watch.judge(step, {"m": 1, "score": step / 2}) for step in range(1, 200))  # Its steps are cheaper.
    assert next(filter(None, verdicts)).step == 81


@pytest.mark.dragon
def test_the_flag_alone_prunes_the_same_runs_at_the_same_steps(tmp_path):
    start = ", ".join(f"{{ x = {x} }}" for x in [*range(1, 7), 1.5, 6.5, 0.5])
    (study := tmp_path / "study.toml").write_text(
        f"[experiment]\nfunction = '{SOLVERS}/racing.py:run'\ncores = 0.1\n"
        "[parameters]\nx = { low = 0, high = 9 }\npause = 0\n[abort]\nprune = 'residual'\n"
        f"[campaign]\ncandidates = 6\nrounds = 2\nstart = [{start}]"
    )
    run("pipeline.campaign", study, "--out", "keeper", cwd=tmp_path)
    by_flag = ["--out", "flag", *sets("parameters.pause=0.06")]
    output = run("pipeline.campaign", study, *by_flag, cwd=tmp_path, env={"PIPELINE_FLAG_ONLY": "1"}).output
    keeper, flag = (
        [(row["param.x"], row["cause"], row["steps"]) for row in rows(tmp_path / out / "experiments.csv")]
        for out in ("keeper", "flag")
    )
    assert keeper == flag and [cause for _, cause, _ in flag[:9]] == [""] * 6 + ["pruned", "", "pruned"]
    ends = tmp_path / "flag" / "campaigns" / "main" / "runs"
    assert [(ends / f"it1-e{index}" / "reached-the-end").exists() for index in range(3)] == [False, True, False]
    assert summary(tmp_path / "flag")["main"]["pruning"]["better"] == "lower"
    assert "residual foretells the score" in output

"""`threshold = "auto"`: what is learnt, and what it does to a run."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.threshold import campaign
from pipeline.errors import InputError
from pipeline.records.experiment import StopCause
from pipeline.rules import Lessons, Watch
from pipeline.rules.learner import Learner
from pipeline.rules.threshold import steps_to_loss
from pipeline.study.load import load_study
from tests.support import REFERENCE, candidates, ended, spec

STEPS = range(1, 201)


def auto(**abort):
    return spec(abort={"metric": "m", "threshold": "auto", **abort})


def calm(height=1.0):
    return [height * 0.97 ** (step - 1) for step in STEPS]


def growing(rate):
    return [rate ** (step - 1) for step in STEPS]


def spike(height, at):
    """It rises exponentially, like a run that diverges, and then falls."""
    return [height ** (1 - abs(step - at) / (at - 1)) for step in STEPS]


def hump(height):
    return [1 + height * step / 50 * math.exp(1 - step / 50) for step in STEPS]


def play(study, *rounds):
    """Each round has pairs of values and a score. Gives the runs of the last round, and what was learnt from all."""
    learner, runs = Learner(study), []
    for number, solved in enumerate(rounds):
        lessons, runs = learner.lessons(number), []
        for candidate, (values, score) in zip(candidates(number, len(solved)), solved, strict=True):
            watch = Watch(study.abort, lessons)
            verdict = next(
                filter(None, (watch.judge(step, {"m": value}) for step, value in enumerate(values, 1))), None
            )
            seen = {"verdict": verdict, "steps": watch.step, "curves": watch.curves()}
            runs.append(ended(candidate, None if verdict else score, **seen))
            learner.add(runs[-1])
    return runs, learner.lessons(len(rounds)).threshold.limit


TAME = [(calm(), 1), (calm(), 2), (calm(), 3)]


def test_the_first_round_aborts_a_blow_up_and_spares_overshoots():
    from_rest = [1e-30, 1e-16, *[1.0] * 50]
    falling = [-value for value in growing(2)]
    solved = [growing(2), spike(1e5, 40), hump(1e9), from_rest, falling]
    (lost, *spared), _ = play(auto(), [(values, 1) for values in solved])
    assert (lost.cause, lost.verdict.rule, lost.steps < 30) == (StopCause.DIVERGED, "threshold", True)
    assert "no threshold has been learnt yet" in lost.verdict.evidence
    assert [run.verdict for run in spared] == [None] * 4


def test_the_threshold_follows_the_best_runs_and_not_those_that_never_came_back():
    solved = [(spike(100, 5), 9), (spike(300, 5), 8), (growing(1.06), 7), (spike(1e4, 5), 1)]
    (run,), _ = play(auto(), solved, [(growing(1.2), 1)])
    assert "past the learnt threshold of 600 (the best runs went up to 300, in it0-e1)" in run.verdict.evidence


def test_a_tight_threshold_spares_the_runs_that_teach_it_to_loosen():
    assert play(auto(), TAME)[1].threshold == 2
    runs, limit = play(auto(), TAME, [(spike(1e4, 20), 5), (hump(1e3), 4), (growing(1.1), 9)])
    assert [bool(run.verdict) for run in runs] == [False, False, True]
    assert limit.threshold == pytest.approx(2e4)


def test_the_more_runs_are_lost_the_less_time_each_gets():
    few, many = (play(auto(), TAME + [(growing(2), 0)] * count)[1].grace for count in (1, 9))
    assert many < few / 3


def test_a_run_that_stays_high_is_aborted_and_one_on_a_larger_scale_is_not():
    (stuck, larger), _ = play(auto(), TAME, [([1, *[1e30] * 199], 1), (calm(1e6), 1)])
    assert "has not come down" in stuck.verdict.evidence
    assert larger.verdict is None


def test_sound_runs_that_look_like_blow_ups_get_through_in_a_lenient_round():
    solved = [([min(value, 1e9) for value in growing(2)], 1)] * 3
    finished = [all(run.score for run in play(auto(), *[solved] * count)[0]) for count in range(1, 6)]
    assert finished == [False, False, True, True, True]


def test_runs_that_all_diverge_teach_no_high_threshold():
    (run,), _ = play(auto(), [(growing(1.06), 1)] * 3, [(growing(1.06), 1)])
    assert run.steps < 25
    assert "all have diverged so far" in run.verdict.evidence


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e9, 1e200])
def test_verdicts_do_not_depend_on_the_metrics_scale(scale):
    def steps(factor):
        rounds = [[*TAME, (growing(1.5), 0)], [(spike(1e3, 9), 5), (growing(1.1), 0), (hump(50), 1)]]
        scaled = [[([factor * value for value in values], score) for values, score in each] for each in rounds]
        return [run.steps for run in play(auto(), *scaled)[0]]

    assert steps(scale) == steps(1)


@pytest.mark.parametrize("change", [math.log10, lambda value: value - 1000, lambda value: value - 1])
def test_a_metric_may_have_any_sign(change):
    def changed(values):
        return [change(value) for value in values]

    good = [(changed(calm()), score) for score in range(3)]
    runs, _ = play(auto(), good, [(changed(calm()), 1), (changed(spike(30, 9)), 2), (changed(growing(1.3)), 3)])
    assert [bool(run.verdict) for run in runs] == [False, False, True]


def test_the_warm_up_is_neither_judged_nor_learnt_from():
    noisy_start = [*growing(10)[:20], *calm()]
    assert play(auto(warmup=20), [(noisy_start, 1)])[1].threshold == 2


@given(st.lists(st.lists(st.lists(st.floats(), min_size=1, max_size=12), min_size=1, max_size=2), max_size=4))
def test_any_values_can_be_learnt_from(rounds):
    study = auto(allow_nonfinite=["m"])
    runs, limit = play(study, *([(values, len(values)) for values in each] for each in rounds))
    assert limit is None or limit.peak < limit.threshold < math.inf
    assert all(0 < (steps_to_loss(study, run) or 1) < math.inf for run in runs)


def test_the_planner_is_told_of_a_runs_pace_whichever_threshold_stopped_it():
    (first,), _ = play(auto(), [(growing(1.2), 1)])
    (later,), _ = play(auto(), [*TAME, (growing(2), 0)], [(growing(1.2), 1)])
    assert later.steps < first.steps / 2
    assert steps_to_loss(auto(), later) == pytest.approx(steps_to_loss(auto(), first), rel=0.15)


def test_the_judges_grey_zone_begins_at_the_learnt_threshold():
    study = auto()
    assert study.llm.grey_rules(study.abort, 30).rules["threshold"].above == 30
    assert study.llm.grey_rules(study.abort).rules["threshold"].drift


def test_a_rule_that_had_no_steps_to_compare_is_idle():
    watch = Watch(auto(warmup=5).abort, Lessons())
    watch.judge(1, {"m": 1})
    assert list(watch.idle_rules()) == ["threshold"]


def test_auto_is_the_only_word_that_a_threshold_may_be():
    (point,) = load_study(REFERENCE, ["abort.threshold=auto"]).points
    assert type(point.spec).model_validate_json(point.spec.model_dump_json()).abort.auto_metric == "amplitude"
    for value in ("Auto", "true", "nan"):
        with pytest.raises(InputError, match=r'abort.threshold = \S+: expected a number, inf or "auto"$'):
            load_study(REFERENCE, [f"abort.threshold={value}"])


def test_it_finds_the_overshooting_examples_best_runs():
    assert campaign("overshoot", "auto", seed=0, rounds=6).score < -6

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.records.trace import TraceBuilder
from pipeline.rules import Lessons, Peers, Watch
from pipeline.study.abort import Abort


def verdict_on(values, baselines=None, **abort):
    watch = Watch(Abort(**abort), Lessons(baselines or {}))
    return next(filter(None, (watch.judge(step, {"m": value}) for step, value in enumerate(values, 1))), None)


def test_the_threshold_itself_passes_and_the_first_value_above_it_aborts():
    verdict = verdict_on([1, 50, 50.001, 99], metric="m", threshold=50)
    assert (verdict.rule, verdict.step, verdict.value) == ("threshold", 3, 50.001)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("abort", [{}, {"metric": "m", "threshold": math.inf}, {"metric": "other", "threshold": 1}])
def test_a_nonfinite_metric_always_aborts(value, abort):
    verdict = verdict_on([1e300, value], **abort)
    assert (verdict.rule, verdict.step) == ("nonfinite", 2)


def test_a_metric_can_be_allowed_to_be_nonfinite():
    assert verdict_on([math.inf, math.nan], allow_nonfinite=["m"]) is None


def stop_of(values, baselines=None, **rule):
    verdict = verdict_on(values, baselines, rules={"mine": {"metric": "m", **rule}})
    return verdict and verdict.step


@pytest.mark.parametrize(
    ("rule", "values", "step"),
    [
        ({"below": 0}, [1, 0, -0.1], 3),
        ({"below": 0, "above": 5}, [1, 5, 6], 3),
        ({"above": 5, "warmup": 2}, [9, 9, 1, 9], 4),
        ({"above": 5, "patience": 2}, [9, 1, 9, 1, 9, 9], 6),
        ({"above": 5, "warmup": 9}, [1, math.nan], 2),
        ({"drift": 0.5}, [-2, -1, -3, -3.01], 4),
        ({"drift": 0.5, "warmup": 1}, [100, 2, 3, 0.9], 4),
        ({"drift": 0.5, "absolute": True}, [100, 100.5, 100.6], 3),
        ({"drift": 0.5}, [0, 0.1, 0.6], 3),
        ({"stall": 3}, [9, 8, 8, 7, 7.5, 6.999, 7], 7),
        ({"stall": 3}, [9, 8, 7, 6, 5, 4], None),
        ({"stall": 2, "goal": "maximize"}, [1, 2, 3, 2, 1], 5),
        ({"growth": 100}, [2**step for step in range(30)], 10),
        ({"growth": 100}, [1, 1, 1e9, 1e5, 10, 1, 1e9, 1], None),
        ({"growth": 100}, [0, 0, 0, 0], None),
    ],
)
def test_where_a_rule_stops_a_run(rule, values, step):
    assert stop_of(values, **rule) == step


@given(st.floats(1.01, 50), st.floats(-12, 3), st.integers(0, 200), st.sampled_from([0, 0.3, 1, math.pi]))
def test_growth_catches_a_blow_up_early_even_after_decay_and_when_it_oscillates(rate, decades, calm, frequency):
    floor = 10**decades
    blow_up = [floor * rate**step * math.cos(frequency * step) for step in range(30 + int(60 / math.log(rate)))]
    step = stop_of([floor * 1.05 ** (calm - step) for step in range(calm)] + blow_up, growth=100)
    assert rate ** (step - calm - 1) < max(1e7, rate**25)


@given(st.integers(1, 8), st.floats(3, 300))
def test_growth_lets_an_overshoot_live_however_high(power, time_scale):
    assert stop_of([step**power * math.exp(-step / time_scale) for step in range(1, 3000)], growth=100) is None


def test_the_median_is_that_of_earlier_rounds_at_that_step():
    peers = Peers(Abort(rules={"mine": {"metric": "m", "median": 3}}))
    for index, (number, values) in enumerate([(0, [9, 5, 1]), (0, [7, 3, 1]), (0, [8, 4]), (1, [0, 0, 0])]):
        trace = TraceBuilder()
        for step, value in enumerate(values, 1):
            trace.add(step, {"m": value})
        peers.add((number, index), trace.build("run"))
    assert stop_of([99], peers.baselines(0), median=3) is None
    assert stop_of([8, 4.1], peers.baselines(1), median=3) == 2
    assert stop_of([8, 4, 99], peers.baselines(1), median=3) is None


def test_rules_combine_over_metrics_and_the_verdict_names_rule_step_and_evidence():
    watch = Watch(Abort(metric="a", threshold=9, rules={"cold": {"metric": "b", "below": 0}}))
    assert watch.judge(10, {"a": 1}) is watch.judge(20, {"b": 1}) is None
    verdict = watch.judge(30, {"a": 1, "b": -2})
    assert (verdict.rule, verdict.step, verdict.evidence) == ("cold", 30, "b = -2 is below 0")


@given(st.lists(st.floats(), max_size=40), st.sampled_from(["above", "below", "growth", "drift", "stall"]))
def test_a_verdict_depends_only_on_the_trace_up_to_it(values, kind):
    if step := stop_of(values, **{kind: 2}):
        assert stop_of(values[:step], **{kind: 2}) == step
        assert stop_of(values[: step - 1], **{kind: 2}) is None
    else:
        assert all(map(math.isfinite, values))


def test_silence_needs_a_clock_and_waits_for_its_warmup():
    watch = Watch(Abort(rules={"quiet": {"silence_s": 5, "warmup": 1}}))
    assert watch.judge_silence(lambda _: 99) is None
    watch.judge(2, {})
    assert watch.judge_silence(lambda _: 5) is None
    assert watch.judge_silence(lambda _: 5.1).evidence == "no output for 5 s"


def test_the_median_is_that_of_the_latest_runs_in_whatever_order_they_ended():
    peers = Peers(Abort(rules={"mine": {"metric": "m", "median": 1}}))

    def finish(indices):
        for index in indices:
            (trace := TraceBuilder()).add(1, {"m": index, "other": 0})
            peers.add((0, index), trace.build("run"))

    finish(range(1, 300, 2))
    assert peers.baselines(1) == {"mine": {0: ([1], [200])}}
    finish(reversed(range(0, 300, 2)))
    assert peers.baselines(1) == {"mine": {0: ([1], [249.5])}}

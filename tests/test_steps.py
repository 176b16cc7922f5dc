"""Steps that restart, are physical time, or have several values: their cost, and what the rules make of them."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.records.experiment import Idle
from pipeline.records.steps import StepCounter
from pipeline.records.trace import TraceBuilder
from pipeline.rules import Lessons, Peers, Watch
from pipeline.study.abort import Abort
from tests.test_reading import read


def cost(steps):
    counter = StepCounter()
    for step in steps:
        counter.add(step, {"m": 1})
    return counter.total


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (range(5, 61, 5), 60),
        (range(0, 2001, 50), 2000),
        ([200], 200),
        ([1000, 1042], 1042),
        ([*range(1, 31)] * 3, 90),
        ([*range(10, 31, 10)] * 2 + [10], 70),
        ([1, 1, 2, 2, 3, 3], 3),
        (range(10_001, 10_101), 100),
        ([0, *range(10_001, 10_101)], 100),
        ([*range(1, 101), *range(91, 101)], 110),
        ([step * 1e-4 for step in range(1, 5001)], 5000),
        ([0.5, 1, 1.5, 2], 4),
        ([10.0, 20.0, 30.0], 3),
    ],
)
def test_cost_follows_the_work_done(steps, expected):
    assert cost(steps) == expected


@pytest.mark.parametrize("kind", [int, float])
def test_a_second_counter_for_another_metric_costs_little(kind):
    counter = StepCounter()
    for batch in range(1, 1001):
        counter.add(batch, {"loss": 1})
        if batch % 100 == 0:
            counter.add(kind(batch // 100), {"accuracy": 1})
    assert counter.total == 1010


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(1, 7), st.integers(1, 3))
def test_stages_add_up_and_a_trace_knows_the_cost_at_each_point(lengths, stride, values):
    trace = TraceBuilder()
    for length in lengths:
        for step in range(stride, (length + 1) * stride + 1, stride):
            for _ in range(values):
                trace.add(step, {"m": 1})
    costs = trace.build("run").costs()
    assert costs[::values] == list(range(stride, sum(length + 1 for length in lengths) * stride + 1, stride))


def test_a_step_printed_as_a_time_is_one():
    reports, _ = read(b"step 2s res 1\nstep 4.00 res 1\nstep 6, res 1\n")
    assert [type(step) for step, _ in reports] == [float, float, int]


def stop_of(reports, baselines=None, **rule):
    """The number of the report at which the rule fires."""
    watch = Watch(Abort(rules={"mine": {"metric": "m", **rule}}), Lessons(baselines or {}))
    return next((count for count, (step, value) in enumerate(reports, 1) if watch.judge(step, {"m": value})), None)


def staged(*stages):
    return [(step, value) for values in stages for step, value in enumerate(values, 1)]


def paired(*steps):
    return [(step, value) for step, values in enumerate(steps, 1) for value in values]


@pytest.mark.parametrize(
    ("rule", "reports", "stop"),
    [
        ({"stall": 3}, staged([4, 3, 2, 1], [9, 8, 7, 6, 5, 4, 3, 2]), None),
        ({"stall": 3}, staged([4, 3, 2, 1], [9, 9, 9, 9]), 8),
        ({"drift": 0.1}, staged([1, 1, 1], [5, 5, 5]), None),
        ({"drift": 0.1}, staged([1, 1, 1], [5, 5, 6]), 6),
        ({"drift": 0.1}, [*staged([1] * 10), (9, 5)], 11),
        ({"growth": 100}, staged(*([10**stage] * 3 for stage in range(9))), None),
        ({"growth": 100}, staged([1, 1], [2**step for step in range(30)]), 12),
        ({"above": 0.5, "warmup": 20, "patience": 5}, paired(*[(0.9, 0.0018)] * 30), 49),
        ({"above": 0.5, "patience": 2}, paired((1, 1, 1), (0, 0, 0), (0, 1, 0), (0, 0, 1)), 12),
        ({"above": 0.5, "patience": 3}, paired([0], [0], [1] * 500), 14),
        ({"drift": 0.1}, paired(*[(0.9, 0.001)] * 9), None),
        ({"drift": 0.1}, paired((0.9, 0.001), (0.9, 0.002)), 4),
        ({"stall": 1}, paired(*((1, 0.5**step) for step in range(1, 9))), None),
        ({"stall": 2}, paired(*[(0.9, 0.001)] * 9), 6),
        ({"growth": 100}, paired(*[(1e-6, 1e-4, 1e-2, 1, 100)] * 40), None),
        ({"growth": 100}, paired(*((1, 2**step) for step in range(30))), 20),
    ],
)
def test_rules_follow_steps_and_stages(rule, reports, stop):
    assert stop_of(reports, **rule) == stop


def test_the_median_is_that_of_the_same_stage_and_the_same_value_of_a_step():
    def run(level):
        return [(step, value) for scale in (1, 100) for step in (1, 2, 3) for value in (scale * level, 0)]

    peers = Peers(Abort(rules={"mine": {"metric": "m", "median": 3}}))
    for index, level in enumerate([1, 2, 3]):
        trace = TraceBuilder()
        for step, value in run(level):
            trace.add(step, {"m": value})
        peers.add((0, index), trace.build("run"))
    assert stop_of(run(2), peers.baselines(1), median=3) is None
    assert stop_of([*run(2)[:6], (1, 201)], peers.baselines(1), median=3) == 7


def test_a_rule_function_sees_each_step_whole_and_at_once():
    seen = []

    def rule(trace):
        seen.append(dict(trace[-1]))
        return trace[-1]["a"] > trace[-1]["b"]

    watch = Watch(Abort(rules={"mine": {"function": "r.py:f", "patience": 2}}), functions={"mine": rule})
    reports = [(step, metrics) for step in range(1, 9) for metrics in ({}, {"a": step}, {"b": 2.5})]
    count = next(count for count, report in enumerate(reports, 1) if watch.judge(*report))
    assert count == 12
    assert seen == [{"step": step, "a": step, "b": 2.5} for step in range(1, 5)]


def test_a_rule_function_is_not_shown_a_step_before_its_last_value():
    rules = {"mine": lambda trace: trace[-1]["m"] > 1e-6}
    watch = Watch(Abort(rules={"mine": {"function": "r.py:f"}}), functions=rules)
    reports = paired(*[(1, 1e-9)] * 3, (1, 1e-3, 1e-9), (1, 1e-3), (1,))
    assert [verdict.step for step, value in reports if (verdict := watch.judge(step, {"m": value}))] == [5]


def test_without_step_numbers_a_rule_function_sees_each_metrics_latest_value():
    rules = {"mine": lambda trace: trace[-1]["co"] * trace[-1]["p"] > 20}
    watch = Watch(Abort(rules={"mine": {"function": "r.py:f"}}), functions=rules, numbered=False)
    reports = [each for n in range(1, 9) for each in ((n, {"co": n}), (2 * n - 1, {"p": n}), (2 * n, {"p": n}))]
    assert 12 < next(count for count, report in enumerate(reports, 1) if watch.judge(*report)) <= 15


def test_a_nan_lasts_also_when_the_time_has_become_nan():
    log = b"step 0.1 res 1\nstep 0.2 res 1\n" + b"step NaN res NaN\n" * 50
    assert read(log, abort={"nonfinite_patience": 3})[1].verdict.rule == "nonfinite"


def test_a_trend_starts_at_the_first_number_after_the_warm_up():
    watch = Watch(Abort(rules={"mine": {"metric": "m", "stall": 9, "warmup": 1}}, nonfinite_patience=2))
    for step, value in staged([0, math.nan, 5, 4]):
        watch.judge(step, {"m": value})
    assert watch.trends() == {"mine": -1}


def test_a_rule_function_passes_over_a_step_without_its_metrics_and_not_over_its_own_mistake():
    def watch_with(rule):
        watch = Watch(Abort(rules={"mine": {"function": "r.py:f"}}), functions={"mine": rule})
        for report in [(0, {"a": 1}), (1, {"a": 1}), (1, {"b": 2}), (2, {"a": 1})]:
            assert watch.judge(*report) is None
        return watch.end_step(), watch.idle_rules()

    assert watch_with(lambda trace: trace[-1]["a"] > trace[-1]["b"]) == (None, {})
    with pytest.raises(KeyError):
        watch_with(lambda trace: trace[-1]["typo"])


def test_a_step_that_lacks_a_metric_is_judged_when_it_ends():
    rules = {"mine": lambda trace: trace[-1]["a"] > 1}
    watch = Watch(Abort(rules={"mine": {"function": "r.py:f"}}), functions=rules)
    assert watch.judge(1, {"a": 0, "b": 0}) is watch.judge(2, {"a": 2}) is None
    assert watch.end_step().step == 2


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize(("lasts", "step"), [(2, None), (3, 7)])
def test_a_value_that_is_not_finite_may_pass_but_not_last(bad, lasts, step):
    watch = Watch(Abort(metric="m", threshold=9, nonfinite_patience=3))
    values = [bad, bad, 1, 1, *[bad] * lasts, 1]
    verdicts = (watch.judge(number, {"m": value}) for number, value in enumerate(values, 1) for _ in range(2))
    assert next((verdict.step for verdict in verdicts if verdict), None) == step


@pytest.mark.parametrize(
    ("rule", "idle"),
    [
        ({"metric": "m", "above": 5, "warmup": 10}, Idle.WARMUP),
        ({"metric": "m", "above": 5, "warmup": 9}, None),
        ({"metric": "m", "above": math.inf, "warmup": 10}, None),
        ({"metric": "m", "above": 5, "warmup": 18, "patience": 3}, Idle.WARMUP),
        ({"metric": "m", "above": 5, "patience": 21}, Idle.SHORT),
        ({"metric": "m", "above": 5, "patience": 20}, None),
        ({"metric": "m", "stall": 10}, Idle.SHORT),
        ({"metric": "m", "stall": 9}, None),
        ({"metric": "m", "drift": 1, "warmup": 9}, Idle.SHORT),
        ({"metric": "m", "growth": 10, "warmup": 6}, Idle.SHORT),
        ({"text": "ERROR", "warmup": 10}, Idle.WARMUP),
        ({"silence_s": 1, "warmup": 9}, None),
    ],
)
def test_a_rule_that_no_values_could_have_broken_is_idle(rule, idle):
    watch = Watch(Abort(rules={"mine": rule}))
    for step, value in staged(*[[-step for step in range(10)]] * 2):
        if "drift" in rule or "growth" in rule:
            value = 1
        assert watch.judge(step, {"m": value}) is None
    assert watch.idle_rules().get("mine") is idle

import math

import pytest

from pipeline.rules import Watch
from pipeline.study.abort import Abort


def verdict_on(values, **abort):
    watch = Watch(Abort(**abort))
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

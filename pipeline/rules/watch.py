"""Applying a study's abort rules to one run."""

import math

from pipeline.records.experiment import Verdict
from pipeline.study.abort import Abort


class Watch:
    """Judges one run's reports, in order. The verdict depends on the reports alone."""

    def __init__(self, abort: Abort) -> None:
        self._abort = abort

    def judge(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        for name, value in metrics.items():
            if not math.isfinite(value) and name not in self._abort.allow_nonfinite:
                return Verdict(rule="nonfinite", step=step, metric=name, value=value, evidence=f"{name} is {value}")
            if name == self._abort.metric and value > self._abort.threshold:
                evidence = f"{name} = {value:.6g} is above {self._abort.threshold:g}"
                return Verdict(rule="threshold", step=step, metric=name, value=value, evidence=evidence)
        return None

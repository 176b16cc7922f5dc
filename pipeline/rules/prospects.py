"""Following one run's curves, and what the lessons on pruning say of them."""

import math

from pipeline.records.curve import Curve, CurveBuilder
from pipeline.records.experiment import StopCause, Verdict
from pipeline.rules.lessons import Lessons
from pipeline.study.abort import PRUNE, Abort


class Prospects:
    def __init__(self, abort: Abort, lessons: Lessons) -> None:
        self._curves = {metric: CurveBuilder() for metric in sorted(abort.outlined)}
        if abort.auto_metric:
            self._curves[abort.auto_metric] = CurveBuilder(extent_after=abort.warmup)
        self._abort = abort
        self._cutoffs, self._deadline = lessons.cutoffs, lessons.deadline
        self.has_work = bool(self._curves or self._deadline)
        self.most_seconds = lessons.deadline.seconds if lessons.deadline else math.inf

    def judge(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        """Take in a report, and say if the run can no longer win."""
        verdict = None
        for metric, curve in self._curves.items():
            value = metrics.get(metric, math.nan)
            has_new_window = math.isfinite(value) and curve.add(step, value)
            if has_new_window and self._cutoffs and self._cutoffs.metric == metric:
                verdict = _pruned(step, self._cutoffs.evidence(curve), metric, value)
        if self._deadline and verdict is None:
            return _pruned(step, self._deadline.evidence(step, score=metrics.get("score")))
        return verdict

    def judge_age(self, step: float, seconds: float) -> Verdict | None:
        return _pruned(step, self._deadline.evidence(seconds=seconds)) if self._deadline else None

    def with_true_cause(self, verdict: Verdict) -> Verdict:
        """A run that blows up also falls behind, and may be stopped for that first. It has diverged all the same."""
        curve = self._curves.get(verdict.metric or "") if verdict.metric in self._abort.guarded else None
        if curve is None or not curve.build().is_exploding:
            return verdict
        evidence = f"{verdict.evidence}, and is growing exponentially"
        return verdict.model_copy(update={"cause": StopCause.DIVERGED, "evidence": evidence})

    def curves(self) -> dict[str, Curve]:
        return {metric: curve.build() for metric, curve in self._curves.items()}


def _pruned(step: float, evidence: str, metric: str | None = None, value: float | None = None) -> Verdict | None:
    if not evidence:
        return None
    return Verdict(rule=PRUNE, step=step, metric=metric, value=value, evidence=evidence, cause=StopCause.PRUNED)

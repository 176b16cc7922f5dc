"""For a campaign without a feasible run, the run that came nearest."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.analysis.recording import Recording
from pipeline.records.experiment import Experiment
from pipeline.study.base import Value


@dataclass(frozen=True)
class Breach:
    """`by` is in the constraint's own units. It is None if no distance can be told, as when values are `missing`."""

    constraint: str
    by: float | None
    missing: list[str]

    @property
    def in_words(self) -> str:
        if self.missing:
            return f"gives no value for {', '.join(self.missing)}, which {self.constraint} needs"
        return f"breaks {self.constraint}" + ("" if self.by is None else f" by {self.by:.4g}")


@dataclass(frozen=True)
class Nearest:
    id: str
    params: dict[str, Value]
    score: float | None
    breaks: list[Breach]

    @property
    def in_words(self) -> str:
        return f"The nearest is {self.id}, which {' and '.join(each.in_words for each in self.breaks)}"


def nearest_run(recording: Recording) -> Nearest | None:
    """None if a run is feasible, or if none has finished.

    Constraints have different units, so each breach counts in multiples of that constraint's median breach. A breach
    that cannot be measured counts as more than any that can.
    """
    history = recording.history
    if history.front or not history.not_feasible:
        return None
    runs = [run for run in history.unbarred if run.id in history.not_feasible]
    amounts: dict[str, list[float]] = {}
    for run in runs:
        for breach in _breaches(run, recording):
            if breach.by:
                amounts.setdefault(breach.constraint, []).append(breach.by)
    usual = {constraint: statistics.median_low(each) for constraint, each in amounts.items()}

    def distance(run: Experiment) -> tuple[int, float]:
        breaches = list(_breaches(run, recording))
        measured = sum(each.by / usual[each.constraint] for each in breaches if each.by)
        return sum(each.by is None for each in breaches), measured

    best = min(runs, key=distance, default=None)
    return Nearest(best.id, best.params, best.score, list(_breaches(best, recording))) if best else None


def _breaches(run: Experiment, recording: Recording) -> Iterator[Breach]:
    spec = recording.history.spec
    values = recording.outputs.of(run) | {"score": run.score} | run.params
    for constraint in spec.output_constraints:
        if not constraint.holds(values):
            by = abs(constraint.margin(values))
            missing = sorted(constraint.names - values.keys())
            yield Breach(constraint.text, by if math.isfinite(by) else None, missing)
    if missing := sorted(spec.experiment.objectives.keys() - values.keys()):
        yield Breach("the goal", None, missing)

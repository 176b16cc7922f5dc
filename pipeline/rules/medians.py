"""What the median rule compares a run with: finished runs of earlier rounds, step by step."""

import bisect
import statistics

from pipeline.records.trace import MAX_POINTS, Trace
from pipeline.study.abort import Abort

MAX_PEERS = 100

# Steps in order, and the median at each.
Baseline = tuple[list[float], list[float]]
Baselines = dict[str, Baseline]


class Peers:
    """The traces of the latest finished runs, of the metrics that median rules watch."""

    def __init__(self, abort: Abort) -> None:
        self.rules = {name: rule for name, rule in abort.rules.items() if rule.median}
        self._traces: dict[tuple[int, int], Trace] = {}

    def add(self, order: tuple[int, int], trace: Trace) -> None:
        if self.rules:
            self._traces[order] = trace

    def baselines(self, number: int) -> Baselines:
        """By rule, the baseline for runs of round `number`."""
        earlier = sorted(order for order in self._traces if order[0] < number)
        for order in earlier[:-MAX_PEERS]:
            del self._traces[order]
        traces = [self._traces[order] for order in earlier[-MAX_PEERS:]]
        return {name: _baseline(traces, rule.metric or "", rule.median or 1) for name, rule in self.rules.items()}


def _baseline(traces: list[Trace], metric: str, least: int) -> Baseline:
    curves = [sorted(zip(s.steps, s.values, strict=True)) for trace in traces if (s := trace.metrics.get(metric))]
    grid = sorted({step for curve in curves for step, _ in curve})
    steps, medians = [], []
    for step in grid[:: len(grid) // MAX_POINTS + 1]:
        reached = (curve for curve in curves if curve[0][0] <= step <= curve[-1][0])
        values = [curve[bisect.bisect_right(curve, step, key=lambda point: point[0]) - 1][1] for curve in reached]
        if len(values) >= least:
            steps.append(step)
            medians.append(statistics.median(values))
    return steps, medians

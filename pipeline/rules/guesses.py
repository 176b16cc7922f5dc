"""What pruned runs would have scored, as far as their curves tell. Planners learn from this."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from pipeline.records.experiment import Experiment
from pipeline.rules.forecast import Forecast
from pipeline.rules.hypotheses import Guess
from pipeline.rules.learner import examples
from pipeline.study.model import CampaignSpec


def guesses(spec: CampaignSpec, runs: Sequence[Experiment], pruned: Sequence[Experiment]) -> list[Guess | None]:
    """For each pruned run, a guess from `runs`, which are in order of id. There is none until a run has finished."""
    sign = spec.experiment.sign
    runs = examples(runs, sign)
    scores = [run.score for run in runs if run.score is not None]
    if not scores:
        return [None] * len(pruned)
    by_metric: dict[str, list[int]] = defaultdict(list)
    for index, run in enumerate(pruned):
        metric = run.verdict.metric if run.verdict and run.verdict.metric else min(run.curves, default="")
        if metric in run.curves:
            by_metric[metric].append(index)
    found: dict[int, Guess | None] = {}
    for metric, indices in by_metric.items():
        curves = [pruned[index].curves[metric] for index in indices]
        found.update(zip(indices, Forecast(metric, runs, sign).guesses(curves), strict=True))
    # A run whose curve tells nothing was at least taken to be poor.
    worst, median = min(scores, key=lambda score: sign * score), statistics.median(scores)
    poor = Guess(worst, worst / 2 + median / 2, median)
    return [found.get(index) or poor for index in range(len(pruned))]

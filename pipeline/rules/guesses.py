"""What pruned runs would have scored, as far as their curves tell. Planners learn from this."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from pipeline.records.curve import Curve
from pipeline.records.experiment import Experiment, StopCause
from pipeline.rules.forecast import Forecast
from pipeline.rules.hypotheses import Guess
from pipeline.rules.learner import examples
from pipeline.study.model import CampaignSpec


def guesses(spec: CampaignSpec, runs: Sequence[Experiment], wanted: Sequence[Experiment]) -> dict[str, Guess]:
    """By id, a guess for each pruned run of `wanted`, from `runs`. There are none until one of those has finished."""
    sign, pruned = spec.experiment.sign, [run for run in wanted if run.cause is StopCause.PRUNED]
    runs = examples(runs, spec) if pruned else []
    scores = [run.score for run in runs if run.score is not None]
    if not scores:
        return {}
    # A run whose curve tells nothing was at least taken to be poor.
    worst, median = min(scores, key=lambda score: sign * score), statistics.median(scores)
    found = {run.id: Guess(worst, worst / 2 + median / 2, median) for run in pruned}
    curves: dict[str, dict[str, Curve]] = defaultdict(dict)
    for run in pruned:
        metric = run.verdict.metric if run.verdict and run.verdict.metric else min(run.curves, default="")
        if metric in run.curves:
            curves[metric][run.id] = run.curves[metric]
    for metric, of_metric in curves.items():
        found |= Forecast(metric, runs, sign).guesses(of_metric)
    return found

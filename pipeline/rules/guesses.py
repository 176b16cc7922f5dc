"""What pruned runs would have scored, as far as their curves tell. Planners learn from this."""

import statistics
from collections.abc import Sequence

from pipeline.records.experiment import Experiment
from pipeline.rules.forecast import Forecast, Guess
from pipeline.rules.learner import examples
from pipeline.study.model import CampaignSpec


def guesses(spec: CampaignSpec, runs: Sequence[Experiment], pruned: Sequence[Experiment]) -> list[Guess | None]:
    """For each pruned run, a guess from `runs`, which are in order of id. There is none until a run has finished."""
    sign = spec.experiment.sign
    runs = examples(runs, sign)
    scores = [run.score for run in runs if run.score is not None]
    if not scores:
        return [None] * len(pruned)
    # A run whose curve tells nothing was at least taken to be poor.
    worst, median = min(scores, key=lambda score: sign * score), statistics.median(scores)
    poor = Guess(worst, worst / 2 + median / 2, median)
    forecasts = {metric: Forecast(metric, runs, sign) for metric in spec.abort.outlined}

    def guess(run: Experiment) -> Guess:
        metric = (run.verdict and run.verdict.metric) or spec.abort.prune
        if metric in forecasts and metric in run.curves:
            return forecasts[metric].guess(run.curves[metric]) or poor
        return poor

    return [guess(run) for run in pruned]

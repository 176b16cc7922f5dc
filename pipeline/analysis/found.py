"""The best that a sweep has found for each of its problems."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.analysis.problems import Problem, problems_of
from pipeline.analysis.sample import Sample
from pipeline.analysis.start import Gain, Start, gain_over
from pipeline.intervals import CONFIDENCE, half_width
from pipeline.records.campaign import Champion
from pipeline.records.history import CampaignStatus
from pipeline.study.base import Value


@dataclass(frozen=True)
class Score:
    """With a noisy solver, the mean of so many confirming `runs` and its interval. Otherwise the run's own score."""

    mean: float
    low: float | None = None
    high: float | None = None
    runs: int = 0


@dataclass(frozen=True)
class Best:
    """The best champion of a problem. With several objectives, it is that of the front with the largest hypervolume."""

    campaign: str
    run: str
    params: dict[str, Value]
    score: Score
    is_noisy: bool
    among: int  # The champions that it was chosen from.
    start: Start | None
    gain: Gain | None


def bests_by_problem(
    samples: list[Sample], hypervolumes: dict[str, float]
) -> Iterator[tuple[Problem, list[Sample], Best | None]]:
    """Each problem, with the samples of its current campaigns and the best of those."""
    by_id = {sample.campaign.id: sample for sample in samples}
    for problem in problems_of([sample.campaign for sample in samples]):
        current = [by_id[campaign.id] for campaign in problem.current]
        yield problem, current, _best_of(current, hypervolumes)


def _best_of(samples: list[Sample], hypervolumes: dict[str, float]) -> Best | None:
    """Of one problem's campaigns, finished or not. None if none has a champion."""
    is_noisy = any(sample.result.is_noisy for sample in samples)
    champions = [(sample, champion) for sample in samples if (champion := sample.result.champion)]
    if not champions:
        return None

    def rank(entry: tuple[Sample, Champion]) -> tuple[float, ...]:
        sample, champion = entry
        is_done = sample.result.status is CampaignStatus.DONE
        if sample.has_front:
            return hypervolumes.get(sample.campaign.id, -1), sample.merit, is_done
        # One lucky run would beat any honest mean.
        return _trust(champion) if is_noisy else 0, sample.merit, is_done

    sample, champion = max(champions, key=rank)
    score = _score(champion, len(champions)) if is_noisy else Score(champion.score)
    start, gain = sample.start, None
    if start and start.score is not None and not sample.has_front:
        gain = gain_over(start.score, score.mean, sample.campaign.spec.experiment.sign, sample.usual_score)
    return Best(sample.campaign.id, champion.id, champion.params, score, is_noisy, len(champions), start, gain)


def _trust(champion: Champion) -> int:
    """2 for a confirmed mean with an interval, 1 for one without, and 0 for a run's own score."""
    if champion.confirmed is None:
        return 0
    return 1 if champion.confirmed.high is None else 2


def _score(champion: Champion, among: int) -> Score:
    """The best of many means is lucky again, so its interval is widened until all would hold at once (Bonferroni)."""
    confirmed = champion.confirmed
    if confirmed is None:
        return Score(champion.score)
    if confirmed.high is None or confirmed.runs < 2:
        return Score(confirmed.mean, runs=confirmed.runs)
    confidence = 1 - (1 - CONFIDENCE) / among
    widening = half_width(1, confirmed.runs, confidence) / half_width(1, confirmed.runs, CONFIDENCE)
    half = widening * (confirmed.high - confirmed.mean)
    return Score(confirmed.mean, confirmed.mean - half, confirmed.mean + half, confirmed.runs)

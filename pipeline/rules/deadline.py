"""Noticing that the score is the steps or the time that a run takes. A run that has taken more has then lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.records.experiment import Experiment
from pipeline.records.front import is_feasible
from pipeline.records.standing import best_first
from pipeline.study.model import CampaignSpec

MIN_TIMED_RUNS = 3  # So many of the best runs must show that the score is their time...
TIME_CONTRAST = 10  # ...with scores that differ this many times as much as the time that they leave out does.
TIME_MARGIN = 1.1  # A run gets this many times the champion's time, as starting it may have taken longer.


@dataclass(frozen=True)
class Deadline:
    """Where runs report their score as they go, that says when one has lost. Otherwise its step or its age does."""

    champion: str
    step: float = math.inf
    seconds: float = math.inf
    score: float | None = None
    sign: int = -1

    def evidence(self, step: float = 0, seconds: float = 0, score: float | None = None) -> str:
        """Why a run that has got this far cannot win, or "" if it still may."""
        if score is not None and self.score is not None and self.sign * score < self.sign * self.score:
            return f"its score of {score:g} can only get worse, and is already behind that of {self.champion}"
        if step > self.step:
            return f"the score is the steps taken, and it has taken more than {self.champion}"
        if seconds > self.seconds:
            return f"the score is the time taken, and it has taken longer than {self.champion}"
        return ""


def learn_deadline(spec: CampaignSpec, runs: Sequence[Experiment]) -> Deadline | None:
    """A score that is maximised may be the negative of either. A run may score worse than it took, as a penalty."""
    if spec.experiment.has_front:
        return None  # A slower run may be better in another objective.
    sign = spec.experiment.sign
    finished = [(-sign * (run.score or 0), run) for run in best_first(runs, sign) if is_feasible(run, spec)]
    if not (spec.abort.prunes and finished and finished[0][0] > 0):
        return None
    champion, step, seconds = finished[0][1], _last_step(finished), _most_seconds(finished)
    if step == seconds == math.inf:
        return None
    if champion.metrics.get("score") == champion.score:
        has_only_cost_more = sign * champion.initial.get("score", math.nan) >= sign * (champion.score or 0)
        return Deadline(champion.id, score=champion.score, sign=sign) if has_only_cost_more else None
    # Other parameters might make a step cheaper, or the start slower. Only `prune` asks for such a risk to be taken.
    return Deadline(champion.id, step, seconds) if spec.abort.prune else None


def _last_step(finished: list[tuple[float, Experiment]]) -> float:
    """The champion and a slower run must both have scored their last step, and no run less than its own."""
    # A solver may count from 0, or report only some of its steps. Physical time has no such slack.
    slack = max(run.stride or 1 if isinstance(run.last_step, int) else 0 for _, run in finished)
    excesses = [(cost, cost - (run.last_step or 0)) for cost, run in finished]
    if any(excess < -slack for _, excess in excesses) or any(_had_stages(run, slack) for _, run in finished):
        return math.inf
    best, matching = finished[0][0], [cost for cost, excess in excesses if excess <= slack]
    if best not in matching or max(matching) - best <= 2 * slack:
        return math.inf
    return best - min(excess for _, excess in excesses)


def _had_stages(run: Experiment, slack: float) -> bool:
    """Whether it went further than its last step says, as with several stages or counters."""
    lengths = [curve.length for curve in run.curves.values()]
    if isinstance(run.last_step, int):
        lengths.append(run.steps)
    return max(lengths, default=0) > (run.last_step or 0) + slack


def _most_seconds(finished: list[tuple[float, Experiment]]) -> float:
    """A solver's own clock leaves out the time that it took to start, which is about the same in each run."""
    left_out = [run.seconds - cost for cost, run in finished]
    best = left_out[:MIN_TIMED_RUNS]
    if len(best) < MIN_TIMED_RUNS or min(best) < 0:
        return math.inf
    timed = [cost for (cost, _), seconds in zip(finished, left_out, strict=True) if seconds >= 0]
    if max(timed) - min(timed) <= TIME_CONTRAST * (max(left_out) - min(each for each in left_out if each >= 0)):
        return math.inf
    return TIME_MARGIN * (finished[0][0] + max(left_out))

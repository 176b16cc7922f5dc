"""Noticing that the score is the steps or the time that a run takes. A run that has taken more has then lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.records.experiment import Experiment

MIN_TIMED_RUNS = 3  # So many of the best runs must show that the score is their time...
TIME_CONTRAST = 10  # ...with scores that differ this many times as much as the time that they leave out does.
TIME_MARGIN = 1.1  # A run gets this many times the champion's time, as starting it may have taken longer.


@dataclass(frozen=True)
class Deadline:
    champion: str
    step: float = math.inf
    seconds: float = math.inf

    def evidence(self, step: float = 0, seconds: float = 0) -> str:
        """Why a run that has got this far cannot win, or "" if it still may."""
        if step > self.step:
            return f"the score is the steps taken, and it has taken more than {self.champion}"
        if seconds > self.seconds:
            return f"the score is the time taken, and it has taken longer than {self.champion}"
        return ""


def learn_deadline(runs: Sequence[Experiment], sign: int) -> Deadline | None:
    """A score that is maximised may be the negative of either. A run may score worse than it took, as a penalty."""
    finished = [(-sign * run.score, run) for run in runs if run.score is not None]
    finished.sort(key=lambda each: each[0])
    if not finished or finished[0][0] <= 0:
        return None
    step, seconds = _last_step(finished), _most_seconds(finished)
    return Deadline(finished[0][1].id, step, seconds) if min(step, seconds) < math.inf else None


def _last_step(finished: list[tuple[float, Experiment]]) -> float:
    """The champion and a slower run must both have scored their last step, and no run less than its own."""
    # A solver may count from 0, or report only some of its steps. Physical time has no such slack.
    slack = max(run.stride or 1 if isinstance(run.last_step, int) else 0 for _, run in finished)
    excesses = [(cost, cost - (run.last_step or 0)) for cost, run in finished]
    if any(excess < -slack for _, excess in excesses):
        return math.inf
    best, matching = finished[0][0], [cost for cost, excess in excesses if excess <= slack]
    if best not in matching or max(matching) - best <= 2 * slack:
        return math.inf
    return best - min(excess for _, excess in excesses)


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

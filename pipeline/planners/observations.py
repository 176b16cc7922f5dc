"""A campaign's runs as arrays. They are added to round by round, so that planning does not slow as a campaign grows."""

import math

import numpy as np
from numpy.typing import NDArray

from pipeline.planners.gaussian_process import Array
from pipeline.planners.space import Space
from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec

# `merit` is the score, larger being better. `growth` is the logarithm of the most that a watched metric grew in size.
_OUTCOME = np.dtype([("ended", bool), ("done", bool), ("merit", float), ("steps", float), ("growth", float)])
Outcomes = NDArray[np.void]


class Observations:
    """A row of `positions` and of `outcomes` for each planned candidate, in order of id."""

    def __init__(self, spec: CampaignSpec) -> None:
        self.space = Space(spec.free)
        self.tried: set[str] = set()
        self.positions: Array = np.empty((0, self.space.axes))
        self.outcomes: Outcomes = np.zeros(0, _OUTCOME)
        self._sign, self._watched = spec.experiment.sign, spec.abort.watched
        self._waiting: dict[int, Candidate] = {}

    def update(self, history: History) -> None:
        """Take in what is new in this campaign's history."""
        known = len(self.outcomes)
        new = history.candidates[known:]
        self.tried.update(self.space.key(candidate.params) for candidate in new)
        self.positions = np.vstack([self.positions, self.space.positions(candidate.params for candidate in new)])
        self.outcomes = np.concatenate([self.outcomes, np.zeros(len(new), _OUTCOME)])
        self._waiting.update(enumerate(new, known))
        row_of = {candidate.id: row for row, candidate in self._waiting.items()}
        for run in history.finished(self._waiting.values()):
            row = row_of[run.id]
            merit = self._sign * (run.score or 0.0)
            self.outcomes[row] = True, run.status is Status.DONE, merit, run.steps, self._growth(run)
            del self._waiting[row]

    def _growth(self, run: Experiment) -> float:
        sizes = [(abs(run.initial.get(name, 0)), abs(run.metrics.get(name, 0))) for name in self._watched]
        return max((math.log(last) - math.log(first) for first, last in sizes if first > 0 and last > 0), default=0.0)
